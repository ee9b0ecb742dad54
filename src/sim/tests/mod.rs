//! The real runner on the simulated world, judged from that world's ground truth.

mod bench;
mod campaign;
mod churn;
mod consent;
mod control;
mod crashes;
mod end_state;
mod faults;
mod fleets;
mod golden;
mod growth;
mod hooks;
mod journal;
mod lag;
mod loops;
mod network;
mod overtaken;
mod pace;
mod reads;
mod referee;
mod regressions;
mod released_journals;
mod retreat;
mod rolling;
mod stalls;
mod surge_pods;
mod takeover;
mod time;
mod trial;
mod trouble;
mod undo;
mod workloads;

pub use self::trial::{plain_cluster, sample_journal};
