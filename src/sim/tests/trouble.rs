//! Rolls that halt: what they say, what they have not done, and how they go on.

use super::rolling::{has_standby, is_draining, workers};
use super::trial::{End, on, sleep};
use crate::roll::balancing::TargetState;
use crate::roll::cluster::Owner;
use crate::roll::event::{Ending, Event};
use crate::roll::finding::Check;
use crate::roll::fleet::{Process, Role};
use crate::roll::halt::Cause;
use crate::roll::read::ReadError;
use crate::roll::state::Status;
use crate::roll::strategy::{Amount, OnDrainTimeout};
use crate::roll::time::Duration;
use crate::sim::blueprint::{Blueprint, GroupSpec, Workload};

/// One pod, on the first machine, that its budget never lets go.
pub fn pinned_pod(size: u32) -> Blueprint {
    Blueprint { workloads: vec![Workload::new("ledger", 1, Some(0))], ..workers(size) }
}

#[test]
fn a_bad_image_costs_no_node_with_surge_and_one_without_and_a_revert_ends_it() {
    for (surge, unavailable, lost) in [(2, 1, 0), (0, 3, 1)] {
        let mut blueprint = workers(4);
        blueprint.groups.push(GroupSpec::new("others", Role::Node, 2));
        on(&blueprint, async |trial| {
            trial.strategy().rules.max_surge = Amount::Count(surge);
            trial.strategy().rules.max_unavailable = Some(Amount::Count(unavailable));
            trial.world().groups[0].bad_versions.insert(2);
            let halt = trial.halts(Cause::ReplacementTimeout).await;
            assert!(halt.message.contains("has not joined"), "{}", halt.message);
            assert_eq!((trial.lost_originals().len(), trial.world().members(1).count()), (lost, 2));

            trial.set_version(0, 1);
            trial.says_resume.set(true);
            trial.completes().await;
            assert_eq!(trial.lost_originals().len(), lost + 2, "only the other group was still to roll");
            assert_eq!(
                trial.roll().updates.values().filter(|update| update.ending() == Some(Ending::NoLongerStale)).count(),
                4 - lost
            );
        });
    }
}

#[test]
fn a_bad_image_that_is_mended_by_a_new_version_loses_its_dud_first() {
    for group in [1, 4] {
        on(&Blueprint::kops(2), async |trial| {
            trial.world().groups[group].bad_versions.insert(2);
            trial.halts(Cause::ReplacementTimeout).await;
            trial.set_version(group, 3);
            trial.says_resume.set(true);
            trial.completes().await;
        });
    }
}

#[test]
fn failed_launches_are_quoted() {
    on(&workers(3), async |trial| {
        trial.world().groups[0].out_of_capacity = true;
        assert!(trial.halts(Cause::ReplacementTimeout).await.message.contains("sufficient capacity"));
        assert_eq!(trial.lost_originals(), [0; 0]);
    });
}

#[test]
fn an_autoscaler_that_gives_up_on_a_launch_is_not_taken_for_a_scale_in() {
    let mut blueprint = workers(3);
    blueprint.groups[0].leeway = 2;
    on(&blueprint, async |trial| {
        trial.world().groups[0].out_of_capacity = true;
        let lowering = async {
            trial.until(|world| world.groups[0].failure.is_some()).await;
            trial.resize(0, -1);
        };
        assert_eq!(trial.run_with(lowering).await, End::Stopped(Status::Halted));
        assert_eq!(
            (trial.roll().halt().cloned().unwrap().cause, trial.lost_originals().len()),
            (Cause::CapacityLowered, 0)
        );
        trial.heal();
        trial.completes().await;
    });
}

#[test]
fn a_blocked_drain_names_the_pod_the_budget_and_its_counts() {
    on(&pinned_pod(1), async |trial| {
        let message = trial.halts(Cause::DrainTimeout).await.message;
        assert!(
            message.contains("default/ledger-0 (PodDisruptionBudget default/ledger has 1 healthy, needs 1"),
            "{message}"
        );
        assert_eq!(trial.lost_originals(), [0; 0]);
        trial.strategy().rules.on_drain_timeout = OnDrainTimeout::Force;
        trial.completes().await;
    });
}

#[test]
fn skip_puts_a_blocked_node_off_to_the_end_and_halts_if_it_remains() {
    on(&pinned_pod(3), async |trial| {
        trial.strategy().rules.on_drain_timeout = OnDrainTimeout::Skip;
        let halt = trial.halts(Cause::NodesSkipped).await;
        assert!(halt.message.contains(&*trial.world().machines[0].id));
        assert_eq!(trial.lost_originals(), [1, 2]);
        assert_eq!(trial.roll().outstanding(), ["group nodes: tagged with a read barrier"]);
        assert!(!has_standby(&trial.world()));
        trial.world().change_workload(0, |ledger| ledger.max_unavailable = Some(1));
        trial.completes().await;
    });
}

