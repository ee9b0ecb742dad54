//! The extras that are about workloads: apps that start slowly, crash on the image, scale and are redeployed.

use fastrand::Rng;

use super::extras::{Extra, Extras};
use crate::roll::cluster::FaultKind;
use crate::roll::time::Duration;
use crate::sim::blueprint::{Blueprint, Defect, Workload};
use crate::sim::tests::trial::{Trial, sleep};

/// It has no budget, so only the roller stands between it and an outage.
fn app(name: &str, rng: &mut Rng) -> Workload {
    Workload {
        is_stateful: rng.u8(..3) == 0,
        is_readable: rng.u8(..5) > 0,
        start: rng.choice([None, Some(10.0), Some(40.0)]).unwrap(),
        ..Workload::new(name, rng.u32(1..=8), None)
    }
}

impl Extras {
    pub fn add_apps(&self, blueprint: &mut Blueprint) {
        if let Some(mut rng) = self.rng(Extra::SlowApp) {
            // Some crash once or twice on any node before they get going, which must halt nothing.
            let stumble = Defect { version: None, crashes: rng.u32(1..=2), ..Defect::CRASH_LOOP };
            let (start, defect) = (Some(rng.f64() * 100.0), (rng.u8(..3) == 0).then_some(stumble));
            blueprint.workloads.push(Workload { start, defect, ..app("slow", &mut rng) });
        }
        if let Some(mut rng) = self.rng(Extra::BusyApp) {
            blueprint.workloads.push(Workload { is_stateful: false, ..app("busy", &mut rng) });
        }
        if let Some(mut rng) = self.rng(Extra::BadForAnApp) {
            blueprint.workloads.push(app("fragile", &mut rng));
        }
        if let Some(mut rng) = self.rng(Extra::SurgePods) {
            let budget = rng.choice([None, Some(0), Some(1)]).unwrap();
            blueprint.workloads.push(Workload { start: Some(8.0), ..Workload::new("lone", rng.u32(1..=2), budget) });
        }
    }

    pub fn change_settings(&self, trial: &Trial) {
        trial.strategy().rules.surge_pods = self.rng(Extra::SurgePods).is_some();
        if let Some(mut rng) = self.rng(Extra::BadForAnApp) {
            trial.strategy().soak = rng.choice([None, Some(Duration::from_secs(20))]).unwrap();
            let faults = [Some(FaultKind::CrashLoop), Some(FaultKind::OutOfMemory), Some(FaultKind::CannotStart), None];
            let (fault, healthy_for) = (rng.choice(faults).unwrap(), rng.choice([0.0, 0.0, 5.0]).unwrap());
            trial.change_app("fragile", |app| app.defect = Some(Defect { fault, healthy_for, ..Defect::CRASH_LOOP }));
        }
    }

    /// An owner scales and redeploys an app all through the storm. Some of those deploys are broken.
    pub async fn keep_busy(&self, trial: &Trial, span: f64) {
        let Some(mut rng) = self.rng(Extra::BusyApp) else { return };
        for _ in 0..4 {
            sleep(rng.f64() * span / 4.0).await;
            match rng.u8(..4) {
                0 => trial.redeploy("busy", None),
                1 => trial.redeploy("busy", Some(Defect { version: None, ..Defect::CRASH_LOOP })),
                _ => trial.change_app("busy", |app| app.replicas = rng.u32(..=10)),
            }
        }
    }
}
