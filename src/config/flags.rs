//! Every setting, as its flag. A settings file has the same ones, in camelCase.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Args, Parser};

use super::values::{checks, duration, label, one_of, role, server, timeout};
use crate::roll::fleet::Role;
use crate::roll::preflight::Check;
use crate::roll::strategy::{Amount, OnDrainTimeout, OnTargetChange, PauseAfter, SurgeBy};
use crate::roll::time::Duration;

#[derive(Parser, Clone, Default)]
#[command(about = None, long_about = None)]
pub struct Flags {
    /// Roll in spite of these checks' blockers, or of `all`
    #[arg(long, value_name = "CHECK", value_delimiter = ',', value_parser = checks)]
    pub ignore_preflight: Vec<BTreeSet<Check>>,
    #[command(flatten)]
    pub selection: SelectionFlags,
    #[command(flatten)]
    pub strategy: StrategyFlags,
    #[command(flatten)]
    pub access: AccessFlags,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Selection")]
pub struct SelectionFlags {
    /// Roll only these kOps instance groups or eksctl node groups
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub instance_group: Vec<String>,
    /// Roll only these roles: bastion, control-plane, apiserver, node
    #[arg(long, value_name = "ROLE", value_delimiter = ',', value_parser = role)]
    pub instance_group_roles: Vec<Role>,
    /// Roll only these Auto Scaling groups
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub asg: Vec<String>,
    /// Replace only these instances
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub instance: Vec<String>,
    /// Replace the selected instances even if they are up to date
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub force: Option<bool>,
    /// Also replace instances older than this, such as 720h
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    pub max_age: Option<Duration>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Strategy")]
pub struct StrategyFlags {
    /// Worker groups rolled at once [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub parallel_groups: Option<u32>,
    /// Extra workers in all groups together [default: no limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_total_surge: Option<u32>,
    /// Workers taken out ahead of their replacement, in all groups together [default: no limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_total_unavailable: Option<u32>,
    /// How long a canary or a control-plane replacement must stay healthy [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub settle: Option<Duration>,
    /// How long the cluster must go on validating after each instance [default: 0]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub stay_valid: Option<Duration>,
    /// How long any wait but a drain may last, that for a replacement included [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    pub validation_timeout: Option<Duration>,
    /// A shell command that must pass before each drain and after each replacement
    #[arg(long, value_name = "COMMAND")]
    pub validation_command: Option<String>,
    /// How long a hook or the validation command may run [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    pub hook_timeout: Option<Duration>,
    /// What to do when a group's launch template changes in mid-roll [default: halt]
    #[arg(long, value_name = "POLICY", ignore_case = true, value_parser = one_of(&[("halt", OnTargetChange::Halt), ("follow", OnTargetChange::Follow)]))]
    pub on_target_change: Option<OnTargetChange>,
    /// Hold for `resume` at these points
    #[arg(long, value_name = "POINT", value_delimiter = ',', ignore_case = true, value_parser = one_of(&[("instance", Some(PauseAfter::Instance)), ("canary", Some(PauseAfter::Canary)), ("group", Some(PauseAfter::Group)), ("role", Some(PauseAfter::Role)), ("none", None)]))]
    pub pause_after: Option<Vec<Option<PauseAfter>>>,
    /// Do not wait for these load balancers, or for `all`, unless a group lists them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub ignore_load_balancer: Option<Vec<String>>,
    /// Do not drain, and check nothing in Kubernetes. For when its API is down for good
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub cloudonly: Option<bool>,
    #[command(flatten)]
    pub rules: RuleFlags,
}

#[derive(Parser, Clone, Default)]
#[command(next_help_heading = "Strategy of each group", about = None, long_about = None)]
pub struct RuleFlags {
    /// Extra workers in a group, as a number or a percentage [default: 1]
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    pub max_surge: Option<Amount>,
    /// Workers that a group may be short of [default: 0, or 1 with no surge]
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    pub max_unavailable: Option<Amount>,
    /// How to get a replacement first. `grow` keeps the old instance in its load balancers [default: standby]
    #[arg(long, value_name = "METHOD", ignore_case = true, value_parser = one_of(&[("standby", SurgeBy::Standby), ("grow", SurgeBy::Grow)]))]
    pub surge_by: Option<SurgeBy>,
    /// How long a node may take to drain [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    pub drain_timeout: Option<Duration>,
    /// What to do with a node that does not drain in time [default: halt]
    #[arg(long, value_name = "POLICY", ignore_case = true, value_parser = one_of(&[("halt", OnDrainTimeout::Halt), ("skip", OnDrainTimeout::Skip), ("force", OnDrainTimeout::Force)]))]
    pub on_drain_timeout: Option<OnDrainTimeout>,
    /// A fixed wait between a drain and the termination [default: 0]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub post_drain_delay: Option<Duration>,
    /// A fixed wait after each bastion is gone [default: 0]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub bastion_interval: Option<Duration>,
    /// A fixed wait after each control-plane member is gone [default: 0]
    #[arg(long, alias = "master-interval", value_name = "DURATION", value_parser = duration)]
    pub control_plane_interval: Option<Duration>,
    /// A fixed wait after each other node is gone [default: 0]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub node_interval: Option<Duration>,
    /// A label that a new node must carry to count as healthy
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    pub readiness_gate: Option<Vec<Option<(String, String)>>>,
    /// A shell command to run before a node is cordoned
    #[arg(long, value_name = "COMMAND")]
    pub before_drain: Option<String>,
    /// A shell command to run once a node is drained
    #[arg(long, value_name = "COMMAND")]
    pub after_drain: Option<String>,
    /// A shell command to run after the post-drain delay
    #[arg(long, value_name = "COMMAND")]
    pub before_terminate: Option<String>,
    /// A shell command to run once an instance is gone
    #[arg(long, value_name = "COMMAND")]
    pub after_terminate: Option<String>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Access")]
pub struct AccessFlags {
    /// AWS region [default: from the standard AWS chain]
    #[arg(long)]
    pub region: Option<String>,
    /// AWS profile
    #[arg(long)]
    pub profile: Option<String>,
    /// An IAM role to assume
    #[arg(long, value_name = "ARN")]
    pub role_arn: Option<String>,
    /// Kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Kubeconfig context
    #[arg(long)]
    pub context: Option<String>,
    /// Reach the Kubernetes API here, with the context's credentials
    #[arg(long, value_name = "URL", value_parser = server)]
    pub api_server: Option<String>,
}
