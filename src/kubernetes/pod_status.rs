//! Parses a pod's status, and says in the cluster's own words why a pod does not serve.
//!
//! A container's termination message is never read: it may be the end of its log, and so hold a secret.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

use super::slim::{Conditions, brief};
use crate::roll::cluster::{Fault, FaultKind};
use crate::roll::time::Timestamp;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    phase: Option<String>,
    conditions: Conditions,
    start_time: Option<Time>,
    container_statuses: Option<Vec<Container>>,
    init_container_statuses: Option<Vec<Container>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    restart_count: u32,
    state: State,
    last_state: State,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Waiting>,
    terminated: Option<Terminated>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
    message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    reason: String,
    exit_code: i32,
}

impl PodStatus {
    pub fn is_ready(&self) -> bool {
        self.conditions.holding("Ready").is_some()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase.as_deref(), Some("Succeeded" | "Failed"))
    }

    pub fn bound(&self) -> Option<Timestamp> {
        Some(self.conditions.holding("PodScheduled")?.last_transition_time.as_ref()?.0)
    }

    pub fn started(&self) -> Option<Timestamp> {
        self.start_time.as_ref().map(|time| time.0).or(self.bound())
    }

    pub fn restarts(&self) -> u32 {
        self.containers().map(|container| container.restart_count).max().unwrap_or(0)
    }

    /// The gravest of its containers' faults, or else the scheduler's complaint.
    pub fn fault(&self) -> Option<Fault> {
        let unplaced = || {
            let condition = self.conditions.get("PodScheduled")?;
            let words = brief(condition.message.as_deref().unwrap_or("Unschedulable"));
            (condition.reason.as_deref() == Some("Unschedulable") && self.conditions.holding("PodScheduled").is_none())
                .then_some(Fault { kind: FaultKind::Unschedulable, words })
        };
        self.containers().filter_map(Container::fault).max_by_key(|fault| fault.kind).or_else(unplaced)
    }

    fn containers(&self) -> impl Iterator<Item = &Container> {
        self.container_statuses.iter().chain(&self.init_container_statuses).flatten()
    }
}

impl Container {
    fn fault(&self) -> Option<Fault> {
        let crashed = self.state.terminated.as_ref().filter(|end| end.exit_code != 0);
        let end = crashed.or(self.last_state.terminated.as_ref());
        let exit = end.map_or_else(String::new, |end| format!(" (exit code {})", end.exit_code));
        let waiting = self.state.waiting.as_ref();
        let reason = waiting.map_or("", |waiting| &waiting.reason);
        let (kind, words) = match (reason, end) {
            ("CrashLoopBackOff", Some(end)) if end.reason == "OOMKilled" => {
                (FaultKind::OutOfMemory, format!("{reason} after OOMKilled"))
            }
            ("CrashLoopBackOff", _) => (FaultKind::CrashLoop, format!("{reason}{exit}")),
            ("" | "ContainerCreating" | "PodInitializing", None) if self.restart_count == 0 => return None,
            ("" | "ContainerCreating" | "PodInitializing", Some(end)) if end.reason == "OOMKilled" => {
                (FaultKind::OutOfMemory, end.reason.clone())
            }
            ("" | "ContainerCreating" | "PodInitializing", _) => {
                (FaultKind::Restarted, format!("a container keeps ending{exit}"))
            }
            _ => (FaultKind::CannotStart, format!("{reason} {}", waiting?.message)),
        };
        Some(Fault { kind, words: brief(&words) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn fault(status: Value) -> Option<(FaultKind, String)> {
        serde_json::from_value::<PodStatus>(status).unwrap().fault().map(|fault| (fault.kind, fault.words))
    }

    #[test]
    fn a_fault_has_the_kubelets_words_and_none_of_the_containers_output() {
        let ended = |reason| json!({"terminated": {"reason": reason, "exitCode": 137, "message": "password=x"}});
        let waiting = |reason| json!({"waiting": {"reason": reason, "message": "no such tag"}});
        let (running, none) = (json!({"running": {}}), json!({}));
        for (state, last, expected) in [
            (waiting("ContainerCreating"), &none, None),
            (json!({"terminated": {"reason": "Completed", "exitCode": 0}}), &none, None),
            (waiting("ErrImagePull"), &none, Some((FaultKind::CannotStart, "ErrImagePull no such tag"))),
            (
                waiting("CrashLoopBackOff"),
                &ended("Error"),
                Some((FaultKind::CrashLoop, "CrashLoopBackOff (exit code 137)")),
            ),
            (
                waiting("CrashLoopBackOff"),
                &ended("OOMKilled"),
                Some((FaultKind::OutOfMemory, "CrashLoopBackOff after OOMKilled")),
            ),
            (running.clone(), &ended("OOMKilled"), Some((FaultKind::OutOfMemory, "OOMKilled"))),
            (running, &ended("Error"), Some((FaultKind::Restarted, "a container keeps ending (exit code 137)"))),
        ] {
            let found = fault(json!({"initContainerStatuses": [{"state": state, "lastState": last}]}));
            assert_eq!(found.as_ref().map(|(kind, words)| (*kind, &**words)), expected);
        }
    }

    #[test]
    fn only_a_pod_that_the_scheduler_has_turned_down_is_unschedulable() {
        let of = |status, reason| {
            fault(
                json!({"conditions": [{"type": "PodScheduled", "status": status, "reason": reason, "message": "0/3 nodes"}]}),
            )
        };
        assert_eq!(of("False", "Unschedulable"), Some((FaultKind::Unschedulable, "0/3 nodes".into())));
        assert_eq!([of("False", "SchedulingGated"), of("True", "Unschedulable")], [None, None]);
    }
}
