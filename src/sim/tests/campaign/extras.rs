//! What only some seeds have. Each extra draws from a generator of its own, so that adding one or switching one off
//! leaves the rest of a seed's draws as they were.

use std::collections::BTreeMap;
use std::fmt;

use fastrand::Rng;
use strum::IntoEnumIterator;

use crate::roll::fleet::Role;
use crate::roll::ids::Uid;
use crate::roll::strategy::Amount;
use crate::roll::time::Timestamp;
use crate::sim::blueprint::{Blueprint, GroupSpec, Workload};
use crate::sim::tests::referee::is_cordoned;
use crate::sim::tests::trial::{Trial, sleep};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Extra {
    LongLag,
    ConstantLag,
    SilentWatch,
    TwoJournals,
    Weights,
    WarmPool,
    LargeGroup,
    FlappingPeer,
    DyingReplacements,
    ToleratingPods,
    StuckPod,
    SlowApp,
    BusyApp,
    BadForAnApp,
    SurgePods,
    BootAhead,
    Quota,
}

impl Extra {
    /// One seed in this many has it.
    fn rarity(self) -> u32 {
        match self {
            Self::ConstantLag => 3,
            Self::BootAhead => 4,
            Self::SilentWatch | Self::TwoJournals | Self::ToleratingPods => 6,
            Self::LongLag | Self::WarmPool | Self::FlappingPeer => 8,
            Self::Weights | Self::DyingReplacements | Self::Quota => 10,
            Self::SlowApp | Self::BusyApp | Self::BadForAnApp | Self::SurgePods => 5,
            Self::StuckPod => 16,
            Self::LargeGroup => 40,
        }
    }
}

/// A seed's extras, each with the seed of its generator.
#[derive(Default)]
pub struct Extras(BTreeMap<Extra, u64>);

impl Extras {
    /// The seed has those in `with` for sure. Otherwise it has none of those in `without`.
    pub fn draw(seed: u64, with: &[Extra], without: &[Extra]) -> Self {
        let mut rng = Rng::with_seed(!seed).fork();
        let drawn = Extra::iter().map(|extra| (extra, rng.u32(..extra.rarity()), rng.u64(..)));
        let kept = drawn.filter(|(extra, lot, _)| with.contains(extra) || (*lot == 0 && !without.contains(extra)));
        Self(kept.map(|(extra, _, seed)| (extra, seed)).collect())
    }

    pub fn rng(&self, extra: Extra) -> Option<Rng> {
        self.0.get(&extra).copied().map(Rng::with_seed)
    }

    fn long_lag(&self) -> Option<f64> {
        self.rng(Extra::LongLag).and_then(|mut rng| rng.choice([15.0, 25.0, 25.0, 45.0, 120.0]))
    }

    /// How many times longer than usual the storm lasts, so that a roll with slow reads still gets far in it.
    pub fn slowdown(&self) -> f64 {
        1.0 + self.long_lag().unwrap_or(0.0) / 25.0
    }

    pub fn change_cluster(&self, blueprint: &mut Blueprint) {
        let first_workers = blueprint.groups.iter().position(|group| group.role == Role::Node).unwrap();
        if let Some(mut rng) = self.rng(Extra::LargeGroup) {
            blueprint.groups[first_workers].size = rng.u32(8..=16);
        }
        // A group of its own, since heavier instances are fewer, and the workloads need two workers.
        if let Some(mut rng) = self.rng(Extra::Weights) {
            let (weights, leeway) = (rng.choice([(1, 2), (2, 1), (2, 2)]).unwrap(), rng.u32(..3));
            blueprint.groups.push(GroupSpec {
                weights,
                leeway,
                ..GroupSpec::new("weighted", Role::Node, rng.u32(2..=3))
            });
        }
        if let Some(mut rng) = self.rng(Extra::WarmPool) {
            let group = rng.usize(first_workers..blueprint.groups.len());
            blueprint.groups[group].warm = rng.u32(1..=2);
        }
        if let Some(mut rng) = self.rng(Extra::ToleratingPods) {
            let has_members = blueprint.groups.iter().any(|group| group.role == Role::ControlPlane);
            let pinned_to = Some(if has_members && rng.bool() { Role::ControlPlane } else { Role::Node });
            blueprint.workloads.push(Workload {
                pinned_to,
                tolerates_cordon: true,
                is_stateful: true,
                ..Workload::new("agent", rng.u32(1..=2), None)
            });
        }
    }

