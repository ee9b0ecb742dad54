//! Tells an operator's objects from those of Kubernetes' own controllers.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

/// The API group of an owner that is a custom resource. Such a group must have a dot, as `apps` and `batch` do not.
pub fn custom_group(owner: &OwnerReference) -> Option<String> {
    let (group, _) = owner.api_version.split_once('/')?;
    group.contains('.').then(|| group.to_owned())
}
