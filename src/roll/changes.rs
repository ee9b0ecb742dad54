//! What a roll changes in a group: how its stale instances differ from what it launches now.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::drift::LaunchSource;
use super::fleet::{Group, Instance};
use super::ids::InstanceId;
use super::selection::Selection;
use super::world::{CloudScope, CloudView, LaunchSettings};

pub const IMAGE: &str = "image";
pub const INSTANCE_TYPE: &str = "instance type";
pub const USER_DATA: &str = "user data";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Comparison {
    pub changes: Vec<Change>,
    /// The instances that are on another version than the target, with the very same settings.
    pub identical: BTreeSet<InstanceId>,
    /// The other stale instances that `--exclude` names.
    pub excluded: BTreeSet<InstanceId>,
    /// The names of the images in `changes`, by id.
    pub image_names: BTreeMap<String, String>,
}

/// For the instances that were launched alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub instances: u32,
    pub from: String,
    pub to: String,
    pub differences: Vec<Difference>,
    /// False if either side could not be read, so that more may differ.
    pub is_complete: bool,
}

/// A side is absent where the setting is not set. For user data both always are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub setting: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Change {
    pub fn is_identical(&self) -> bool {
        self.is_complete && self.differences.is_empty()
    }

    /// What differs, with one item for each setting.
    pub fn details(&self) -> Vec<String> {
        let remark = match (self.is_complete, self.differences.is_empty()) {
            (true, true) => Some("identical: no setting differs"),
            (true, false) => None,
            (false, _) => Some("one version could not be read, so more may differ"),
        };
        self.differences.iter().map(ToString::to_string).chain(remark.map(str::to_owned)).collect()
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {} to {} ({})", self.from, self.to, self.details().join("; "))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.from.as_deref(), self.to.as_deref()) {
            (None, None) => write!(f, "{}: changed, and never shown", self.setting),
            (from, to) => write!(f, "{}: {} -> {}", self.setting, from.unwrap_or("(none)"), to.unwrap_or("(none)")),
        }
    }
}

/// The instances that are not on the target, each with what the group would launch in its place.
fn drifted(group: &Group) -> impl Iterator<Item = (&Instance, Option<&LaunchSource>)> {
    let stale = group.instances.live().filter(|instance| !group.target.is_run_by(instance));
    stale.map(|instance| (instance, group.target.sources_for(&instance.instance_type).next()))
}

/// What must have been read to compare the group.
pub fn scope(group: &Group) -> CloudScope {
    CloudScope {
        machines: drifted(group).map(|(instance, _)| instance.id.clone()).collect(),
        launch_settings: drifted(group).flat_map(|(old, new)| old.source.iter().chain(new)).cloned().collect(),
        ..CloudScope::default()
    }
}

impl Comparison {
    pub fn of(group: &Group, cloud: &CloudView, selection: &Selection) -> Self {
        let mut alike = BTreeMap::<_, Vec<&InstanceId>>::new();
        for (old, new) in drifted(group) {
            let image = cloud.images.get(&old.id).map(|image| &**image);
            alike.entry((old.source.as_ref(), image, new)).or_default().push(&old.id);
        }
        let mut comparison = Self::default();
        for ((old, image, new), instances) in alike {
            let (from, to) = (Side::of(cloud, old, image), Side::of(cloud, new, None));
            let known = [&from, &to].into_iter().filter_map(|side| cloud.image_details.get_key_value(side.image()?));
            comparison.image_names.extend(known.filter_map(|(id, details)| Some((id.clone(), details.name.clone()?))));
            let picked = instances.iter().filter(|id| selection.picks_instance(id)).count();
            let change = Change {
                instances: u32::try_from(picked).unwrap_or(u32::MAX),
                differences: differences(&from, &to, &comparison.image_names),
                is_complete: from.is_complete && to.is_complete,
                from: old.map_or("an unknown template".to_owned(), ToString::to_string),
                to: new.map_or("a missing template".to_owned(), ToString::to_string),
            };
            if change.is_identical() {
                comparison.identical.extend(instances.into_iter().cloned());
            } else {
                let excluded = instances.into_iter().filter(|id| selection.excluded_instances.contains(id));
                comparison.excluded.extend(excluded.cloned());
            }
            comparison.changes.extend((picked > 0).then_some(change));
        }
        comparison
    }
}

/// An image as people know it: `ami-0123 (its name)`.
pub fn image_with_name(id: &str, names: &BTreeMap<String, String>) -> String {
    names.get(id).map_or_else(|| id.to_owned(), |name| format!("{id} ({name})"))
}

/// The image that a source launches, if the source has been read.
pub fn image_of(cloud: &CloudView, source: &LaunchSource) -> Option<String> {
    let side = Side::of(cloud, Some(source), None);
    side.image().filter(|_| side.is_complete).map(str::to_owned)
}

struct Side {
    settings: LaunchSettings,
    is_complete: bool,
}

impl Side {
    /// `runs` is the image that EC2 shows. It outranks the template's, which may only name an SSM parameter.
    fn of(cloud: &CloudView, source: Option<&LaunchSource>, runs: Option<&str>) -> Self {
        let read = source.and_then(|source| cloud.launch_settings.get(source)?.as_ref());
        let mut settings = read.cloned().unwrap_or_default();
        let resolved = if let Some(LaunchSource::Template { image, .. }) = source { image.as_deref() } else { None };
        settings.extend(runs.or(resolved).map(|image| (IMAGE.to_owned(), image.to_owned())));
        let is_unresolved = settings.get(IMAGE).is_some_and(|image| image.starts_with("resolve:"));
        Self { settings, is_complete: read.is_some() && !is_unresolved }
    }

    fn image(&self) -> Option<&str> {
        self.settings.get(IMAGE).map(String::as_str)
    }
}

fn differences(from: &Side, to: &Side, image_names: &BTreeMap<String, String>) -> Vec<Difference> {
    let are_complete = from.is_complete && to.is_complete;
    let names: BTreeSet<&String> = from.settings.keys().chain(to.settings.keys()).collect();
    let differ = names.into_iter().filter_map(|name| {
        let (old, new) = (from.settings.get(name), to.settings.get(name));
        let show = |value: Option<&String>| match name.as_str() {
            USER_DATA => None,
            IMAGE => value.map(|id| image_with_name(id, image_names)),
            _ => value.cloned(),
        };
        (old != new && (are_complete || old.and(new).is_some())).then(|| Difference {
            setting: name.clone(),
            from: show(old),
            to: show(new),
        })
    });
    let mut differences: Vec<_> = differ.collect();
    let foremost = [IMAGE, INSTANCE_TYPE, USER_DATA];
    differences.sort_by_key(|it| foremost.iter().position(|name| *name == it.setting).unwrap_or(foremost.len()));
    differences
}
