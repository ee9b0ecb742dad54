//! Resolves the images that can change while a launch template's version stays the same: those behind
//! an SSM parameter, or in an override.
//!
//! Comparing versions alone would call such an instance current for ever.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::clients::Clients;
use super::errors::{Failure, Named};
use super::machines;
use crate::roll::drift::{LaunchSource, Override, Target};
use crate::roll::fleet::{Instance, Lifecycle};
use crate::roll::ids::InstanceId;
use crate::roll::read::ReadError;

type Version = (Arc<str>, i64);

/// Only the replacement of its root volume changes an instance's image, so that is read again only this often.
const IMAGE_KEPT: Duration = Duration::from_mins(5);

/// A version's contents never change, so each is read once.
#[derive(Default)]
pub struct Images {
    is_parameter: RefCell<BTreeMap<Version, bool>>,
    of_instances: RefCell<BTreeMap<InstanceId, (Instant, Arc<str>)>>,
}

/// The image that each version's parameter named, kept for one read so that all groups agree.
#[derive(Default)]
pub struct Resolved(BTreeMap<Version, Arc<str>>);

enum Unresolved {
    /// The parameter is missing or names no image, and asking again will not help.
    Never,
    /// The call failed.
    NotNow(ReadError),
}

impl Images {
    /// Adds to the target the image that its parameter names now. An unusable one gives an empty target.
    pub async fn resolve(
        &self,
        clients: &Clients,
        target: Target,
        resolved: &mut Resolved,
    ) -> Result<Target, ReadError> {
        match self.resolve_all(clients, target, resolved).await {
            // One group's broken parameter must not keep the others from being read, or a roll from being undone.
            Err(Unresolved::Never) => Ok(Target::default()),
            Err(Unresolved::NotNow(error)) => Err(error),
            Ok(target) => Ok(target),
        }
    }

    async fn resolve_all(
        &self,
        clients: &Clients,
        target: Target,
        resolved: &mut Resolved,
    ) -> Result<Target, Unresolved> {
        let Some(base) = target.base else { return Ok(target) };
        let mut overrides = BTreeSet::new();
        for Override { instance_type, source } in target.overrides {
            overrides.insert(Override { instance_type, source: self.with_image(clients, source, resolved).await? });
        }
        Ok(Target { base: Some(self.with_image(clients, base, resolved).await?), overrides })
    }

    async fn with_image(
        &self,
        clients: &Clients,
        source: LaunchSource,
        resolved: &mut Resolved,
    ) -> Result<LaunchSource, Unresolved> {
        let LaunchSource::Template { id, version, image: None } = source else { return Ok(source) };
        let key = (id.clone(), version);
        if !self.is_parameter.borrow().contains_key(&key) {
            let written = image_of(clients, &key, false).await.map_err(|failure| Unresolved::NotNow(failure.into()))?;
            self.is_parameter
                .borrow_mut()
                .insert(key.clone(), written.is_some_and(|image| image.starts_with("resolve:ssm:")));
        }
        if self.is_parameter.borrow().get(&key) == Some(&true) && !resolved.0.contains_key(&key) {
            let image = image_of(clients, &key, true).await.map_err(|failure| {
                if failure.is_refusal() { Unresolved::Never } else { Unresolved::NotNow(failure.into()) }
            })?;
            resolved.0.insert(key.clone(), image.filter(|image| image.starts_with("ami-")).ok_or(Unresolved::Never)?);
        }
        Ok(LaunchSource::Template { id, version, image: resolved.0.get(&key).cloned() })
    }

    /// Fills in the image of each instance that runs the target's template version, where the target
    /// names an image. Only the image can then tell whether the instance is stale.
    pub async fn label(&self, clients: &Clients, target: &Target, instances: &mut [Instance]) -> Result<(), ReadError> {
        let is_judged = |instance: &Instance| {
            !matches!(instance.lifecycle, Lifecycle::Terminating(_))
                && target.sources_for(&instance.instance_type).any(|source| match (source, &instance.source) {
                    (
                        LaunchSource::Template { id, version, image },
                        Some(LaunchSource::Template { id: own, version: runs, .. }),
                    ) => image.is_some() && (id, version) == (own, runs),
                    _ => false,
                })
        };
        let judged: Vec<&mut Instance> = instances.iter_mut().filter(|instance| is_judged(instance)).collect();
        let ids = judged.iter().map(|instance| instance.id.clone());
        let is_known =
            |id: &InstanceId| self.of_instances.borrow().get(id).is_some_and(|(read, _)| read.elapsed() < IMAGE_KEPT);
        let unknown = ids.filter(|id| !is_known(id)).collect();
        let found = machines::images(clients, &unknown).await?;
        self.of_instances.borrow_mut().extend(found.into_iter().map(|(id, image)| (id, (Instant::now(), image))));
        for instance in judged {
            match (self.of_instances.borrow().get(&instance.id), &mut instance.source) {
                (Some((_, known)), Some(LaunchSource::Template { image, .. })) => *image = Some(known.clone()),
                // EC2 shows a new instance later than its group does. Until then it is neither current nor stale.
                _ => {
                    instance.lifecycle = Lifecycle::Other(format!("{}, and not yet listed by EC2", instance.lifecycle))
                }
            }
        }
        Ok(())
    }
}

pub struct TemplateVersion {
    pub image: Option<Arc<str>>,
}

/// None if the template or the version does not exist. `resolve` asks for the image behind an SSM parameter.
pub async fn of_version(
    clients: &Clients,
    id: &str,
    version: i64,
    resolve: bool,
) -> Result<Option<TemplateVersion>, Failure> {
    let request = clients.retrying.ec2.describe_launch_template_versions().launch_template_id(id);
    let request = request.versions(version.to_string()).set_resolve_alias(resolve.then_some(true));
    match request.send().await.named("ec2:DescribeLaunchTemplateVersions") {
        Err(failure) if failure.is_not_found() => Ok(None),
        reply => Ok(reply?.launch_template_versions().first().map(|found| TemplateVersion {
            image: found.launch_template_data().and_then(|data| data.image_id()).map(Into::into),
        })),
    }
}

async fn image_of(clients: &Clients, (id, version): &Version, resolve: bool) -> Result<Option<Arc<str>>, Failure> {
    Ok(of_version(clients, id, *version, resolve).await?.and_then(|version| version.image))
}
