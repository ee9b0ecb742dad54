//! Asks the API server what this user may do.

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::Api;
use kube::api::PostParams;

use crate::kubernetes::connection::Connection;
use crate::kubernetes::errors::Failure;
use crate::kubernetes::lease;
use crate::roll::preflight::ClusterFacts;

/// What a roll needs beyond the reads that planning has already made.
const NEEDED: [(&str, &str); 7] = [
    ("get", "nodes"),
    ("patch", "nodes"),
    ("create", "pods/eviction"),
    ("get", "leases"),
    ("create", "leases"),
    ("update", "leases"),
    ("delete", "leases"),
];

/// Notes what is denied of that, and of what a roll can do without.
pub async fn read(connection: &Connection, facts: &mut ClusterFacts) -> Result<(), Failure> {
    let ask = async |(verb, path): (&str, &str)| {
        let is_allowed = is_allowed(connection, attributes(verb, path)).await?;
        Ok::<_, Failure>((!is_allowed).then(|| format!("{verb} {path}")))
    };
    let node_leases =
        ResourceAttributes { namespace: Some(lease::OF_NODES.to_owned()), name: None, ..attributes("get", "leases") };
    let (denied, may_patch_pods, may_read_node_leases) = tokio::try_join!(
        try_join_all(NEEDED.map(&ask)),
        is_allowed(connection, attributes("patch", "pods")),
        is_allowed(connection, node_leases)
    )?;
    facts.denied = denied.into_iter().flatten().collect();
    (facts.cannot_patch_pods, facts.cannot_read_node_leases) = (!may_patch_pods, !may_read_node_leases);
    Ok(())
}

/// `leases` stands for the roll's own.
fn attributes(verb: &str, path: &str) -> ResourceAttributes {
    let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
    let of_lease = |text: &str| (resource == "leases").then(|| text.to_owned());
    ResourceAttributes {
        verb: Some(verb.to_owned()),
        group: of_lease("coordination.k8s.io"),
        resource: Some(resource.to_owned()),
        subresource: Some(subresource.to_owned()),
        namespace: of_lease(lease::NAMESPACE),
        name: of_lease(lease::NAME).filter(|_| verb != "create"),
        ..ResourceAttributes::default()
    }
}

async fn is_allowed(connection: &Connection, attributes: ResourceAttributes) -> Result<bool, Failure> {
    let spec =
        SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..SelfSubjectAccessReviewSpec::default() };
    let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
    let answer = connection.call(async |client| Api::all(client).create(&PostParams::default(), &review).await).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