    pub fn change_limits(&self, trial: &Trial) {
        if let Some(mut rng) = self.rng(Extra::BootAhead) {
            trial.strategy().max_draining = Some(rng.u32(1..=2));
            if rng.u8(..4) > 0 {
                trial.strategy().rules.max_surge = Amount::Count(rng.u32(2..=5));
            }
        }
        if let Some(mut rng) = self.rng(Extra::Quota) {
            trial.set_quota(rng.usize(1..=2));
        }
    }

    pub fn change_network(&self, trial: &Trial) {
        self.0.keys().for_each(|extra| trial.network.count(extra.into()));
        let mut weather = trial.network.weather.borrow_mut();
        weather.cloud_lag = self.long_lag().unwrap_or(weather.cloud_lag);
        weather.lag_is_constant = self.0.contains_key(&Extra::ConstantLag);
    }

    /// The extras that are faults begin within `span` seconds. Returns when they are over.
    pub async fn strike(&self, trial: &Trial, span: f64) {
        let strike = async |extra| {
            let mut rng = self.rng(extra)?;
            sleep(rng.f64() * span / 2.0).await;
            Some(rng)
        };
        let silence = async {
            let Some(mut rng) = strike(Extra::SilentWatch).await else { return };
            trial.silence_watch();
            // The silence matters only if there is something to miss.
            let machine = rng.usize(..trial.world().machines.len());
            trial.set_ready(machine, false);
            sleep(rng.f64() * 120.0).await;
            trial.network.weather.borrow_mut().watch_silent_since = None;
            trial.set_ready(machine, true);
        };
        let crash = async {
            if strike(Extra::TwoJournals).await.is_some() {
                trial.network.kill();
            }
        };
        let flapping = async {
            let Some(mut rng) = strike(Extra::FlappingPeer).await else { return };
            let (machine, period) = (rng.usize(..trial.world().machines.len()), rng.choice([10.0, 60.0]).unwrap());
            for ready in [false, true].repeat(rng.usize(2..=5)) {
                trial.set_ready(machine, ready);
                sleep(rng.f64() * period).await;
            }
        };
        let dying = async {
            let Some(mut rng) = strike(Extra::DyingReplacements).await else { return };
            for _ in 0..rng.u8(1..=4) {
                let newest = trial.world().machines.len() - 1;
                tokio::select! {
                    biased;
                    machine = trial.next_replacement(newest) => trial.relaunch(machine),
                    () = sleep(60.0) => return,
                }
                sleep(1.0).await;
            }
        };
        // Long enough for a drain to time out.
        let stuck = async {
            let Some(mut rng) = strike(Extra::StuckPod).await else { return };
            let pods: Vec<Uid> = trial
                .world()
                .pods
                .iter()
                .filter(|(_, pod)| pod.workload.is_some())
                .map(|(uid, _)| uid.clone())
                .collect();
            let Some(pod) = rng.choice(pods) else { return };
            // An eviction that is already on its way cannot be held against the roller.
            let machine = trial.world().pods[&pod].machine;
            if machine.is_some_and(|machine| is_cordoned(&trial.world(), machine)) {
                return;
            }
            trial.world().change_pod(&pod, |pod| pod.protected_until = Some(Timestamp::MAX));
            sleep(span + 200.0).await;
            trial.world().change_pod(&pod, |pod| pod.protected_until = None);
        };
        futures::join!(silence, crash, flapping, dying, stuck, self.keep_busy(trial, span));
    }
}

impl fmt::Display for Extras {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.keys().map(<&str>::from).collect::<Vec<_>>().join(","))
    }
}
