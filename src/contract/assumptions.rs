//! The assumptions. Each starts with a group of one instance, which may still be booting.

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::probe::{Look, Probe, Seen};
use crate::ports::{EffectError, ScratchGroup};
use crate::roll::action::{CloudAction, Via};
use crate::roll::fleet::{Lifecycle, Process, RaisedMax, ReadBarrier};
use crate::roll::ids::InstanceId;
use crate::roll::time::{Duration, Timestamp, after};
use crate::roll::world::CloudScope;

pub struct Assumption {
    pub name: &'static str,
    pub claim: &'static str,
    pub group: ScratchGroup,
    pub test: for<'a> fn(&'a Probe<'a>) -> LocalBoxFuture<'a, Seen>,
}

const PLAIN: ScratchGroup =
    ScratchGroup { has_leeway: false, weight: 1, has_hook: false, has_warm_pool: false, has_balancer: false };

pub const ASSUMPTIONS: [Assumption; 8] = [
    Assumption {
        name: "standby-at-maximum",
        claim: "A group at its maximum size replaces an instance in Standby, and refuses to put it there twice",
        group: PLAIN,
        test: |probe| standby_at_maximum(probe).boxed_local(),
    },
    Assumption {
        name: "standby-termination",
        claim: "Terminating an instance in Standby runs the termination hook, and launches nothing more",
        group: ScratchGroup { has_hook: true, ..PLAIN },
        test: |probe| standby_termination(probe).boxed_local(),
    },
    Assumption {
        name: "standby-exit",
        claim: "Leaving Standby raises desired capacity, so that both instances stay",
        group: ScratchGroup { has_leeway: true, ..PLAIN },
        test: |probe| standby_exit(probe).boxed_local(),
    },
    Assumption {
        name: "hook-completion",
        claim: "A termination hook can be completed by the instance's id, and the termination then goes on",
        group: ScratchGroup { has_hook: true, ..PLAIN },
        test: |probe| hook_completion(probe).boxed_local(),
    },
    Assumption {
        name: "read-barrier",
        claim: "A description that shows a tag shows the sizes and instances from when that was written",
        group: PLAIN,
        test: |probe| read_barrier(probe).boxed_local(),
    },
    Assumption {
        name: "warm-pool",
        claim: "A warm instance that EC2 terminates is replaced in its pool",
        group: ScratchGroup { has_leeway: true, has_warm_pool: true, ..PLAIN },
        test: |probe| warm_pool(probe).boxed_local(),
    },
    Assumption {
        name: "weighted-decrement",
        claim: "A termination with a decrement lowers desired capacity by the instance's weight",
        group: ScratchGroup { has_leeway: true, weight: 2, ..PLAIN },
        test: |probe| weighted_decrement(probe).boxed_local(),
    },
    Assumption {
        name: "health-check-suspension",
        claim: "With HealthCheck suspended, a group leaves alone an instance that was deregistered",
        group: ScratchGroup { has_balancer: true, ..PLAIN },
        test: |probe| health_check_suspension(probe).boxed_local(),
    },
];

async fn standby_at_maximum(probe: &Probe<'_>) -> Seen {
    let (old, _) = surge(probe).await?;
    match probe.try_act(CloudAction::EnterStandby { group: probe.group.clone(), instance: old }).await {
        Err(EffectError::Refused(_)) => probe.never("desired capacity changed", |look| look.group.desired != 1).await,
        other => Err(format!("a second Standby was not refused: {other:?}")),
    }
}

async fn standby_termination(probe: &Probe<'_>) -> Seen {
    let (old, new) = surge(probe).await?;
    terminate_into_hook(probe, &old).await?;
    let has_third = |look: &Look| look.group.instances.iter().any(|it| it.id != old && it.id != new);
    probe.never("the group changed its size", |look| has_third(look) || look.group.desired != 1).await
}

async fn standby_exit(probe: &Probe<'_>) -> Seen {
    let (old, _) = surge(probe).await?;
    probe.act(CloudAction::ExitStandby { group: probe.group.clone(), instance: old }).await?;
    probe
        .until_true("two instances in service", |look| look.group.desired == 2 && look.in_service().count() == 2)
        .await?;
    probe.never("an instance was terminated", |look| look.group.instances.live().count() != 2).await
}

async fn hook_completion(probe: &Probe<'_>) -> Seen {
    let (group, old) = (probe.group.clone(), first_instance(probe).await?);
    terminate_into_hook(probe, &old).await?;
    probe.never("the hook ended by itself", |look| look.state_of(&old).is_none()).await?;
    let scope = CloudScope { details: [group.clone()].into(), ..CloudScope::default() };
    let mut details = probe.cloud.read(&scope).await.map_err(|error| error.to_string())?.details;
    let (hook, _) = details.remove(&group).and_then(|detail| detail.hooks.of_kops).ok_or("the hook is not listed")?;
    probe.act(CloudAction::CompleteHook { group, instance: old.clone(), hook }).await?;
    probe.until_true("the instance to go", |look| look.state_of(&old).is_none()).await
}

