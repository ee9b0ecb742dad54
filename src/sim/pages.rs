//! What the simulated AWS answers to a read.
//!
//! AWS is eventually consistent, and each of its services lags on its own. So the world keeps a snapshot of a group
//! for every change, and a read picks one for each service. A group's own page (sizes, instances, tags, suspended
//! processes) always comes from a single snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::feed::Snapshot;
use super::world::{Machine, World};
use crate::roll::balancing::{Targets, Unlisted};
use crate::roll::changes::IMAGE;
use crate::roll::drift::{LaunchSource, Target};
use crate::roll::fleet::{Balancer, Features, Group, Instance, Lifecycle};
use crate::roll::ids::InstanceId;
use crate::roll::time::{Duration, Timestamp};
use crate::roll::world::{
    CloudScope, CloudView, Delays, GroupDetail, HookTimeouts, LaunchSettings, Launchability, LifecycleHooks,
    Machine as Power,
};

/// What each load balancer gives as the time that it takes to call a target healthy.
const HEALTH_CHECKS: Duration = Duration::from_mins(1);

fn source(group: usize, version: i64) -> Option<LaunchSource> {
    Some(LaunchSource::Template { id: format!("lt-{group}").into(), version, image: None })
}

impl World {
    /// Takes a snapshot of every group that has changed.
    pub fn publish(&mut self) {
        for index in std::mem::take(&mut self.changed_groups) {
            let snapshot = self.snapshot(index);
            self.feed.push_snapshot(self.now, index, snapshot);
        }
    }

    fn snapshot(&self, index: usize) -> Snapshot {
        let (truth, members) = (&self.groups[index], || self.members(index).map(|(_, machine)| machine));
        let (sources, zones): (Vec<_>, Vec<Arc<str>>) = (
            (0..=truth.members.iter().map(|machine| self.machines[*machine].version).fold(truth.version, i64::max))
                .map(|version| source(index, version))
                .collect(),
            (0..=members().map(|machine| machine.zone).max().unwrap_or(0))
                .map(|zone| zone.to_string().into())
                .collect(),
        );
        let instance = |id: &InstanceId, version: i64, zone: u32, lifecycle| Instance {
            id: id.clone(),
            instance_type: Arc::default(),
            zone: zones[zone as usize].clone(),
            protected: false,
            lifecycle,
            healthy: true,
            source: sources.get(version as usize).cloned().flatten(),
            weight: truth.spec.weight_of(version),
        };
        let entry =
            |machine: &Machine| Some(instance(&machine.id, machine.version, machine.zone, machine.lifecycle.clone()?));
        let warm = |(id, version): &(InstanceId, i64)| {
            instance(id, *version, 0, Lifecycle::Other("Warmed:Stopped".to_owned()))
        };
        let name = &truth.spec.name;
        let group = Group {
            name: name.as_str().into(),
            arn: format!("simulated:{name}"),
            short_name: truth.spec.short_name.clone(),
            role: truth.spec.role,
            min: truth.min,
            max: truth.max,
            desired: truth.desired,
            target: Target { base: source(index, truth.version), overrides: BTreeSet::new() },
            zones: (0..truth.spec.zones).map(|zone| zone.to_string()).collect(),
            other_roller_tag: None,
            is_autoscaled: false,
            declared_taints: Default::default(),
            obeys_balancer_health: truth.spec.obeys_balancer_health,
            has_warm_pool: truth.spec.warm > 0,
            instance_types: BTreeSet::new(),
            features: Features::default(),
            balancers: (truth.spec.has_balancer && !truth.spec.has_controller)
                .then(|| Balancer::Classic(name.clone()))
                .into_iter()
                .collect(),
            suspended: truth.suspended.clone(),
            marks: truth.marks.clone(),
            instances: members().filter_map(entry).collect(),
        };
        Snapshot {
            group: Arc::new(group),
            warm: truth.warm.iter().map(warm).collect(),
            power: members().map(|machine| (machine.id.clone(), machine.power)).collect(),
            targets: members().filter_map(|machine| Some((machine.id.clone(), machine.target?))).collect(),
            lacks_image: truth.lacks_image,
            failure: truth.failure.clone(),
        }
    }

