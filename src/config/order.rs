//! The order in which the daemon's clusters take an image, from each one's `after`.

use super::cluster::ClusterSettings;
use crate::roll::ids::ClusterName;
use crate::roll::text::nearest;

/// Fills in `stage` and `is_upstream`. An unknown name or a cycle would hold a cluster back for ever, and is refused.
pub fn assign(clusters: &mut [ClusterSettings]) -> Result<(), String> {
    let names: Vec<ClusterName> = clusters.iter().map(|cluster| cluster.name.clone()).collect();
    for cluster in clusters.iter() {
        if let Some(unknown) = cluster.after.iter().find(|name| !names.contains(name)) {
            let near = nearest(unknown, names.iter().map(|name| &**name)).unwrap_or_default();
            return Err(format!(
                "{} comes after {unknown}, which is not in this file; the nearest is {near}",
                cluster.name
            ));
        }
    }
    let upstreams: Vec<ClusterName> = clusters.iter().flat_map(|cluster| cluster.after.clone()).collect();
    let mut waiting = names;
    for stage in 0.. {
        let earlier = waiting.clone();
        for cluster in clusters.iter_mut().filter(|cluster| earlier.contains(&cluster.name)) {
            if cluster.after.iter().all(|name| !earlier.contains(name)) {
                (cluster.stage, cluster.is_upstream) = (stage, upstreams.contains(&cluster.name));
                waiting.retain(|name| *name != cluster.name);
            }
        }
        if waiting.len() == earlier.len() {
            break;
        }
    }
    if waiting.is_empty() {
        Ok(())
    } else {
        Err(format!("`after` has a cycle: {}; remove one of those", cycle(clusters, &waiting)))
    }
}

/// Each of the `stuck` clusters comes after another of them, so following that leads back to one already passed.
fn cycle(clusters: &[ClusterSettings], stuck: &[ClusterName]) -> String {
    let upstream_of = |name: &&ClusterName| {
        clusters.iter().find(|cluster| cluster.name == **name)?.after.iter().find(|next| stuck.contains(next))
    };
    let mut path: Vec<&str> = Vec::new();
    for name in std::iter::successors(stuck.first(), upstream_of) {
        let start = path.iter().position(|passed| *passed == &**name);
        path.push(name);
        if let Some(start) = start {
            path.drain(..start);
            break;
        }
    }
    path.join(" after ")
}