/// A stale page is rare, so this can show that the assumption is false, and only make it likely that it is true.
async fn read_barrier(probe: &Probe<'_>) -> Seen {
    let (group, old) = (probe.group.clone(), first_instance(probe).await?);
    probe.act(CloudAction::EnterStandby { group: group.clone(), instance: old.clone() }).await?;
    for to in 2..12 {
        probe.act(CloudAction::RaiseMax { group: group.clone(), max: RaisedMax { from: 1, to }, tagged: true }).await?;
        let barrier =
            ReadBarrier { roll: probe.roll(), at: after(Timestamp::UNIX_EPOCH, Duration::from_secs(to.into())) };
        probe.act(CloudAction::SetBarrier { group: group.clone(), barrier: barrier.clone() }).await?;
        let shown = |look: &Look| {
            let is_tagged = look.group.marks.barrier.as_ref() == Some(&barrier);
            is_tagged.then(|| (look.group.max, look.state_of(&old).is_some_and(Lifecycle::is_set_aside)))
        };
        if probe.until("the tag", shown).await? != (to, true) {
            return Err("a description showed the tag, and not a change that was made before it".to_owned());
        }
    }
    Ok(())
}

async fn warm_pool(probe: &Probe<'_>) -> Seen {
    first_instance(probe).await?;
    let is_stopped = |state: &Lifecycle| state.to_string() == "Warmed:Stopped";
    let stopped = |look: &Look| look.warm.iter().find(|it| is_stopped(&it.lifecycle)).map(|it| it.id.clone());
    let old = probe.until("a warm instance", stopped).await?;
    probe.act(CloudAction::Terminate { group: probe.group.clone(), instance: old.clone(), via: Via::Ec2 }).await?;
    probe.until_true("another warm instance", |look| look.warm.iter().any(|warm| warm.id != old)).await
}

async fn weighted_decrement(probe: &Probe<'_>) -> Seen {
    let (group, old) = (probe.group.clone(), first_instance(probe).await?);
    probe.act(CloudAction::RaiseDesired { group: group.clone(), instance: old.clone(), to: 4 }).await?;
    let new = second_instance(probe, &old).await?;
    probe
        .act(CloudAction::Terminate { group, instance: old.clone(), via: Via::GroupWithDecrement { from: 4 } })
        .await?;
    probe
        .until_true("a desired capacity of 2", |look| look.group.desired == 2 && look.state_of(&old).is_none())
        .await?;
    probe.never("a third was launched", |look| look.group.instances.iter().any(|it| it.id != old && it.id != new)).await
}

async fn health_check_suspension(probe: &Probe<'_>) -> Seen {
    let (group, old) = (probe.group.clone(), first_instance(probe).await?);
    let healthy = |look: &Look| look.serving.contains(&old).then(|| look.group.balancers.clone());
    let balancers = probe.until("its load balancer to reach port 22 of the instance", healthy).await?;
    probe.act(CloudAction::Suspend { group, process: Process::HealthCheck, tagged: false }).await?;
    probe.act(CloudAction::Deregister { instance: old.clone(), balancers }).await?;
    probe.until_true("the deregistration", |look| !look.serving.contains(&old)).await?;
    probe.never("the group replaced it", |look| look.state_of(&old) != Some(&Lifecycle::InService)).await
}

async fn first_instance(probe: &Probe<'_>) -> Seen<InstanceId> {
    probe.until("the first instance", |look| look.in_service().next().cloned()).await
}

async fn second_instance(probe: &Probe<'_>, first: &InstanceId) -> Seen<InstanceId> {
    probe.until("a second instance", |look| look.in_service().find(|id| *id != first).cloned()).await
}

/// Returns the instance in Standby, and its replacement.
async fn surge(probe: &Probe<'_>) -> Seen<(InstanceId, InstanceId)> {
    let old = first_instance(probe).await?;
    probe.act(CloudAction::EnterStandby { group: probe.group.clone(), instance: old.clone() }).await?;
    probe.until_true("Standby", |look| look.state_of(&old) == Some(&Lifecycle::Standby)).await?;
    second_instance(probe, &old).await.map(|new| (old, new))
}

async fn terminate_into_hook(probe: &Probe<'_>, id: &InstanceId) -> Seen {
    probe.act(CloudAction::Terminate { group: probe.group.clone(), instance: id.clone(), via: Via::Group }).await?;
    probe.until_true("the hook", |look| look.state_of(id).is_some_and(Lifecycle::is_in_termination_hook)).await
}
