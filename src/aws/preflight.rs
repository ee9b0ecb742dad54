//! Makes the reads of AWS that only preflight needs: other tools' rolls, and missing permissions.
//!
//! A read that fails becomes a finding, not an error, so that one failure hides no other finding.

use futures::{StreamExt, stream};

use super::clients::{CALLS_AT_ONCE, Clients};
use super::errors::Named;
use super::unlisted_balancers::UnlistedBalancers;
use super::{groups, machines};
use crate::roll::fleet::Fleet;
use crate::roll::ids::GroupName;
use crate::roll::preflight::CloudFacts;
use crate::roll::world::ReadError;

const UNDER_WAY: [&str; 5] = ["Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress"];

pub async fn facts(clients: &Clients, unlisted: &UnlistedBalancers, fleet: &Fleet, names: &[&GroupName]) -> CloudFacts {
    let (mut facts, mut errors) = (CloudFacts::default(), Vec::new());
    let Some(first) = names.first() else { return facts };
    let refreshes = stream::iter(names)
        .map(async |name| (*name, refresh(clients, name).await))
        .buffered(CALLS_AT_ONCE)
        .collect::<Vec<_>>();
    // The last three are made only to find a missing permission now, and not in mid-roll. The calls
    // that change a group cannot be tried: Auto Scaling has no dry run.
    let (refreshes, claimed, hooks, activities, balancers) = tokio::join!(
        refreshes,
        machines::claimed_by_upgrade_manager(clients),
        groups::hook_delays(clients, first),
        groups::launch_failure(clients, first),
        unlisted.search(clients, fleet)
    );
    for (name, refresh) in refreshes {
        match refresh {
            Ok(status) => facts.refreshes.extend(status.map(|status| (name.clone(), status))),
            Err(error) => errors.push(error),
        }
    }
    errors.extend(
        [
            claimed.map(|claimed| facts.claimed = claimed).err(),
            hooks.err(),
            activities.err(),
            balancers.err().map(Into::into),
        ]
        .into_iter()
        .flatten(),
    );
    errors.dedup();
    for error in errors {
        match error {
            ReadError::Denied(cause) => facts.denied.push(cause),
            other => facts.unread.push(other.to_string()),
        }
    }
    facts
}

/// Only the newest refresh can be under way, and it is listed first.
async fn refresh(clients: &Clients, group: &GroupName) -> Result<Option<String>, ReadError> {
    let request = clients.retrying.autoscaling.describe_instance_refreshes().auto_scaling_group_name(&**group);
    let reply = request.send().await.named("autoscaling:DescribeInstanceRefreshes")?;
    let mut statuses =
        reply.instance_refreshes().iter().filter_map(|refresh| refresh.status()).map(|status| status.as_str());
    Ok(statuses.find(|status| UNDER_WAY.contains(status)).map(str::to_owned))
}
