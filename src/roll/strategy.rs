//! How a roll goes about its work: budgets, timeouts and policies.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fleet::Role;
use super::hooks::{Hook, Script};
use super::time::{Duration, format_duration};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Strategy {
    /// For every group that has none of its own.
    pub rules: Rules,
    /// By a group's name or its short name.
    pub groups: BTreeMap<String, Rules>,
    pub parallel_groups: u32,
    /// Extra and unavailable workers in all groups together.
    pub max_total_surge: Option<u32>,
    pub max_total_unavailable: Option<u32>,
    pub settle: Duration,
    /// How long the cluster must go on validating after each update.
    pub stay_valid: Duration,
    pub validation_timeout: Duration,
    pub validation_command: Option<Script>,
    pub hook_timeout: Duration,
    pub on_target_change: OnTargetChange,
    pub pause_after: BTreeSet<PauseAfter>,
    /// Load balancers that no group lists and that are not waited for: by name, or `all`.
    pub ignored_balancers: BTreeSet<String>,
    pub cloud_only: bool,
}

/// The settings that can differ between groups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rules {
    pub max_surge: Amount,
    /// Absent means 1 where there is no surge, and else 0.
    pub max_unavailable: Option<Amount>,
    pub surge_by: SurgeBy,
    pub drain_timeout: Duration,
    pub on_drain_timeout: OnDrainTimeout,
    pub post_drain_delay: Duration,
    /// A fixed wait after each termination, by the group's role.
    pub intervals: BTreeMap<Role, Duration>,
    /// Labels that a new node must carry.
    pub readiness_gates: BTreeMap<String, String>,
    pub hooks: BTreeMap<Hook, Script>,
}

impl Default for Strategy {
    fn default() -> Self {
        Self {
            rules: Rules::default(),
            groups: BTreeMap::new(),
            parallel_groups: 1,
            max_total_surge: None,
            max_total_unavailable: None,
            settle: Duration::from_secs(10),
            stay_valid: Duration::ZERO,
            validation_timeout: Duration::from_mins(15),
            validation_command: None,
            hook_timeout: Duration::from_mins(5),
            on_target_change: OnTargetChange::Halt,
            pause_after: BTreeSet::new(),
            ignored_balancers: BTreeSet::new(),
            cloud_only: false,
        }
    }
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            max_surge: Amount::Count(1),
            max_unavailable: None,
            surge_by: SurgeBy::Standby,
            drain_timeout: Duration::from_mins(15),
            on_drain_timeout: OnDrainTimeout::Halt,
            post_drain_delay: Duration::ZERO,
            intervals: BTreeMap::new(),
            readiness_gates: BTreeMap::new(),
            hooks: BTreeMap::new(),
        }
    }
}

impl Strategy {
    pub fn rules_of(&self, name: &str, short_name: &str) -> &Rules {
        self.groups.get(name).or_else(|| self.groups.get(short_name)).unwrap_or(&self.rules)
    }

    /// The user has put something between a termination and the next update.
    pub fn keeps_slots(&self, rules: &Rules, role: Role) -> bool {
        self.validation_command.is_some()
            || !self.stay_valid.is_zero()
            || rules.hooks.contains_key(&Hook::AfterTerminate)
            || !rules.interval(role).is_zero()
    }

    pub fn scripts(&self) -> impl Iterator<Item = &Script> {
        let hooks = self.groups.values().chain([&self.rules]).flat_map(|rules| rules.hooks.values());
        hooks.chain(&self.validation_command)
    }
}

impl Rules {
    pub fn allows_progress(&self) -> bool {
        !(self.max_surge.is_zero() && self.max_unavailable.is_some_and(Amount::is_zero))
    }

    pub fn interval(&self, role: Role) -> Duration {
        self.intervals.get(&role).copied().unwrap_or_default()
    }

