//! Resolves what a group launches to a template id and a version number.
//!
//! A group may name `$Latest` or `$Default`, while an instance always names a number. They can be compared
//! only once both are numbers.

use std::collections::BTreeSet;

use aws_sdk_autoscaling::types::{
    AutoScalingGroup, Instance, LaunchTemplateOverrides, LaunchTemplateSpecification as Specification,
};
use aws_sdk_ec2::types::LaunchTemplate;

use super::clients::Clients;
use super::errors::{Failure, Named};
use crate::roll::drift::{LaunchSource, Override, Target};

const NAMES_PER_CALL: usize = 100;

pub struct Templates(Vec<LaunchTemplate>);

#[derive(Clone, Copy, PartialEq)]
enum By {
    Id,
    Name,
}

impl Templates {
    /// Reads only the templates that a group does not name by id and number.
    pub async fn read<'a>(
        clients: &Clients,
        groups: impl Iterator<Item = &'a AutoScalingGroup>,
    ) -> Result<Self, Failure> {
        let (mut ids, mut names) = (BTreeSet::new(), BTreeSet::new());
        let specifications = groups.flat_map(|group| {
            base(group)
                .into_iter()
                .chain(overrides(group).iter().filter_map(|entry| entry.launch_template_specification()))
        });
        for specification in specifications.filter(|specification| pinned(specification).is_none()) {
            match specification.launch_template_id() {
                Some(id) => ids.extend([id.to_owned()]),
                None => names.extend(specification.launch_template_name().map(str::to_owned)),
            }
        }
        let mut templates = Vec::new();
        for (by, wanted) in [(By::Id, Vec::from_iter(ids)), (By::Name, Vec::from_iter(names))] {
            for chunk in wanted.chunks(NAMES_PER_CALL) {
                match describe(clients, by, chunk).await? {
                    Some(found) => templates.extend(found),
                    // One missing template fails the whole call.
                    None => {
                        for single in chunk.chunks(1) {
                            templates.extend(describe(clients, by, single).await?.into_iter().flatten());
                        }
                    }
                }
            }
        }
        Ok(Self(templates))
    }

    pub fn target(&self, group: &AutoScalingGroup) -> Target {
        match base(group) {
            Some(base) => self.resolve_all(base, overrides(group)).unwrap_or_default(),
            None => Target { base: group.launch_configuration_name().map(configuration), overrides: BTreeSet::new() },
        }
    }

    fn resolve_all(&self, base: &Specification, overrides: &[LaunchTemplateOverrides]) -> Option<Target> {
        // Types that only use the base are left out, so that adding one does not move the target.
        let differs = |entry: &LaunchTemplateOverrides| {
            entry.launch_template_specification().is_some() || entry.image_id().is_some()
        };
        let has_own_template = |instance_type: Option<&str>| {
            overrides.iter().any(|entry| entry.instance_type() == instance_type && differs(entry))
        };
        let resolved = overrides.iter().filter(|entry| has_own_template(entry.instance_type())).map(|entry| {
            let mut source = self.resolve(entry.launch_template_specification().unwrap_or(base))?;
            if let LaunchSource::Template { image, .. } = &mut source {
                *image = entry.image_id().filter(|image| image.starts_with("ami-")).map(Into::into);
            }
            Some(Override { instance_type: entry.instance_type().map(str::to_owned), source })
        });
        Some(Target { base: Some(self.resolve(base)?), overrides: resolved.collect::<Option<_>>()? })
    }

    fn resolve(&self, specification: &Specification) -> Option<LaunchSource> {
        pinned(specification).or_else(|| {
            let template = self.0.iter().find(|template| match specification.launch_template_id() {
                Some(id) => template.launch_template_id() == Some(id),
                None => template.launch_template_name() == specification.launch_template_name(),
            })?;
            let version = match specification.version().unwrap_or_default() {
                "$Latest" => template.latest_version_number()?,
                "$Default" | "" => template.default_version_number()?,
                number => number.parse().ok()?,
            };
            Some(LaunchSource::Template { id: template.launch_template_id()?.into(), version, image: None })
        })
    }
}

pub fn source_of(instance: &Instance) -> Option<LaunchSource> {
    instance.launch_template().and_then(pinned).or_else(|| instance.launch_configuration_name().map(configuration))
}

/// Empty if an override picks types by their attributes, since that may allow any.
pub fn instance_types(group: &AutoScalingGroup) -> BTreeSet<String> {
    overrides(group).iter().map(|entry| entry.instance_type.clone()).collect::<Option<_>>().unwrap_or_default()
}

fn configuration(name: &str) -> LaunchSource {
    LaunchSource::Configuration { name: name.to_owned() }
}

fn pinned(specification: &Specification) -> Option<LaunchSource> {
    Some(LaunchSource::Template {
        id: specification.launch_template_id()?.into(),
        image: None,
        version: specification.version()?.parse().ok()?,
    })
}

fn base(group: &AutoScalingGroup) -> Option<&Specification> {
    let mixed =
        group.mixed_instances_policy().and_then(|policy| policy.launch_template()?.launch_template_specification());
    mixed.or(group.launch_template())
}

fn overrides(group: &AutoScalingGroup) -> &[LaunchTemplateOverrides] {
    group
        .mixed_instances_policy()
        .and_then(|policy| policy.launch_template())
        .map_or(&[], |template| template.overrides())
}

async fn describe(clients: &Clients, by: By, wanted: &[String]) -> Result<Option<Vec<LaunchTemplate>>, Failure> {
    let request = clients.retrying.ec2.describe_launch_templates();
    let request = if by == By::Id {
        request.set_launch_template_ids(Some(wanted.to_vec()))
    } else {
        request.set_launch_template_names(Some(wanted.to_vec()))
    };
    match request.into_paginator().items().send().try_collect().await.named("ec2:DescribeLaunchTemplates") {
        Err(failure) if failure.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}
