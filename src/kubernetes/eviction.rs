//! Evicts a pod, and tells the refusals apart.
//!
//! A disruption budget and the server's flow control both answer 429, and a webhook and a missing
//! permission can both answer 403. A blocked eviction is waited for, and a forbidden one halts the roll.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, EvictParams, Preconditions};

use super::connection::Connection;
use super::errors::Failure;
use crate::ports::EffectError;
use crate::roll::action::Eviction;
use crate::roll::cluster::PodRef;

pub async fn evict(connection: &Connection, pod: &PodRef) -> Result<Eviction, EffectError> {
    // Without the UID, a late eviction could hit a StatefulSet's next pod, which has the same name.
    let preconditions = Some(Preconditions { uid: Some(pod.uid.to_string()), resource_version: None });
    let params = EvictParams {
        delete_options: Some(DeleteParams { preconditions, ..DeleteParams::default() }),
        ..EvictParams::default()
    };
    let reply = connection
        .call(async |client| Api::<Pod>::namespaced(client, &pod.namespace).evict(&pod.name, &params).await)
        .await;
    reply.map_or_else(|failure| classify(&pod.namespace, failure), |_| Ok(Eviction::Accepted))
}

fn classify(namespace: &str, failure: Failure) -> Result<Eviction, EffectError> {
    let Failure::Status(status) = &failure else { return Err(failure.into()) };
    let cause =
        |reason: &str| status.details.iter().flat_map(|details| &details.causes).find(|cause| cause.reason == reason);
    if status.code == 404 || cause("NamespaceTerminating").is_some() {
        return Ok(Eviction::Accepted);
    }
    if let Some(cause) = cause("DisruptionBudget") {
        let name = cause.message.split_once("disruption budget ").and_then(|(_, rest)| rest.split_whitespace().next());
        return Ok(Eviction::Blocked {
            budget: name.map(|name| format!("{namespace}/{name}")),
            cause: cause.message.clone(),
        });
    }
    if ["more than one PodDisruptionBudget", "admission webhook", "ValidatingAdmissionPolicy"]
        .iter()
        .any(|sign| status.message.contains(sign))
    {
        return Ok(Eviction::Blocked { budget: None, cause: status.message.clone() });
    }
    Err(failure.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn answer(status: serde_json::Value) -> Result<Eviction, EffectError> {
        classify("shop", Failure::Status(Box::new(serde_json::from_value(status).unwrap())))
    }

    #[test]
    fn a_budget_is_told_from_flow_control_and_from_a_missing_permission() {
        let message = "The disruption budget web needs 2 healthy pods and has 2 currently";
        let blocked =
            answer(json!({"code": 429, "details": {"causes": [{"reason": "DisruptionBudget", "message": message}]}}));
        assert_eq!(blocked.unwrap(), Eviction::Blocked { budget: Some("shop/web".into()), cause: message.into() });
        assert!(matches!(
            answer(json!({"code": 429, "message": "Too many requests"})),
            Err(EffectError::NotApplied(_))
        ));
        assert!(matches!(answer(json!({"code": 403, "message": "forbidden"})), Err(EffectError::Refused(_))));
        assert!(matches!(
            answer(json!({"code": 500, "message": "This pod has more than one PodDisruptionBudget"})),
            Ok(Eviction::Blocked { budget: None, .. })
        ));
        assert_eq!(
            answer(json!({"code": 403, "details": {"causes": [{"reason": "NamespaceTerminating"}]}})).unwrap(),
            Eviction::Accepted
        );
        assert_eq!(answer(json!({"code": 404})).unwrap(), Eviction::Accepted);
    }
}
