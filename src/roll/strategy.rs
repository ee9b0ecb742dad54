//! The settings of a roll: its budgets, timeouts and policies. `config/mod.rs` says how to add one.
//!
//! The journal stores these structs under their fields' names, so a released field keeps its name and type.
//! A record that lacks a field reads as its default.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use super::alerts::{AlertSources, PrometheusUrl};
use super::fleet::Role;
use super::hooks::{Hook, Script};
use super::settings::syntax::{
    Form, choice, choices, command, count, duration, file_or_none, interval, labels, names_or_none, or_none, parsed,
    queries, switch, timeout,
};
use super::settings::{Declared, settings};
use super::time::Duration;

settings! {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
    #[serde(default)]
    pub struct Strategy {
        /// For every group that has none of its own.
        rules: Rules = Rules::default();
        /// The groups that have their own rules, by Auto Scaling group or instance group name.
        groups: BTreeMap<String, Rules> = BTreeMap::new();

        /// Worker groups rolled at once
        parallel_groups: u32 = 1 => one("parallel-groups", count()).always_printed().open_to_http();

        /// Extra workers in all groups together
        max_total_surge: Option<u32> = None => optional("max-total-surge", count()).if_unset("no limit").open_to_http();

        /// Workers taken out ahead of their replacement, in all groups together
        max_total_unavailable: Option<u32> = None
            => optional("max-total-unavailable", count()).if_unset("no limit").open_to_http();

        /// Nodes that may be cordoned at once in the whole cluster. Further surges boot, and wait their turn
        max_draining: Option<u32> = None => optional("max-draining", count()).if_unset("no limit").open_to_http();

        /// How long a canary or a control-plane replacement must stay healthy
        settle: Duration = Duration::from_secs(10) => one("settle", duration()).always_printed().open_to_http();

        /// How long the pods that prove an image must stay healthy on it
        soak: Option<Duration> = None => optional("soak", duration()).if_unset("as --settle").open_to_http();

        /// How long the cluster must go on validating after each instance
        stay_valid: Duration = Duration::ZERO => one("stay-valid", duration()).open_to_http();

        /// How long any wait but a drain may last, that for a replacement included
        validation_timeout: Duration = Duration::from_mins(15)
            => one("validation-timeout", timeout()).always_printed().open_to_http();

        /// A shell command that must pass before each drain and after each replacement
        validation_command: Option<Script> = None => one("validation-command", command());

        /// The Prometheus that --prometheus-query asks. A password in it is never stored
        prometheus_url: Option<PrometheusUrl> = None => one("prometheus-url", or_none(Form::Text { placeholder: "URL" }));

        /// A file with a bearer token for that Prometheus
        prometheus_token_file: Option<PathBuf> = None => one("prometheus-token-file", file_or_none());

        /// A PromQL query that gates the roll: any series that it returns is a firing alert
        prometheus_queries: BTreeSet<String> = BTreeSet::new() => list("prometheus-query", queries()).open_to_http();

        /// A CloudWatch alarm that gates the roll
        alarms: BTreeSet<String> = BTreeSet::new() => list("alarm", names_or_none("NAME")).open_to_http();

        /// Ask neither Prometheus nor CloudWatch. For when one of them is down for good
        ignore_alerts: bool = false => one("ignore-alerts", switch()).open_to_http();

        /// A shell command to run before each role, whose groups are then planned again
        before_role: Option<Script> = None => one("before-role", command());

        /// How long a hook or the validation command may run
        hook_timeout: Duration = Duration::from_mins(5)
            => one("hook-timeout", timeout()).printed_if(|strategy| strategy.scripts().next().is_some()).open_to_http();

        /// What to do when a group's launch template changes in mid-roll
        on_target_change: OnTargetChange = OnTargetChange::Halt
            => one("on-target-change", choice("POLICY")).always_printed().open_to_http();

        /// Leave instances alone whose template version has the same settings as the target
        skip_identical: bool = false => one("skip-identical", switch()).open_to_http();

        /// Hold for `resume` at these points
        pause_after: BTreeSet<PauseAfter> = BTreeSet::new() => list("pause-after", choices("POINT")).open_to_http();

        /// Do not wait for these load balancers, or for `all`, unless a group lists them
        ignored_balancers: BTreeSet<String> = BTreeSet::new()
            => list("ignore-load-balancer", names_or_none("NAME")).open_to_http();

        /// Do not drain, and check nothing in Kubernetes. For when its API is down for good
        cloud_only: bool = false => one("cloudonly", switch()).open_to_http();
    }
}

