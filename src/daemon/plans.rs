//! Plans in the daemon: for a roll that is about to start, for the page, and to see whether a refusal still stands.

use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::context::{ClusterContext, StandingRefusal};
use crate::app::connect::Connections;
use crate::app::failure::{Exit, Failure};
use crate::app::planning::{Draft, make_plan, refuse_blockers};
use crate::config::{Settings, from_request};
use crate::roll::actor::Actor;
use crate::roll::estimate::paces;
use crate::roll::plan::Plan;
use crate::roll::strategy::Strategy;
use crate::roll::time::{Duration, Timestamp, after};

/// Preflight reads every pod, so after each run the daemon rests this many times as long as that took.
const REST: i32 = 20;
const LONGEST_REST: Duration = Duration::from_mins(10);

#[derive(Serialize, JsonSchema)]
pub struct Preview {
    planned: Timestamp,
    /// Sent with `roll`, it makes the daemon roll to these targets or to none.
    targets: String,
    plan: Plan,
}

pub async fn draft(context: &ClusterContext, settings: &Settings, by: Actor) -> Result<(Connections, Draft), Failure> {
    let cloud_only = settings.strategy(&Strategy::default())?.cloud_only;
    let connections = context.connector.connect(&context.cluster(), cloud_only).await?;
    let paces = context.board.borrow().roll.as_ref().map(paces).unwrap_or_default();
    let draft = Box::pin(make_plan(&connections, settings, &paces, by, false)).await?;
    Ok((connections, draft))
}

pub fn digest_of_targets(plan: &Plan) -> String {
    let targets = plan.targets().into_iter().map(|(group, target)| format!("{group} {}\n", serde_json::json!(target)));
    hex::encode(&Sha256::digest(String::from_iter(targets))[..8])
}

/// When the daemon may repeat costly work that it began at `began`, and that has failed just now.
pub fn next_try(context: &ClusterContext, began: Timestamp) -> Timestamp {
    let now = context.now();
    after(now, now.duration_since(began).saturating_mul(REST).max(context.cluster().drift_interval).min(LONGEST_REST))
}

/// Ends the refusal if its cause has gone.
pub async fn recheck(context: &ClusterContext) {
    let began = context.now();
    let planned = draft(context, &context.cluster().settings, Actor::Daemon).await;
    let failure = planned.and_then(|(_, draft)| refuse_blockers(&draft.plan)).err();
    note_refusal(context, failure.filter(|failure| failure.exit == Exit::Refused), began);
}

pub fn note_refusal(context: &ClusterContext, failure: Option<Failure>, began: Timestamp) {
    let refusal =
        failure.map(|failure| StandingRefusal { message: failure.message, recheck_at: next_try(context, began) });
    context.refusal.replace(refusal);
    context.reconsider.notify_one();
}

/// `given` holds settings on top of the cluster's.
pub async fn preview(context: &ClusterContext, given: &str) -> Result<Preview, Failure> {
    // Planning would take the runner's thread, and no other roll could start anyway.
    if context.is_rolling.get() {
        return Err(Failure::new(Exit::Busy, "a roll is running; ask for a plan when it has stopped"));
    }
    let (mut settings, planned) = (context.cluster().settings.clone(), context.now());
    settings.flags = from_request(given.as_bytes())?;
    let plan = draft(context, &settings, Actor::Daemon).await?.1.plan;
    // The page must not show a refusal beside a plan that says otherwise.
    if given.is_empty() && context.refusal.borrow().is_some() {
        note_refusal(context, refuse_blockers(&plan).err(), planned);
    }
    Ok(Preview { planned, targets: digest_of_targets(&plan), plan })
}
