//! The flags that say what to roll, how, and where, and the settings that they become.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::roll::describe::list;
use crate::roll::event::Access;
use crate::roll::fleet::Role;
use crate::roll::preflight::Check;
use crate::roll::selection::Selection;
use crate::roll::strategy::{Amount, OnDrainTimeout, OnTargetChange, PauseAfter, Strategy};
use crate::roll::time::Duration;

#[derive(Debug, thiserror::Error)]
#[error("--max-surge and --max-unavailable are both zero, so no worker could ever be replaced; raise one of them")]
pub struct ZeroBudget;

#[derive(Args, Debug)]
#[command(next_help_heading = "Selection")]
pub struct SelectionFlags {
    /// Roll only these kOps instance groups or eksctl node groups
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    instance_group: Vec<String>,
    /// Roll only these roles: bastion, control-plane, apiserver, node
    #[arg(long, value_name = "ROLE", value_delimiter = ',', value_parser = role)]
    instance_group_roles: Vec<Role>,
    /// Roll only these Auto Scaling groups
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    asg: Vec<String>,
    /// Replace only these instances
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    instance: Vec<String>,
    /// Replace the selected instances even if they are up to date
    #[arg(long)]
    force: bool,
    /// Also replace instances older than this, such as 720h
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    max_age: Option<Duration>,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Strategy")]
pub struct StrategyFlags {
    /// Extra workers in a group, as a number or a percentage [default: 1]
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    max_surge: Option<Amount>,
    /// Workers that a group may be short of [default: 0, or 1 with no surge]
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    max_unavailable: Option<Amount>,
    /// Worker groups rolled at once [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    parallel_groups: Option<u32>,
    /// How long a canary or a control-plane replacement must stay healthy [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    settle: Option<Duration>,
    /// How long a node may take to drain [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    drain_timeout: Option<Duration>,
    /// How long any other wait may last, that for a replacement included [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    validation_timeout: Option<Duration>,
    /// What to do with a node that does not drain in time [default: halt]
    #[arg(long, value_name = "POLICY", ignore_case = true, value_parser = one_of(&[("halt", OnDrainTimeout::Halt), ("skip", OnDrainTimeout::Skip), ("force", OnDrainTimeout::Force)]))]
    on_drain_timeout: Option<OnDrainTimeout>,
    /// What to do when a group's launch template changes in mid-roll [default: halt]
    #[arg(long, value_name = "POLICY", ignore_case = true, value_parser = one_of(&[("halt", OnTargetChange::Halt), ("follow", OnTargetChange::Follow)]))]
    on_target_change: Option<OnTargetChange>,
    /// Hold for `resume` at these points
    #[arg(long, value_name = "POINT", value_delimiter = ',', ignore_case = true, value_parser = one_of(&[("canary", Some(PauseAfter::Canary)), ("group", Some(PauseAfter::Group)), ("role", Some(PauseAfter::Role)), ("none", None)]))]
    pause_after: Option<Vec<Option<PauseAfter>>>,
    /// Do not drain, and check nothing in Kubernetes. For when its API is down for good
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    cloudonly: Option<bool>,
}

#[derive(Args, Debug)]
pub struct PreflightFlags {
    /// Roll in spite of these checks' blockers, or of `all`
    #[arg(long, value_name = "CHECK", value_delimiter = ',', value_parser = checks)]
    ignore_preflight: Vec<BTreeSet<Check>>,
}

impl PreflightFlags {
    pub fn ignored(&self) -> BTreeSet<Check> {
        self.ignore_preflight.iter().flatten().copied().collect()
    }
}

#[derive(Args, Debug, Default)]
#[command(next_help_heading = "Access")]
pub struct AccessFlags {
    /// AWS region [default: from the standard AWS chain]
    #[arg(long)]
    pub region: Option<String>,
    /// AWS profile
    #[arg(long)]
    pub profile: Option<String>,
    /// Kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Kubeconfig context
    #[arg(long)]
    pub context: Option<String>,
}

impl SelectionFlags {
    pub fn selection(&self) -> Selection {
        // An empty name, as from an unset shell variable, is kept: it must match nothing, not everything.
        fn names<T: for<'a> From<&'a str> + Ord>(given: &[String]) -> BTreeSet<T> {
            given.iter().map(|name| name.trim().into()).collect()
        }
        Selection {
            instance_groups: names(&self.instance_group),
            asgs: names(&self.asg),
            roles: self.instance_group_roles.iter().copied().collect(),
            instances: names(&self.instance),
            force: self.force,
            max_age: self.max_age,
        }
    }
}

impl StrategyFlags {
    /// `base`, with whatever these flags say instead.
    pub fn over(&self, base: &Strategy) -> Result<Strategy, ZeroBudget> {
        let strategy = Strategy {
            max_surge: self.max_surge.unwrap_or(base.max_surge),
            max_unavailable: self.max_unavailable.or(base.max_unavailable),
            parallel_groups: self.parallel_groups.unwrap_or(base.parallel_groups),
            settle: self.settle.unwrap_or(base.settle),
            drain_timeout: self.drain_timeout.unwrap_or(base.drain_timeout),
            validation_timeout: self.validation_timeout.unwrap_or(base.validation_timeout),
            on_drain_timeout: self.on_drain_timeout.unwrap_or(base.on_drain_timeout),
            on_target_change: self.on_target_change.unwrap_or(base.on_target_change),
            pause_after: self
                .pause_after
                .as_ref()
                .map_or_else(|| base.pause_after.clone(), |points| points.iter().flatten().copied().collect()),
            cloud_only: self.cloudonly.unwrap_or(base.cloud_only),
        };
        if strategy.allows_progress() { Ok(strategy) } else { Err(ZeroBudget) }
    }
}

impl AccessFlags {
    /// What the journal keeps of these flags, with the region and context that they led to.
    pub fn remembered(&self, region: Option<String>, context: Option<String>) -> Access {
        let absolute = |path: &PathBuf| std::path::absolute(path).ok()?.to_str().map(str::to_owned);
        Access {
            region,
            profile: self.profile.clone(),
            kubeconfig: self.kubeconfig.as_ref().and_then(absolute),
            context,
        }
    }
}

fn one_of<T: Copy + Send + Sync + 'static>(choices: &'static [(&'static str, T)]) -> impl TypedValueParser<Value = T> {
    let value_of = |given: String| {
        choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&given))
            .map(|(_, value)| *value)
            .ok_or("not a choice")
    };
    PossibleValuesParser::new(choices.iter().map(|(name, _)| *name)).try_map(value_of)
}