settings! {
    /// The settings that can differ between groups.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
    #[serde(default)]
    pub struct Rules {
        /// Extra workers in a group, as a number or a percentage
        max_surge: Amount = Amount::Count(1) => one("max-surge", parsed(Form::Amount)).always_printed().open_to_http();

        /// Workers that a group may be short of
        max_unavailable: Option<Amount> = None
            => optional("max-unavailable", parsed(Form::Amount)).if_unset("0, or 1 with no surge").open_to_http();

        /// How to get a replacement first. `grow` keeps the old instance in its load balancers
        surge_by: SurgeBy = SurgeBy::Standby => one("surge-by", choice("METHOD")).always_printed().open_to_http();

        /// How long a node may take to drain
        drain_timeout: Duration = Duration::from_mins(15)
            => one("drain-timeout", timeout()).always_printed().open_to_http();

        /// What to do with a node that does not drain in time
        on_drain_timeout: OnDrainTimeout = OnDrainTimeout::Halt
            => one("on-drain-timeout", choice("POLICY")).always_printed().open_to_http();

        /// Pace evictions for each workload, wait for the new pods, and retreat if they fail
        follow_pods: bool = true => one("follow-pods", switch()).open_to_http();

        /// Start a Deployment's new pod first where an eviction would leave it none, or its budget allows none
        surge_pods: bool = false => one("surge-pods", switch()).open_to_http();

        /// A fixed wait between a drain and the termination
        post_drain_delay: Duration = Duration::ZERO => one("post-drain-delay", duration()).open_to_http();

        /// A fixed wait after each termination, by the group's role.
        intervals: BTreeMap<Role, Duration> = BTreeMap::new()
            => entry("bastion-interval", &[Role::Bastion], interval())
                .help("A fixed wait after each bastion is gone").open_to_http()
            => entry("control-plane-interval", &[Role::ControlPlane], interval()).alias("master-interval")
                .help("A fixed wait after each control-plane member is gone").open_to_http()
            => entry("node-interval", &[Role::Node, Role::ApiServer], interval())
                .help("A fixed wait after each other node is gone").open_to_http();

        /// A label that a new node must carry to count as healthy
        readiness_gates: BTreeMap<String, String> = BTreeMap::new() => list("readiness-gate", labels()).open_to_http();

        /// The user's commands, by the point of an update at which they run.
        hooks: BTreeMap<Hook, Script> = BTreeMap::new()
            => entry("before-drain", &[Hook::BeforeDrain], command())
                .help("A shell command to run before a node is cordoned")
            => entry("after-drain", &[Hook::AfterDrain], command())
                .help("A shell command to run once a node is drained")
            => entry("before-terminate", &[Hook::BeforeTerminate], command())
                .help("A shell command to run after the post-drain delay")
            => entry("after-terminate", &[Hook::AfterTerminate], command())
                .help("A shell command to run once an instance is gone");
    }
}

impl Strategy {
    pub fn rules_of(&self, name: &str, short_name: &str) -> &Rules {
        self.groups.get(name).or_else(|| self.groups.get(short_name)).unwrap_or(&self.rules)
    }

    pub fn soak(&self) -> Duration {
        self.soak.unwrap_or(self.settle)
    }

    pub fn watches_alerts(&self) -> bool {
        !self.ignore_alerts && (!self.prometheus_queries.is_empty() || !self.alarms.is_empty())
    }

    pub fn alert_sources(&self) -> Option<AlertSources> {
        self.watches_alerts().then(|| AlertSources {
            prometheus: self.prometheus_url.clone(),
            token_file: self.prometheus_token_file.clone(),
            queries: self.prometheus_queries.clone(),
            alarms: self.alarms.clone(),
        })
    }

    /// Whether the user has asked for a wait, a hook or a validation between a termination and the
    /// next update. An update then keeps its slot until that is over.
    pub fn keeps_slots(&self, rules: &Rules, role: Role) -> bool {
        self.validation_command.is_some()
            || !self.stay_valid.is_zero()
            || rules.hooks.contains_key(&Hook::AfterTerminate)
            || !rules.interval(role).is_zero()
    }

    pub fn scripts(&self) -> impl Iterator<Item = &Script> {
        let hooks = self.groups.values().chain([&self.rules]).flat_map(|rules| rules.hooks.values());
        hooks.chain(&self.validation_command).chain(&self.before_role)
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

/// As the flags that would give it.
impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&[self.rules.as_flags(), self.as_flags()].concat().join(" "))?;
        self.groups.iter().try_for_each(|(name, rules)| write!(f, "; for {name}: {}", rules.as_flags().join(" ")))
    }
}

/// How many of a group's instances may be extra, and how many unavailable.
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Display, EnumString, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "kebab-case")]
pub enum OnDrainTimeout {
    Halt,
    Skip,
    Force,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Display, EnumString, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "kebab-case")]
pub enum OnTargetChange {
    Halt,
    Follow,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "kebab-case")]
pub enum PauseAfter {
    Instance,
    Canary,
    Group,
    Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Display, EnumString, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "kebab-case")]
pub enum SurgeBy {
    Standby,
    /// Raises desired capacity, so that the old instance stays in its load balancers.
    Grow,
}
