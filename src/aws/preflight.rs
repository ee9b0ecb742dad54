//! Makes the reads of AWS that only preflight needs: other tools' rolls, what each group launches, and missing permissions.
//!
//! A read that fails becomes a finding, not an error, so that one failure hides no other finding.

use std::collections::BTreeMap;

use futures::future::OptionFuture;
use futures::{StreamExt, stream};

use super::clients::{CALLS_AT_ONCE, Clients};
use super::details::Details;
use super::errors::Named;
use super::{groups, launchability, machines, unlisted_balancers};
use crate::roll::balancing::Unlisted;
use crate::roll::fleet::Group;
use crate::roll::ids::GroupName;
use crate::roll::preflight::CloudFacts;
use crate::roll::read::ReadError;

const UNDER_WAY: [&str; 5] = ["Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress"];

pub async fn facts(clients: &Clients, details: &Details, stale: &[&Group], unlisted: &Unlisted) -> CloudFacts {
    let Some(first) = stale.first() else { return CloudFacts::default() };
    let with_hooks = stale.iter().filter(|group| group.role.is_serial() || group.name == first.name);
    let will_search = *unlisted != Unlisted::None && stale.iter().any(|group| !group.role.is_serial());
    // The last two are made only to find a missing permission now, and not in mid-roll. The calls
    // that change a group cannot be tried: Auto Scaling has no dry run.
    let (refreshes, launchability, hooks, claimed, activities, balancers) = tokio::join!(
        of_each(stale, async |group| refresh(clients, &group.name).await),
        of_each(stale, async |group| launchability::of(clients, group).await),
        of_each(with_hooks, async |group| details.hooks(clients, &group.name).await),
        machines::claimed_by_upgrade_manager(clients),
        groups::launch_failure(clients, &first.name),
        OptionFuture::from(will_search.then(|| unlisted_balancers::list(clients))),
    );
    let mut facts = CloudFacts {
        refreshes: refreshes.read.into_iter().filter_map(|(name, status)| Some((name, status?))).collect(),
        launchability: launchability.read,
        hooks: hooks.read,
        ..CloudFacts::default()
    };
    let claimed = claimed.map(|claimed| facts.claimed = claimed);
    let others = [claimed.err(), activities.err(), balancers.and_then(Result::err).map(Into::into)];
    let mut errors = [refreshes.errors, launchability.errors, hooks.errors].concat();
    errors.extend(others.into_iter().flatten());
    errors.dedup();
    for error in errors {
        match error {
            ReadError::Denied(cause) => facts.denied.push(cause),
            other => facts.unread.push(other.to_string()),
        }
    }
    facts
}

struct ByGroup<T> {
    read: BTreeMap<GroupName, T>,
    errors: Vec<ReadError>,
}

async fn of_each<'a, T>(
    groups: impl IntoIterator<Item = &'a &'a Group>,
    read: impl AsyncFn(&Group) -> Result<T, ReadError>,
) -> ByGroup<T> {
    let mut all = ByGroup { read: BTreeMap::new(), errors: Vec::new() };
    let mut reads = stream::iter(groups).map(async |group| (&group.name, read(group).await)).buffered(CALLS_AT_ONCE);
    while let Some((name, result)) = reads.next().await {
        match result {
            Ok(value) => all.read.extend([(name.clone(), value)]),
            Err(error) => all.errors.push(error),
        }
    }
    all
}

/// Only the newest refresh can be under way, and it is listed first.
async fn refresh(clients: &Clients, group: &GroupName) -> Result<Option<String>, ReadError> {
    let request = clients.retrying.autoscaling.describe_instance_refreshes().auto_scaling_group_name(&**group);
    let reply = request.send().await.named("autoscaling:DescribeInstanceRefreshes")?;
    let mut statuses =
        reply.instance_refreshes().iter().filter_map(|refresh| refresh.status()).map(|status| status.as_str());
    Ok(statuses.find(|status| UNDER_WAY.contains(status)).map(str::to_owned))
}
