//! Every loop ends: lost replacements, put-backs and evictions are counted.

use super::referee;
use super::rolling::workers;
use super::trial::{End, Trial, on};
use crate::roll::action::{Action, ClusterAction};
use crate::roll::event::Event;
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::state::Status;
use crate::roll::strategy::Amount;
use crate::roll::time::Duration;
use crate::sim::blueprint::{Blueprint, GroupSpec, Workload};
use crate::sim::world::World;

async fn halts_with(trial: &Trial, cause: Cause, script: impl Future<Output = ()>) {
    assert_eq!(trial.run_with(script).await, End::Stopped(Status::Halted));
    assert_eq!(trial.roll().halt().map(|halt| halt.cause), Some(cause));
}

#[test]
fn replacements_that_are_relaunched_between_two_reads_halt_the_roll_at_the_third() {
    for max_surge in [1, 0] {
        on(&workers(2), async |trial| {
            trial.strategy().rules.max_surge = Amount::Count(max_surge);
            // Each dies before it has proved itself, however seldom the roll reads.
            trial.strategy().settle = Duration::from_mins(2);
            let killing = async {
                for machine in 2..5 {
                    trial.relaunch(trial.next_replacement(machine).await);
                }
            };
            halts_with(trial, Cause::ReplacementsLost, killing).await;
            assert_eq!(trial.world().machines.len(), 6, "three have died, and the fourth is launched");
        });
    }
}

#[test]
fn a_member_that_is_put_back_again_and_again_halts_the_roll() {
    let mut members =
        GroupSpec { has_balancer: true, up_to_date: 2, ..GroupSpec::new("members", Role::ControlPlane, 3) };
    members.timings.deregistration = 20.0;
    on(&Blueprint { seed: 1, groups: vec![members], workloads: Vec::new() }, async |trial| {
        let is_cordoned = |world: &World| referee::is_cordoned(world, 2);
        let flapping = async {
            for _ in 0..20 {
                trial.until(is_cordoned).await;
                trial.set_ready(0, false);
                trial.until(|world| !is_cordoned(world)).await;
                trial.set_ready(0, true);
            }
            panic!("it was put back 20 times");
        };
        halts_with(trial, Cause::PutBackTooOften, flapping).await;
        assert_eq!(trial.lost_originals(), [0; 0]);
    });
}

/// A pod of this cluster comes back to its node whenever it is evicted.
fn with_a_pinned_pod(role: Role, tolerates_cordon: bool) -> Blueprint {
    let mut blueprint = workers(2);
    blueprint.groups.insert(0, GroupSpec::new("control-plane", Role::ControlPlane, 1));
    let pinned =
        Workload { pinned_to: Some(role), tolerates_cordon, is_stateful: true, ..Workload::new("pinned", 1, None) };
    blueprint.workloads.push(Workload { cluster_critical: role == Role::ControlPlane, ..pinned });
    blueprint
}

/// How often the pinned pod was evicted from the node that it began on.
fn evictions(trial: &Trial, machine: usize) -> usize {
    let id = trial.world().machines[machine].id.clone();
    let evicts_it = |event: &&Event| {
        matches!(event, Event::Attempted { action: Action::Cluster(ClusterAction::Evict { instance, pods, .. }) }
            if *instance == id && pods.iter().any(|pod| pod.name.starts_with("pinned")))
    };
    trial.events().iter().filter(evicts_it).count()
}

#[test]
fn a_pod_that_tolerates_the_cordon_is_evicted_once_even_from_a_lone_member() {
    for (role, machine) in [(Role::ControlPlane, 0), (Role::Node, 1)] {
        on(&with_a_pinned_pod(role, true), async |trial| {
            trial.completes().await;
            assert_eq!(evictions(trial, machine), 1);
        });
    }
}

#[test]
fn a_pod_that_keeps_coming_back_without_a_toleration_times_the_drain_out() {
    on(&with_a_pinned_pod(Role::Node, false), async |trial| {
        trial.halts(Cause::DrainTimeout).await;
        assert!((1..=10).contains(&evictions(trial, 1)));
        assert!(!trial.lost_originals().contains(&1));
    });
}