#[test]
fn a_crash_renews_no_deadline_and_a_resume_from_a_halt_does() {
    on(&pinned_pod(1), async |trial| {
        let start = trial.now();
        let minutes = || trial.now().duration_since(start).as_mins();
        trial.kill_when(|world| world.now.duration_since(start) > Duration::from_mins(10)).await;
        trial.halts(Cause::DrainTimeout).await;
        assert_eq!(minutes(), 15);
        trial.halts(Cause::DrainTimeout).await;
        assert_eq!(minutes(), 30);
    });
}

#[test]
fn a_deadline_that_passed_while_nobody_ran_does_not_halt_what_has_since_succeeded() {
    on(&workers(2), async |trial| {
        trial.kill_when(|world| world.machines.len() == 3 && world.machines[2].node.is_some()).await;
        sleep(7200.0).await;
        trial.completes().await;
    });
}

#[test]
fn a_target_that_moves_halts_the_roll_and_resume_accepts_it() {
    on(&workers(3), async |trial| {
        let moving = async {
            trial.until(is_draining).await;
            trial.set_version(0, 3);
        };
        assert_eq!(trial.run_with(moving).await, End::Stopped(Status::Halted));
        assert_eq!(trial.roll().halt().cloned().unwrap().cause, Cause::TargetMoved);
        trial.completes().await;
    });
}

#[test]
fn a_replacement_that_is_itself_stale_halts_the_roll() {
    on(&workers(3), async |trial| {
        let launching_stale = async {
            trial.until(|world| world.groups[0].launching > 0).await;
            trial.world().create_machine(0, "i-stray".into(), 1);
            trial.world().reconcile(0);
        };
        assert_eq!(trial.run_with(launching_stale).await, End::Stopped(Status::Halted));
        assert_eq!(
            (trial.roll().halt().cloned().unwrap().cause, trial.lost_originals().len()),
            (Cause::StaleReplacement, 0)
        );
        trial.completes().await;
    });
}

#[test]
fn replacements_that_keep_dying_halt_the_roll() {
    on(&workers(2), async |trial| {
        let killing = async {
            for machine in 2.. {
                trial.until(|world| world.machines.get(machine).is_some_and(|machine| machine.node.is_some())).await;
                trial.world().power_off(machine);
            }
        };
        assert_eq!(trial.run_with(killing).await, End::Stopped(Status::Halted));
        assert_eq!(
            (trial.roll().halt().cloned().unwrap().cause, trial.lost_originals().len()),
            (Cause::ReplacementsLost, 0)
        );
    });
}

#[test]
fn standby_never_takes_the_last_target() {
    let mut blueprint = workers(1);
    blueprint.groups[0].has_balancer = true;
    on(&blueprint, async |trial| {
        trial.halts(Cause::LastTarget).await;
        assert!(trial.events().iter().all(|event| !matches!(event, Event::Attempted { .. })));
    });
}

#[test]
fn a_suspended_launch_stops_the_roll_before_a_termination() {
    on(&Blueprint::kops(1), async |trial| {
        trial.world().groups[0].suspended.insert(Process::Launch);
        trial.world().reconcile(0);
        assert_eq!(trial.plan().await.unwrap().0.blockers[0].check, Check::SuspendedProcess);
        trial.halts(Cause::ProcessSuspended).await;
        assert_eq!(trial.lost_originals(), [0; 0]);
    });
}

#[test]
fn an_unready_node_that_is_not_stale_uses_up_the_budget() {
    let mut blueprint = workers(3);
    (blueprint.groups[0].up_to_date, blueprint.workloads) = (2, Vec::new());
    on(&blueprint, async |trial| {
        trial.strategy().rules.max_surge = Amount::Count(0);
        trial.set_ready(0, false);
        sleep(60.0).await;
        assert!(trial.halts(Cause::ValidationTimeout).await.message.contains(&*trial.world().machines[0].id));
        assert_eq!(trial.lost_originals(), [0; 0]);
    });
}

#[test]
fn a_new_member_without_a_ready_etcd_pod_stops_the_control_plane_roll() {
    on(&Blueprint::kops(1), async |trial| {
        let breaking_etcd = async {
            loop {
                let etcd = trial
                    .world()
                    .pods_on(7)
                    .find(|pod| pod.pod.id.name.starts_with("etcd"))
                    .map(|pod| pod.pod.id.uid.clone());
                etcd.iter().for_each(|uid| trial.world().change_pod(uid, |pod| pod.ready = false));
                sleep(2.0).await;
            }
        };
        assert_eq!(trial.run_with(breaking_etcd).await, End::Stopped(Status::Halted));
        assert!(trial.roll().halt().cloned().unwrap().message.contains("etcd-manager-main"));
        assert_eq!(trial.lost_originals(), [0, 1]);
    });
}