    /// Rounds as kOps does. `size` is the number of instances found when the roll was planned.
    pub fn budget(&self, role: Role, size: u32) -> Budget {
        if role.is_serial() {
            return Budget { surge: 0, unavailable: 1 };
        }
        let share = |percent: u32| u64::from(percent) * u64::from(size);
        let at_least_one = |amount: u64| u32::try_from(amount.max(1)).unwrap_or(u32::MAX);
        let count = |amount: Amount, rounds_up: bool| match amount {
            _ if amount.is_zero() => 0,
            Amount::Count(count) => count,
            Amount::Percent(percent) if !rounds_up => at_least_one(share(percent) / 100),
            Amount::Percent(percent) | Amount::PercentRoundedUp(percent) => at_least_one(share(percent).div_ceil(100)),
        };
        let surge = count(self.max_surge, true);
        Budget { surge, unavailable: self.max_unavailable.map_or(u32::from(surge == 0), |amount| count(amount, false)) }
    }
}

fn word(choice: impl fmt::Debug) -> String {
    format!("{choice:?}").to_lowercase()
}

/// As the flags that would give it.
impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} --parallel-groups {}", self.rules, self.parallel_groups)?;
        self.max_total_surge.iter().try_for_each(|cap| write!(f, " --max-total-surge {cap}"))?;
        self.max_total_unavailable.iter().try_for_each(|cap| write!(f, " --max-total-unavailable {cap}"))?;
        write!(
            f,
            " --settle {} --validation-timeout {}",
            format_duration(self.settle),
            format_duration(self.validation_timeout)
        )?;
        if !self.stay_valid.is_zero() {
            write!(f, " --stay-valid {}", format_duration(self.stay_valid))?;
        }
        self.validation_command.iter().try_for_each(|script| write!(f, " --validation-command {script}"))?;
        if self.scripts().next().is_some() {
            write!(f, " --hook-timeout {}", format_duration(self.hook_timeout))?;
        }
        write!(f, " --on-target-change {}", word(self.on_target_change))?;
        self.pause_after.iter().try_for_each(|point| write!(f, " --pause-after {}", word(point)))?;
        self.ignored_balancers.iter().try_for_each(|name| write!(f, " --ignore-load-balancer {name}"))?;
        if self.cloud_only {
            f.write_str(" --cloudonly")?;
        }
        self.groups.iter().try_for_each(|(name, rules)| write!(f, "; for {name}: {rules}"))
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--max-surge {}", self.max_surge)?;
        self.max_unavailable.iter().try_for_each(|amount| write!(f, " --max-unavailable {amount}"))?;
        write!(f, " --surge-by {} --drain-timeout {}", word(self.surge_by), format_duration(self.drain_timeout))?;
        write!(f, " --on-drain-timeout {}", word(self.on_drain_timeout))?;
        if !self.post_drain_delay.is_zero() {
            write!(f, " --post-drain-delay {}", format_duration(self.post_drain_delay))?;
        }
        self.intervals
            .iter()
            .try_for_each(|(role, span)| write!(f, " --{role}-interval {}", format_duration(*span)))?;
        self.readiness_gates.iter().try_for_each(|(key, value)| write!(f, " --readiness-gate {key}={value}"))?;
        self.hooks.iter().try_for_each(|(hook, script)| write!(f, " --{hook} {script}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Budget {
    pub surge: u32,
    pub unavailable: u32,
}

impl Budget {
    /// How many updates can be in flight at once.
    pub fn slots(self) -> u32 {
        self.surge.saturating_add(self.unavailable).max(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    Count(u32),
    Percent(u32),
    /// As upgrade-manager reads a percentage, also for unavailability.
    PercentRoundedUp(u32),
}

impl Amount {
    fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0) | Self::PercentRoundedUp(0))
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = match text.trim().strip_suffix('%') {
            Some(number) => number.trim().parse().map(Self::Percent),
            None => text.trim().parse().map(Self::Count),
        };
        parsed.map_err(|_| "give a whole number, such as 2, or a percentage, such as 25%".to_owned())
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::PercentRoundedUp(percent) => write!(f, "{percent}% (rounded up)"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnDrainTimeout {
    Halt,
    Skip,
    Force,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnTargetChange {
    Halt,
    Follow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PauseAfter {
    Instance,
    Canary,
    Group,
    Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SurgeBy {
    Standby,
    /// Raises desired capacity, so that the old instance stays in its load balancers.
    Grow,
}