fn checks(text: &str) -> Result<BTreeSet<Check>, String> {
    let name = text.trim().to_lowercase();
    let named: BTreeSet<Check> =
        Check::BLOCKING.into_iter().filter(|check| name == "all" || name == check.to_string()).collect();
    if named.is_empty() { Err(format!("give all, or any of: {}", list(Check::BLOCKING))) } else { Ok(named) }
}

fn role(text: &str) -> Result<Role, &'static str> {
    Role::parse(text).ok_or("the roles are bastion, control-plane (or master), apiserver and node")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = if text == "0" { Some(Duration::ZERO) } else { text.parse().ok() };
    let ten_years = Duration::from_hours(87_600);
    parsed
        .filter(|span| (Duration::ZERO..=ten_years).contains(span))
        .ok_or("give a duration such as 500ms, 90s, 1m30s or 48h, of ten years at most")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    duration(text).and_then(|span| if span.is_zero() { Err("it must be more than zero") } else { Ok(span) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        for (text, millis) in
            [("90s", 90_000), ("1m30s", 90_000), ("1.5h", 5_400_000), ("250ms", 250), ("0", 0), ("1h0m0s", 3_600_000)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "90", "-5s", "soon", "1d", "9999999999h"] {
            assert!(duration(text).is_err(), "{text}");
        }
        assert!(timeout("0s").is_err());
    }
}
