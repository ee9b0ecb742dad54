//! The images that groups launch, for promotion to compare.

use std::collections::{BTreeMap, BTreeSet};

use crate::app::connect::Connections;
use crate::app::failure::Failure;
use crate::roll::changes::image_of;
use crate::roll::drift::{LaunchSource, Target};
use crate::roll::fleet::{Fleet, Group};
use crate::roll::ids::GroupName;
use crate::roll::image::Image;
use crate::roll::world::{CloudScope, CloudView};

/// The base counts unless every type that the group lists has a template of its own.
pub fn sources<'a>(group: &'a Group, target: &'a Target) -> BTreeSet<&'a LaunchSource> {
    let of_listed = group.instance_types.iter().flat_map(|listed| target.sources_for(listed));
    let base = target.base.iter().filter(|_| group.instance_types.is_empty());
    target.overrides.iter().map(|entry| &entry.source).chain(of_listed).chain(base).collect()
}

pub fn described(ids: impl IntoIterator<Item = String>, cloud: &CloudView) -> Vec<Image> {
    BTreeSet::from_iter(ids).iter().map(|id| cloud.image(id)).collect()
}

/// The images of the `stale` groups' targets. It fails unless each is known.
pub async fn brought_by(
    connections: &Connections,
    fleet: &Fleet,
    stale: &BTreeMap<GroupName, Target>,
) -> Result<Vec<Image>, Failure> {
    let groups = stale.iter().filter_map(|(name, target)| Some(sources(fleet.group(name)?, target)));
    let scope = CloudScope { launch_settings: groups.flatten().cloned().collect(), ..CloudScope::default() };
    let cloud = connections.read_cloud(&scope).await?;
    let ids = scope.launch_settings.iter().map(|source| {
        let advice = "so no upstream can vouch for it; check that it exists and may be read, or roll by hand";
        image_of(&cloud, source).ok_or_else(|| Failure::error(format!("the image of {source} is unknown, {advice}")))
    });
    Ok(described(ids.collect::<Result<Vec<_>, _>>()?, &cloud))
}
