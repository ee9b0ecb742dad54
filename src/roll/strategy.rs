//! How a roll goes about its work: budgets, timeouts and policies.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fleet::Role;
use super::time::{Duration, spell};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Strategy {
    pub max_surge: Amount,
    /// Absent means 1 where there is no surge, and else 0.
    pub max_unavailable: Option<Amount>,
    pub parallel_groups: u32,
    pub settle: Duration,
    pub drain_timeout: Duration,
    pub validation_timeout: Duration,
    pub on_drain_timeout: OnDrainTimeout,
    pub on_target_change: OnTargetChange,
    pub pause_after: BTreeSet<PauseAfter>,
    pub cloud_only: bool,
}

impl Default for Strategy {
    fn default() -> Self {
        Self {
            max_surge: Amount::Count(1),
            max_unavailable: None,
            parallel_groups: 1,
            settle: Duration::from_secs(10),
            drain_timeout: Duration::from_mins(15),
            validation_timeout: Duration::from_mins(15),
            on_drain_timeout: OnDrainTimeout::Halt,
            on_target_change: OnTargetChange::Halt,
            pause_after: BTreeSet::new(),
            cloud_only: false,
        }
    }
}

impl Strategy {
    pub fn allows_progress(&self) -> bool {
        !(self.max_surge.is_zero() && self.max_unavailable.is_some_and(Amount::is_zero))
    }

    /// Rounds as kOps does. `size` is the number of instances found when the roll was planned.
    pub fn budget(&self, role: Role, size: u32) -> Budget {
        if role.is_serial() {
            return Budget { surge: 0, unavailable: 1 };
        }
        let share = |percent: u32| u64::from(percent) * u64::from(size);
        let at_least_one = |amount: u64| u32::try_from(amount.max(1)).unwrap_or(u32::MAX);
        let surge = match self.max_surge {
            Amount::Count(count) => count,
            Amount::Percent(0) => 0,
            Amount::Percent(percent) => at_least_one(share(percent).div_ceil(100)),
        };
        let unavailable = match self.max_unavailable {
            None => u32::from(surge == 0),
            Some(Amount::Count(count)) => count,
            Some(Amount::Percent(0)) => 0,
            Some(Amount::Percent(percent)) => at_least_one(share(percent) / 100),
        };
        Budget { surge, unavailable }
    }
}

/// As the flags that would give it.
impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |choice: &dyn fmt::Debug| format!("{choice:?}").to_lowercase();
        write!(f, "--max-surge {}", self.max_surge)?;
        self.max_unavailable.iter().try_for_each(|amount| write!(f, " --max-unavailable {amount}"))?;
        write!(f, " --parallel-groups {} --settle {}", self.parallel_groups, spell(self.settle))?;
        write!(
            f,
            " --drain-timeout {} --validation-timeout {}",
            spell(self.drain_timeout),
            spell(self.validation_timeout)
        )?;
        write!(
            f,
            " --on-drain-timeout {} --on-target-change {}",
            word(&self.on_drain_timeout),
            word(&self.on_target_change)
        )?;
        self.pause_after.iter().try_for_each(|point| write!(f, " --pause-after {}", word(point)))?;
        if self.cloud_only { f.write_str(" --cloudonly") } else { Ok(()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Budget {
    pub surge: u32,
    pub unavailable: u32,
}

impl Budget {
    /// How many updates can be in flight at once.
    pub fn window(self) -> u32 {
        self.surge.saturating_add(self.unavailable).max(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

impl Amount {
    fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0))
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
    Canary,
    Group,
    Role,
}
