//! `clusters`: every cluster in the region, with its drift. It asks only AWS, since each has a kubeconfig of its own.

use serde::Serialize;

use super::args::Format;
use super::output::print;
use super::render::Page;
use crate::app::connect::{connect_aws, retrying, unread};
use crate::app::failure::{Exit, Failure};
use crate::aws::CallCounts;
use crate::config::AccessFlags;
use crate::roll::event::Access;
use crate::roll::fleet::{Fleet, Group, GroupMarks};
use crate::roll::ids::ClusterName;
use crate::roll::plan::standing_reason;
use crate::roll::text::counted;

#[derive(Serialize)]
struct Clusters {
    region: String,
    clusters: Vec<Cluster>,
}

#[derive(Serialize)]
struct Cluster {
    name: ClusterName,
    groups: usize,
    stale_groups: usize,
    instances: usize,
    stale: usize,
    /// Those that are not noderoll's to roll, such as the ones that EKS manages.
    skipped_groups: usize,
    /// A roll that is unfinished has tagged one of its groups.
    has_marks: bool,
}

impl Cluster {
    fn of(name: ClusterName, fleet: &Fleet) -> Self {
        let stale_in = |group: &Group| {
            let why =
                |it| standing_reason(group.target.drift_of(it), it, None).or_else(|| group.why_no_longer_listed(it));
            group.instances.live().filter_map(why).count()
        };
        Self {
            name,
            groups: fleet.groups().count(),
            stale_groups: fleet.groups().filter(|group| stale_in(group) > 0).count(),
            instances: fleet.groups().map(|group| group.instances.live().count()).sum(),
            stale: fleet.groups().map(stale_in).sum(),
            skipped_groups: fleet.skipped.len() + fleet.unknown_roles.len(),
            has_marks: fleet.groups().any(|group| group.marks != GroupMarks::default()),
        }
    }

    fn remarks(&self) -> String {
        let skipped = (self.skipped_groups > 0).then(|| format!("{} skipped", counted(self.skipped_groups, "group")));
        Vec::from_iter(self.has_marks.then(|| "in mid-roll".to_owned()).into_iter().chain(skipped)).join(", ")
    }
}

pub async fn run(flags: &AccessFlags, format: Format) -> Result<Exit, Failure> {
    let aws = connect_aws(&"".into(), &flags.or(&Access::default()), CallCounts::default()).await?;
    let (region, mut clusters) = (aws.region(), Vec::new());
    for name in retrying(async || aws.clusters().await).await.map_err(|error| unread(&region, error))? {
        let fleet = retrying(async || aws.fleet_of(&name).await).await.map_err(|error| unread(&region, error))?;
        clusters.push(Cluster::of(name, &fleet));
    }
    print(format, &Clusters { region, clusters }, render).map(|()| Exit::Done)
}

fn render(Clusters { region, clusters }: &Clusters) -> String {
    let mut page = Page::default();
    if clusters.is_empty() {
        page.line(format!("No Auto Scaling group in {region} is tagged for a cluster. Check --region and --profile."));
    }
    page.table(
        ["CLUSTER", "STALE INSTANCES", "STALE GROUPS", ""],
        clusters.iter().map(|it| {
            let (instances, groups) =
                (format!("{} of {}", it.stale, it.instances), format!("{} of {}", it.stale_groups, it.groups));
            [it.name.to_string(), instances, groups, it.remarks()]
        }),
    );
    page.text()
}
