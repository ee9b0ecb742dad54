//! Rule 13: a control-plane member is up only while it can write.

use super::referee::is_up;
use super::rolling::completes_with;
use super::trial::{Trial, on, sleep};
use crate::roll::cluster::{Owner, Pod};
use crate::roll::fleet::Role;
use crate::roll::halt::Cause;
use crate::roll::ids::Uid;
use crate::roll::time::Duration;
use crate::sim::blueprint::{Blueprint, Workload};
use crate::sim::kube::plain_pod;
use crate::sim::world::World;

/// Machines 0 to 2 are the members, and renew their Leases every 10 s. The last is up to date.
fn members() -> Blueprint {
    let mut blueprint = Blueprint::kops(2);
    blueprint.groups.remove(0);
    blueprint.groups.iter_mut().skip(2).for_each(|group| group.up_to_date = group.size);
    blueprint.groups.iter_mut().for_each(|group| group.timings.lease = 10.0);
    blueprint
}

fn silence(trial: &Trial, machine: usize) {
    let now = trial.now();
    trial.world().machines[machine].silent_since = Some(now);
}

fn is_cordoned(world: &World, machine: usize) -> bool {
    world.machines[machine].node.as_ref().is_some_and(|node| node.is_cordoned())
}

fn add_etcd_pod(trial: &Trial, machine: usize) -> Uid {
    let mut world = trial.world();
    let uid = world.create_pod(Pod { owner: Owner::Mirror("etcd-manager-third".into()), ..plain_pod("third") }, None);
    world.bind(&uid, machine);
    uid
}

#[test]
fn a_member_that_looks_ready_and_cannot_write_halts_the_roll_untouched() {
    on(&members(), async |trial| {
        silence(trial, 2);
        let halt = trial.halts(Cause::ValidationTimeout).await;
        assert!(halt.message.contains(&format!("{} has not renewed", trial.world().machines[2].id)), "{halt:?}");
        assert!(trial.roll().updates.values().all(|update| update.is_queued()));
        trial.world().machines[2].silent_since = None;
        trial.completes().await;
    });
}

#[test]
fn a_renewal_from_before_a_members_turn_does_not_count() {
    // The turn comes when the member before it is up, and at most one renewal period before that has settled.
    for (settle, turn) in [(0, 0.0), (3, 0.0), (10, 0.0), (60, 49.0)] {
        on(&members(), async |trial| {
            trial.strategy().settle = Duration::from_secs(settle);
            completes_with(trial, async {
                let new = trial.world().machines.len();
                while !(trial.world().machines.len() > new && is_up(&trial.world(), new)) {
                    sleep(0.01).await;
                }
                sleep(turn).await;
                silence(trial, 2);
                sleep(120.0).await;
                assert!(!is_cordoned(&trial.world(), 1) && trial.lost_originals() == [0]);
                trial.world().machines[2].silent_since = None;
            })
            .await;
        });
    }
}

#[test]
fn the_leases_are_watched_while_the_member_before_settles() {
    on(&members(), async |trial| {
        trial.completes().await;
        let roll = trial.roll();
        let [first, second] = [0, 1].map(|machine| &roll.updates[&trial.world().machines[machine].id]);
        assert!(second.run().unwrap().began.duration_since(first.since) < Duration::from_secs(1));
    });
}

#[test]
fn a_peer_that_falls_silent_in_a_long_drain_has_the_member_put_back() {
    let mut blueprint = members();
    blueprint.groups[0].timings.pod_stop = 30.0;
    let pinned_to = Some(Role::ControlPlane);
    blueprint.workloads.push(Workload {
        pinned_to,
        tolerates_cordon: true,
        is_followed: false,
        ..Workload::new("slow", 3, None)
    });
    on(&blueprint, async |trial| {
        completes_with(trial, async {
            trial.until(|world| is_cordoned(world, 0)).await;
            silence(trial, 2);
            sleep(120.0).await;
            assert!(!is_cordoned(&trial.world(), 0) && trial.lost_originals().is_empty());
            trial.world().machines[2].silent_since = None;
        })
        .await;
    });
}

#[test]
fn without_the_right_to_read_leases_the_roll_goes_by_readiness() {
    on(&members(), async |trial| {
        trial.world().forbids_node_leases = true;
        trial.completes().await;
    });
}

#[test]
fn an_etcd_pod_that_only_a_new_member_has_is_not_asked_of_the_others() {
    on(&members(), async |trial| {
        add_etcd_pod(trial, 2);
        sleep(10.0).await;
        trial.completes().await;
    });
}

#[test]
fn a_member_is_held_to_the_etcd_pods_of_its_predecessor_and_to_its_own() {
    for owner in [0, 2] {
        on(&members(), async |trial| {
            trial.strategy().validation_timeout = Duration::from_mins(2);
            let pod = add_etcd_pod(trial, owner);
            sleep(10.0).await;
            let losing = async {
                trial.until(|world| world.machines[0].doomed.is_some()).await;
                trial.world().remove_pod(&pod);
            };
            trial.run_with(losing).await;
            assert!(trial.roll().halt().unwrap().message.contains("no ready etcd-manager-third pod"));
            assert_eq!(trial.lost_originals(), [0]);
        });
    }
}
