//! `replace`. With no unfinished roll it is a small roll of its own. Otherwise its nodes join that roll: through its
//! runner if it has one, or else in an interlude that this process runs.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::args::{Format, ReplaceArgs};
use super::outcome::{Outcome, print_json};
use super::output::tell;
use super::remote::{Delegation, Place, conclude_request};
use super::request::Request;
use super::session::Session;
use super::{rolling, settings};
use crate::app::failure::{Exit, Failure};
use crate::app::journals::{self, Journals, Reached};
use crate::app::process::operator;
use crate::app::replacing;
use crate::app::signals::Signals;
use crate::app::socket::{self, Response};
use crate::config::Flags;
use crate::roll::admit::{Admission, Command, admit};
use crate::roll::event::Ending;
use crate::roll::ids::InstanceId;
use crate::roll::plan::Plan;
use crate::roll::state::Roll;
use crate::roll::strategy::Strategy;

/// What a runner needs of the flags. The rest it has from its roll.
const PASSED_ON: [&str; 4] = ["instance", "reason", "overrideFreeze", "ignorePreflight"];

/// `given` holds the flags as a request, with the nodes.
pub async fn run(journals: &Journals, args: &ReplaceArgs, mut given: Map<String, Value>) -> Result<Exit, Failure> {
    let (mut request, folder, format) = (request_of(args).await?, journals.of(&args.cluster)?, args.output.format);
    if !args.yes {
        if folder.exists()
            && let Some(in_force) = journals::strategy_in_force(&folder).await?
        {
            let base = Strategy { cloud_only: false, ..in_force };
            request.settings = request.settings.over(None, base, &BTreeSet::new());
        }
        return rolling::dry_run(journals, &request).await;
    } else if !folder.exists() {
        return rolling::roll(journals, &request).await;
    }
    let lock = match journals::reach(&folder, &socket::Request::Status).await? {
        Reached::Journal(lock) => lock,
        Reached::Runner(Response::Status { strategy, .. }) => {
            strategy.map_or(Ok(()), |in_force| replacing::require_same_settings(&request.settings, &in_force))?;
            given.retain(|key, _| PASSED_ON.contains(&key.as_str()));
            let is_only_flags = args.files.is_empty() && !args.run.names_webhooks();
            let delegation = Delegation { command: Command::Replace, format, is_only_flags, nodes: &args.nodes };
            return Place::Folder(folder).delegate(delegation, given).await;
        }
        Reached::Runner(_) => return Err(journals::unexpected()),
    };
    let (store, latest) = journals::open(lock).await?;
    if let Admission::Request(roll, resumption) =
        admit(latest.as_ref(), Command::Replace, &request.settings.selection(), &operator())
    {
        let (settings, is_shared) = (&request.settings, folder.is_shared());
        let prepare = async {
            let cloud_only = replacing::strategy(settings, &roll.standing_strategy())?.cloud_only;
            let connections = rolling::reconnect(&folder, roll, &settings.access(), cloud_only).await?;
            let opening =
                replacing::interlude(&connections, roll, is_shared, (settings, resumption), operator()).await?;
            Ok((connections, opening))
        };
        return match Session::of(store, roll, Signals::catch()?, settings).run(prepare).await {
            Ok(report) => conclude_request(format, &report, &args.nodes, Some(folder.path())),
            Err(failure) => unless_replaced(failure, Some(roll), &args.nodes, format),
        };
    }
    drop(store);
    rolling::roll(journals, &request)
        .await
        .or_else(|failure| unless_replaced(failure, latest.as_ref(), &args.nodes, format))
}

async fn request_of(args: &ReplaceArgs) -> Result<Request, Failure> {
    let mut flags = Flags {
        preflight: args.preflight.clone(),
        strategy: args.strategy.clone(),
        access: args.access.clone(),
        ..Flags::default()
    };
    let nodes = args.nodes.iter().map(|name| name.trim().into()).collect();
    flags.selection.set(|selection| &mut selection.instances, Some(nodes));
    let settings = args.run.add_to(settings::gather(&args.cluster, &args.files, &flags).await?)?.for_replace()?;
    Ok(Request { command: Command::Replace, ..Request::new(args.cluster.clone(), settings, args.output.format) })
}

/// A job that restarts names nodes that are gone, which is no mistake if the latest roll has replaced them.
fn unless_replaced(failure: Failure, latest: Option<&Roll>, nodes: &[String], format: Format) -> Result<Exit, Failure> {
    let has_replaced = |roll: &&Roll| {
        let is_replaced =
            |id: &InstanceId| roll.updates.get(id).is_some_and(|it| it.ending() == Some(Ending::Replaced));
        let is_gone = |name: &String| {
            let own = InstanceId::from(name.as_str());
            is_replaced(&own) || roll.names.instances_named(name).map(is_replaced).min().unwrap_or(false)
        };
        nodes.iter().all(is_gone)
    };
    let Some(roll) = latest.filter(|_| failure.exit == Exit::Usage).filter(has_replaced) else { return Err(failure) };
    tell(&format!("There is nothing to do: roll {} has replaced these nodes.", roll.id));
    print_json::<Plan>(format, Outcome::NothingToDo, None, None).map(|()| Exit::Done)
}
