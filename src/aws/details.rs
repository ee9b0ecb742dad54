//! Puts together what a roll needs to know of a group's surroundings: its load balancers and its lifecycle hooks.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};

use super::balancer_settings::BalancerSettings;
use super::clients::{CALLS_AT_ONCE, Clients};
use super::unlisted_balancers::UnlistedBalancers;
use super::{lifecycle_hooks, machines};
use crate::roll::balancing::{Targets, Unlisted};
use crate::roll::fleet::{Balancer, Fleet, Group};
use crate::roll::ids::{GroupName, InstanceId};
use crate::roll::read::ReadError;
use crate::roll::world::{CloudScope, GroupDetail, LifecycleHooks};

const HOOKS_KEPT: Duration = Duration::from_mins(15);

#[derive(Default)]
pub struct Details {
    unlisted: UnlistedBalancers,
    settings: Arc<BalancerSettings>,
    hooks: RefCell<BTreeMap<GroupName, (Instant, LifecycleHooks)>>,
}

impl Details {
    pub async fn read(
        &self,
        clients: &Arc<Clients>,
        fleet: &Fleet,
        scope: &CloudScope,
    ) -> Result<BTreeMap<GroupName, GroupDetail>, ReadError> {
        let read = async |group: &Group| {
            let mut detail = GroupDetail { hooks: self.hooks(clients, &group.name).await?, ..GroupDetail::default() };
            if !group.role.is_serial() && scope.unlisted != Unlisted::None {
                detail.search = self.unlisted.keep_searching(clients, &self.settings, fleet, &scope.unlisted)?;
                detail.balancers = self.unlisted.found_for(&group.name);
            }
            detail.balancers.extend(group.balancers.iter().cloned());
            for balancer in &detail.balancers {
                let (own, longest) = (self.settings.of(clients, balancer).await?.delays, &mut detail.delays);
                longest.deregistration = longest.deregistration.max(own.deregistration);
                longest.health_checks = longest.health_checks.max(own.health_checks);
            }
            Ok((group.name.clone(), detail))
        };
        let groups = scope.details.iter().filter_map(|name| fleet.group(name));
        stream::iter(groups).map(&read).buffered(CALLS_AT_ONCE).try_collect().await
    }

    pub async fn hooks(&self, clients: &Clients, group: &GroupName) -> Result<LifecycleHooks, ReadError> {
        if let Some((_, hooks)) = self.hooks.borrow().get(group).filter(|(read, _)| read.elapsed() < HOOKS_KEPT) {
            return Ok(hooks.clone());
        }
        let hooks = lifecycle_hooks::read(clients, group).await?;
        self.hooks.borrow_mut().insert(group.clone(), (Instant::now(), hooks.clone()));
        Ok(hooks)
    }

    /// Adds each target's zone where cross-zone balancing is off. A load balancer does not tell it.
    pub async fn add_zones(
        &self,
        clients: &Clients,
        fleet: &Fleet,
        reads: &mut BTreeMap<Balancer, Targets>,
    ) -> Result<(), ReadError> {
        let mut zonal = Vec::new();
        for (balancer, targets) in reads {
            if self.settings.of(clients, balancer).await?.is_zonal {
                zonal.push(targets);
            }
        }
        let ids: BTreeSet<&InstanceId> = zonal.iter().flat_map(|targets| targets.states.keys()).collect();
        let members = fleet.groups().flat_map(|group| group.instances.iter()).filter(|it| ids.contains(&it.id));
        let mut zones: BTreeMap<_, _> = members.map(|member| (member.id.clone(), member.zone.clone())).collect();
        let outsiders = ids.into_iter().filter(|id| !zones.contains_key(id)).cloned().collect();
        zones.extend(machines::zones(clients, &outsiders).await?);
        for targets in zonal {
            targets.zones = targets.states.keys().filter_map(|id| Some((id.clone(), zones.get(id)?.clone()))).collect();
        }
        Ok(())
    }
}
