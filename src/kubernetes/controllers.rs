//! Parses a Deployment, a StatefulSet or a ReplicaSet. They name the few fields that a roll reads alike.

use k8s_openapi::api::apps::v1::DeploymentStrategy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::slim::{Conditions, brief, resource, without_managed_fields};
use crate::roll::cluster::Controller;
use crate::roll::time::Duration;

macro_rules! controller {
    ($type:ident, $kind:literal, $path:literal) => {
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default)]
        pub struct $type {
            #[serde(deserialize_with = "without_managed_fields")]
            metadata: ObjectMeta,
            spec: Spec,
            status: Status,
        }

        resource!($type, "apps", "apps/v1", $kind, $path, NamespaceResourceScope);

        impl From<$type> for Controller {
            fn from(object: $type) -> Self {
                controller(&object.metadata, &object.spec, &object.status)
            }
        }
    };
}

controller!(SlimDeployment, "Deployment", "deployments");
controller!(SlimStatefulSet, "StatefulSet", "statefulsets");
controller!(SlimReplicaSet, "ReplicaSet", "replicasets");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<u32>,
    min_ready_seconds: u32,
    paused: bool,
    strategy: DeploymentStrategy,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    replicas: u32,
    updated_replicas: u32,
    conditions: Conditions,
}

fn controller(metadata: &ObjectMeta, spec: &Spec, status: &Status) -> Controller {
    let max_surge = spec.strategy.rolling_update.as_ref().and_then(|update| update.max_surge.as_ref());
    let has_no_surge = match max_surge {
        Some(IntOrString::Int(count)) => *count == 0,
        Some(IntOrString::String(percent)) => percent.trim_end_matches('%').parse() == Ok(0),
        None => false,
    };
    let reasons = [
        (spec.strategy.type_.as_deref() == Some("Recreate"), "its strategy is Recreate"),
        (has_no_surge, "its maxSurge is 0"),
        (spec.paused, "it is paused"),
        (status.updated_replicas < status.replicas, "it is in mid-rollout"),
    ];
    let refusal = status.conditions.holding("ReplicaFailure").filter(|it| it.reason.as_deref() != Some("FailedDelete"));
    Controller {
        wanted: if metadata.deletion_timestamp.is_some() { 0 } else { spec.replicas.unwrap_or(1) },
        refusal: refusal.map(|condition| brief(condition.message.as_deref().unwrap_or("FailedCreate"))),
        min_ready: Duration::from_secs(spec.min_ready_seconds.into()),
        why_no_extra_pod: reasons.into_iter().find_map(|(holds, why)| holds.then_some(why)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(deployment: Value) -> Controller {
        serde_json::from_value::<SlimDeployment>(deployment).unwrap().into()
    }

    #[test]
    fn a_deployment_runs_an_extra_pod_only_if_its_own_deploys_would() {
        let surge =
            |amount| json!({"spec": {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": amount}}}});
        for (deployment, expected) in [
            (surge(json!("25%")), None),
            (surge(json!(1)), None),
            (surge(json!("0%")), Some("its maxSurge is 0")),
            (surge(json!(0)), Some("its maxSurge is 0")),
            (json!({"spec": {"strategy": {"type": "Recreate"}}}), Some("its strategy is Recreate")),
            (json!({"spec": {"paused": true}}), Some("it is paused")),
            (json!({"status": {"replicas": 2, "updatedReplicas": 1}}), Some("it is in mid-rollout")),
        ] {
            assert_eq!(parse(deployment).why_no_extra_pod, expected);
        }
    }

    #[test]
    fn a_refusal_has_the_webhooks_words_and_a_deleted_controller_wants_nothing() {
        let condition =
            json!({"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "denied"});
        let refused = parse(json!({"spec": {"replicas": 3}, "status": {"conditions": [condition]}}));
        assert_eq!((refused.wanted, refused.refusal.as_deref()), (3, Some("denied")));
        assert_eq!(parse(json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})).wanted, 0);
    }
}
