//! Asks the API server what this user may do.

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::Api;
use kube::api::PostParams;

use crate::kubernetes::connection::Connection;
use crate::kubernetes::errors::Failure;
use crate::kubernetes::lease;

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

/// What is denied of that, and whether `patch pods` is.
pub async fn read(connection: &Connection) -> Result<(Vec<String>, bool), Failure> {
    let ask = async |(verb, path): (&str, &str)| {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let of_lease = |text: &str| (resource == "leases").then(|| text.to_owned());
        let attributes = ResourceAttributes {
            verb: Some(verb.to_owned()),
            group: of_lease("coordination.k8s.io"),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            namespace: of_lease(lease::NAMESPACE),
            name: of_lease(lease::NAME).filter(|_| verb != "create"),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..SelfSubjectAccessReviewSpec::default()
        };
        let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
        let answer =
            connection.call(async |client| Api::all(client).create(&PostParams::default(), &review).await).await?;
        Ok::<_, Failure>((!answer.status.is_some_and(|status| status.allowed)).then(|| format!("{verb} {path}")))
    };
    let (denied, patch) = tokio::try_join!(try_join_all(NEEDED.map(&ask)), ask(("patch", "pods")))?;
    Ok((denied.into_iter().flatten().collect(), patch.is_some()))
}