#[test]
fn a_member_that_has_no_scheduler_pod_at_all_is_down() {
    on(&Blueprint::kops(1), async |trial| {
        for member in [2, 3] {
            let scheduler = Owner::Mirror("kube-scheduler".into());
            let uid = trial.world().pods_on(member).find(|pod| pod.pod.owner == scheduler).unwrap().pod.id.uid.clone();
            // Still ready, so that only the component's absence can stop the roll.
            trial.world().change_pod(&uid, |pod| pod.owner = Owner::Mirror("other".into()));
        }
        trial.halts(Cause::ValidationTimeout).await;
        assert!(trial.roll().halt().cloned().unwrap().message.contains("no ready kube-scheduler pod"));
        assert!(trial.lost_originals().iter().all(|machine| *machine == 0));
    });
}

#[test]
fn a_control_plane_group_scaled_to_zero_in_mid_roll_is_a_member_down() {
    on(&Blueprint::kops(1), async |trial| {
        trial.kill_when(|world| world.machines[0].doomed.is_some()).await;
        trial.world().groups[3].desired = 0;
        trial.world().reconcile(3);
        trial.halts(Cause::ValidationTimeout).await;
        assert_eq!(trial.lost_originals(), [0, 3]);
    });
}

#[test]
fn sick_workers_do_not_block_the_control_plane_and_a_newer_kubelet_stops_the_workers() {
    on(&Blueprint::kops(2), async |trial| {
        trial.selection.borrow_mut().roles = [Role::ControlPlane].into();
        trial.set_ready(4, false);
        trial.completes().await;

        trial.heal();
        trial.selection.borrow_mut().roles = [Role::Node].into();
        sleep(60.0).await;
        let canary = trial.world().machines.len();
        let skewing = async {
            trial.until(|world| world.machines.get(canary).is_some_and(|machine| machine.node.is_some())).await;
            trial.world().change_node(canary, |node| node.kubelet_minor = Some(35));
        };
        assert_eq!(trial.run_with(skewing).await, End::Stopped(Status::Halted));
        assert_eq!(
            (trial.roll().halt().cloned().unwrap().cause, trial.lost_originals()),
            (Cause::VersionSkew, vec![1, 2, 3])
        );
    });
}

#[test]
fn expired_credentials_stop_the_roll_within_seconds_and_resumably() {
    for cloud in [true, false] {
        on(&workers(2), async |trial| {
            trial.kill_when(is_draining).await;
            let expired = trial.now();
            let expiring = async {
                sleep(0.1).await;
                let denied = Some(ReadError::Denied("ExpiredToken".into()));
                if cloud {
                    trial.network.weather.borrow_mut().cloud_error = denied
                } else {
                    trial.network.weather.borrow_mut().cluster_error = denied
                }
            };
            assert_eq!(trial.run_with(expiring).await, End::Stopped(Status::Halted));
            assert_eq!(trial.roll().halt().cloned().unwrap().cause, Cause::Credentials);
            assert!(trial.now().duration_since(expired) < Duration::from_secs(15));
            trial.heal();
            trial.completes().await;
        });
    }
}

#[test]
fn a_kubernetes_cluster_that_has_none_of_the_instances_is_refused() {
    on(&workers(2), async |trial| {
        (0..2)
            .for_each(|machine| trial.world().change_node(machine, |node| node.instance = Some("i-elsewhere".into())));
        trial.halts(Cause::WrongCluster).await;
        assert!(trial.events().iter().all(|event| !matches!(event, Event::Attempted { .. })));
    });
}

#[test]
fn workers_that_a_new_member_cuts_off_stop_the_control_plane_roll() {
    on(&Blueprint { workloads: Vec::new(), ..Blueprint::kops(2) }, async |trial| {
        trial.kill_when(|world| world.machines[1].doomed.is_some()).await;
        (4..8).for_each(|worker| trial.set_ready(worker, false));
        assert!(trial.halts(Cause::ValidationTimeout).await.message.contains("workers"));
        assert_eq!(trial.lost_originals(), [0, 1]);
    });
}

#[test]
fn a_member_that_is_the_last_healthy_target_of_a_highly_available_api_stays() {
    let mut blueprint = workers(1);
    blueprint.groups.push(GroupSpec {
        has_balancer: true,
        up_to_date: 2,
        ..GroupSpec::new("control-plane", Role::ControlPlane, 3)
    });
    on(&blueprint, async |trial| {
        (1..3).for_each(|peer| trial.world().machine_mut(peer).target = Some(TargetState::Unhealthy));
        trial.halts(Cause::BalancerTimeout).await;
        assert_eq!(trial.lost_originals(), [0; 0]);
    });
}

#[test]
fn an_instance_is_not_terminated_while_its_pods_may_be_on_a_node_without_a_provider_id() {
    let mut blueprint = workers(2);
    blueprint.groups[0].up_to_date = 1;
    on(&blueprint, async |trial| {
        trial.world().change_node(1, |node| (node.instance, node.anonymous) = (None, true));
        assert!(trial.halts(Cause::ValidationTimeout).await.message.contains("provider id"));
        assert_eq!(trial.lost_originals(), [0; 0]);
    });
}
