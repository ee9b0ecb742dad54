//! Whether the roll can read anything at all, and whether it is reading the right Kubernetes cluster.
//!
//! Drains in the wrong cluster would find nothing to evict, and the real nodes would be terminated with their pods.

use crate::roll::action::Call;
use crate::roll::decide::engine::{Condition, Context, Ensured, halt, record};
use crate::roll::etcd::EtcdPods;
use crate::roll::event::Event;
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::health::mismatch;
use crate::roll::read::ReadError;
use crate::roll::state::Update;
use crate::roll::time::Duration;

/// How long credentials must be refused before that halts the roll: enough for renewed ones to be picked up.
const DENIAL: Duration = Duration::from_secs(5);

/// There is a read of AWS to decide on. Kubernetes may be away: the steps that need it wait for it themselves.
pub fn ensure_access(cx: &Context<'_>) -> Ensured {
    let roll = cx.roll;
    if let Some(ReadError::Denied(cause)) = cx.world.cloud_error
        && cx.has_held(Condition::CloudDenied, DENIAL)
    {
        return halt(Cause::Credentials, format!("AWS refuses the credentials: {cause}"));
    }
    let fleet = &cx.cloud()?.value.fleet;
    // An API server that has just started refuses everyone until its authenticators are up.
    let is_restarting =
        |member: &Update| member.is_gone() || roll.ledger.may_have_applied(&Call::Terminate(member.instance.clone()));
    match &cx.world.cluster {
        _ if roll.strategy.cloud_only => Ok(()),
        Err(ReadError::Denied(cause))
            if !roll.in_flight_of(Role::ControlPlane).any(is_restarting)
                && cx.has_held(Condition::ClusterDenied, DENIAL * 2) =>
        {
            halt(Cause::Credentials, format!("Kubernetes refuses the credentials: {cause}"))
        }
        Ok((view, api)) if roll.identity.as_ref() != Some(&api.identity) => match mismatch(fleet, view) {
            Some(why) => halt(Cause::WrongCluster, why),
            None => {
                let EtcdPods { common, extra } = EtcdPods::of(fleet, view);
                record(Event::ClusterIdentified { uid: api.identity.clone(), etcd: common, extra_etcd: extra })
            }
        },
        _ => Ok(()),
    }
}