    /// `as_of` is asked anew for each page and each service. Every instance is listed `listings` times.
    pub fn read_cloud(&self, scope: &CloudScope, listings: usize, mut as_of: impl FnMut() -> Timestamp) -> CloudView {
        let mut view = CloudView {
            machines: scope.machines.iter().map(|id| (id.clone(), Power::Unlisted)).collect(),
            ..CloudView::default()
        };
        let mut asked = BTreeMap::<usize, Vec<&InstanceId>>::new();
        for id in &scope.machines {
            self.find_machine(id)
                .into_iter()
                .for_each(|machine| asked.entry(self.machines[machine].group).or_default().push(id));
        }
        for (id, machine) in
            scope.machines.iter().filter_map(|id| Some((id, &self.machines[self.find_machine(id).ok()?])))
        {
            view.images.insert(id.clone(), self.image(machine.group, machine.version).into());
        }
        view.launch_settings = scope.launch_settings.iter().map(|it| (it.clone(), self.launch_settings(it))).collect();
        for index in self.feed.snapshots.keys() {
            let mut look = || self.feed.snapshots_since(*index, as_of()).next().expect("a group has a first snapshot");
            let (listed, template, ec2, balancer) = (look(), look(), look(), look());
            let mut group = listed.group.clone();
            if listings > 1 || group.target != template.group.target {
                let instances = (0..listings).flat_map(|_| group.instances.iter().cloned()).collect();
                group = Arc::new(Group { instances, target: template.group.target.clone(), ..Group::clone(&group) });
            }
            let asked = asked.get(index).into_iter().flatten();
            view.machines.extend(asked.filter_map(|id: &&InstanceId| Some(((*id).clone(), *ec2.power.get(id)?))));
            if scope.warm_pools.contains(&group.name) {
                view.warm_pools.insert(group.name.clone(), template.warm.clone());
            }
            if scope.details.contains(&group.name) {
                view.details.insert(group.name.clone(), self.detail(*index, scope));
            }
            if let Some(name) = self.balancer(*index).filter(|name| scope.targets.contains(name)) {
                view.targets.insert(name, self.targets(*index, balancer));
            }
            if scope.launchability.contains(&group.name) {
                let gone = template.lacks_image.then(|| Launchability::Unlaunchable("its image is gone".to_owned()));
                view.launchability.insert(group.name.clone(), gone.unwrap_or(Launchability::Launchable));
            }
            if scope.failures.contains(&group.name) {
                view.failures.insert(group.name.clone(), listed.failure.clone());
            }
            view.fleet.add(group);
        }
        view
    }

    fn image(&self, group: usize, version: i64) -> String {
        format!("ami-{:04}", self.groups[group].copies.get(&version).unwrap_or(&version))
    }

    fn launch_settings(&self, source: &LaunchSource) -> Option<LaunchSettings> {
        let LaunchSource::Template { id, version, .. } = source else { return None };
        Some([(IMAGE.to_owned(), self.image(id.strip_prefix("lt-")?.parse().ok()?, *version))].into())
    }

    fn balancer(&self, group: usize) -> Option<Balancer> {
        let spec = &self.groups[group].spec;
        spec.has_balancer.then(|| Balancer::Classic(spec.name.clone()))
    }

    fn targets(&self, group: usize, page: &Snapshot) -> Targets {
        let zonal =
            self.members(group).filter(|(_, it)| self.groups[group].spec.is_zonal && page.targets.contains_key(&it.id));
        let zones = zonal.map(|(_, machine)| (machine.id.clone(), machine.zone.to_string().into()));
        Targets { is_deleted: false, states: page.targets.clone(), zones: zones.collect() }
    }

    fn detail(&self, group: usize, scope: &CloudScope) -> GroupDetail {
        let (spec, seconds) = (&self.groups[group].spec, Duration::from_secs_f64);
        let is_searching = self.now < self.search_ends && scope.unlisted != Unlisted::None && !spec.role.is_serial();
        let is_known =
            |balancer: &Balancer| !spec.has_controller || (scope.unlisted.includes(balancer) && !is_searching);
        let hook = seconds(1.25 * spec.timings.termination_hook);
        GroupDetail {
            balancers: self.balancer(group).filter(is_known).into_iter().collect(),
            search: is_searching.then(|| "some left to ask".to_owned()),
            delays: Delays {
                deregistration: seconds(2.5 * spec.timings.deregistration),
                health_checks: if spec.has_balancer { HEALTH_CHECKS } else { Duration::ZERO },
            },
            hooks: LifecycleHooks {
                launch: HookTimeouts::default(),
                termination: HookTimeouts { without_heartbeats: hook, with_heartbeats: hook },
                of_kops: spec.has_kops_hook.then(|| (format!("{}-NTHLifecycleHook", spec.short_name), hook)),
            },
        }
    }
}
