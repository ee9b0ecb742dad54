//! What a plan costs under some settings, in time and in extra instances.

use super::document::GroupSummary;
use crate::roll::fleet::Role;
use crate::roll::forecast::{Work, forecast};
use crate::roll::strategy::{Budget, Rules, Strategy, SurgeBy};

#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub seconds: i64,
    pub peak_surge: u64,
    /// To two decimals.
    pub extra_instance_hours: f64,
}

impl Cost {
    pub fn of(groups: &[GroupSummary], strategy: &Strategy) -> Self {
        let work = groups.iter().filter(|group| group.stale > 0).map(|group| Work {
            role: group.role,
            rules: group.rules(strategy),
            budget: group.budget_under(strategy),
            pace: group.pace,
            balancers: group.balancers.iter().collect(),
            waiting: group.stale as usize,
            in_flight: Vec::new(),
            needs_canary: group.stale == group.instances,
            is_image_proved: false,
        });
        let forecast = forecast(&work.collect::<Vec<_>>(), strategy);
        Self {
            seconds: forecast.duration.as_secs(),
            peak_surge: peak_surge(groups, strategy),
            extra_instance_hours: (forecast.extra_instance_hours * 100.0).round() / 100.0,
        }
    }
}

impl GroupSummary {
    fn rules<'a>(&self, strategy: &'a Strategy) -> &'a Rules {
        strategy.rules_of(&self.name, &self.instance_group)
    }

    fn budget_under(&self, strategy: &Strategy) -> Budget {
        self.rules(strategy).budget(self.role, self.instances)
    }
}

fn peak_surge(groups: &[GroupSummary], strategy: &Strategy) -> u64 {
    let of_group = |group: &GroupSummary| {
        // Behind a load balancer, Standby allows as many to boot as to drain.
        let is_held_back = group.rules(strategy).surge_by == SurgeBy::Standby && !group.balancers.is_empty();
        let most = strategy.max_draining.filter(|_| is_held_back).map_or(u32::MAX, |most| most.saturating_mul(2));
        group.budget_under(strategy).surge.min(most)
    };
    peak(groups, strategy, of_group).min(strategy.max_total_surge.map_or(u64::MAX, u64::from))
}

/// The most nodes that the settings let drain at once.
pub(super) fn peak_draining(groups: &[GroupSummary], strategy: &Strategy) -> u32 {
    let capped = |peak: u64, cap: Option<u32>| peak.min(cap.map_or(u64::MAX, u64::from));
    let surging = capped(peak(groups, strategy, |it| it.budget_under(strategy).surge), strategy.max_total_surge);
    let going_first =
        capped(peak(groups, strategy, |it| it.budget_under(strategy).unavailable), strategy.max_total_unavailable);
    let in_flight = peak(groups, strategy, |it| it.budget_under(strategy).slots()).min(surging + going_first);
    u32::try_from(capped(in_flight, strategy.max_draining)).unwrap_or(u32::MAX)
}

/// The largest sum of `slots` over worker groups that can be rolled side by side.
fn peak(groups: &[GroupSummary], strategy: &Strategy, slots: impl Fn(&GroupSummary) -> u32) -> u64 {
    let of_role = |role: Role| -> u64 {
        let of_role = groups.iter().filter(|group| group.role == role);
        let mut used: Vec<u64> = of_role.map(|group| slots(group).min(group.stale).into()).collect();
        used.sort_unstable();
        used.iter().rev().take(strategy.parallel_groups as usize).sum()
    };
    of_role(Role::ApiServer).max(of_role(Role::Node))
}
