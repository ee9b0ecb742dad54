//! The simulator does what noderoll assumes of Auto Scaling, and each test of that can fail.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;

use crate::contract::{ASSUMPTIONS, Assumption, Patience, Probe};
use crate::ports::EffectError;
use crate::roll::action::{CloudAction, Eviction, Via};
use crate::roll::fleet::Role;
use crate::sim::blueprint::{Blueprint, GroupSpec, Timings};
use crate::sim::ports::{Network, Sim};
use crate::sim::world::{Effect, World};

/// AWS as the simulator has it, except that it does what this makes of each call. None is nothing at all.
struct Twisted(fn(CloudAction) -> Option<CloudAction>);

#[async_trait(?Send)]
impl Network for Twisted {
    async fn deliver(&self, sim: &Sim, effect: Effect) -> Result<Eviction, EffectError> {
        let Effect::Cloud(action) = effect else { unreachable!("the contract is about AWS alone") };
        self.0(action).map_or(Ok(Eviction::Accepted), |action| sim.world().apply(&Effect::Cloud(action)))
    }
}

async fn check(assumption: &Assumption, seed: u64, network: Twisted) -> Result<(), String> {
    let shape = assumption.group;
    let group = GroupSpec {
        leeway: shape.has_leeway.into(),
        weights: (shape.weight, shape.weight),
        has_kops_hook: shape.has_hook,
        warm: shape.has_warm_pool.into(),
        has_balancer: shape.has_balancer,
        obeys_balancer_health: shape.has_balancer,
        timings: Timings { termination_hook: if shape.has_hook { 3600.0 } else { 0.0 }, ..Timings::default() },
        ..GroupSpec::new("scratch", Role::Node, 1)
    };
    let blueprint = Blueprint { seed, groups: vec![group], workloads: Vec::new() };
    let sim = Sim::new(World::new(&blueprint, "2030-01-01T00:00:00Z".parse().unwrap()), Rc::new(network));
    let patience = Patience { timeout: Duration::from_mins(15), watch: Duration::from_mins(4) };
    (assumption.test)(&Probe { cloud: &sim, group: "scratch".into(), patience }).await
}

#[tokio::test(start_paused = true)]
async fn every_assumption_holds_in_the_simulator() {
    for (seed, assumption) in (0..5).flat_map(|seed| ASSUMPTIONS.iter().map(move |it| (seed, it))) {
        assert_eq!(check(assumption, seed, Twisted(Some)).await, Ok(()), "{}, seed {seed}", assumption.name);
    }
}

#[tokio::test(start_paused = true)]
async fn every_assumption_fails_where_aws_does_otherwise() {
    use CloudAction::*;
    for assumption in &ASSUMPTIONS {
        let twist: fn(CloudAction) -> Option<CloudAction> = match assumption.name {
            "standby-at-maximum" => |action| Some(action).filter(|it| !matches!(it, EnterStandby { .. })),
            "standby-exit" => |action| Some(action).filter(|it| !matches!(it, ExitStandby { .. })),
            "hook-completion" => |action| Some(action).filter(|it| !matches!(it, CompleteHook { .. })),
            "read-barrier" => |action| Some(action).filter(|it| !matches!(it, RaiseMax { .. })),
            "warm-pool" => |action| Some(action).filter(|it| !matches!(it, Terminate { .. })),
            "health-check-suspension" => |action| Some(action).filter(|it| !matches!(it, Suspend { .. })),
            // Neither the hook nor the decrement happens.
            _ => |action| match action {
                Terminate { group, instance, .. } => Some(Terminate { group, instance, via: Via::Ec2 }),
                other => Some(other),
            },
        };
        assert!(check(assumption, 1, Twisted(twist)).await.is_err(), "{}", assumption.name);
    }
}

#[test]
fn the_docs_list_every_assumption() {
    let docs = include_str!("../../../docs/real-aws.md");
    for Assumption { name, claim, .. } in &ASSUMPTIONS {
        assert!(docs.contains(&format!("| `{name}` | {claim} |")), "{name}");
    }
}
