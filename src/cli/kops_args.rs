//! The arguments of `kops rolling-update cluster`, and their translation into noderoll's flags. What noderoll
//! cannot honour is refused, never ignored.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, Subcommand};

use super::file_flags::FileFlags;
use super::run_flags::RunFlags;
use crate::app::failure::Failure;
use crate::config::{Flags, cluster_name, read_file, state_store_in};
use crate::roll::ids::ClusterName;
use crate::roll::strategy::OnDrainTimeout;
use crate::roll::time::Duration;

/// kOps waits this long between the validations that it counts.
const BETWEEN_VALIDATIONS: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub enum RollingUpdate {
    /// Roll a kOps cluster. Every flag of `roll` works too
    #[command(
        mut_arg("instance-group", |flag| flag.aliases(["ig", "instance-groups"])),
        mut_arg("instance-group-roles", |flag| flag.aliases(["role", "roles", "instance-group-role"]))
    )]
    Cluster(KopsArgs),
}

#[derive(Args)]
pub struct KopsArgs {
    /// [default: --name, or $KOPS_CLUSTER_NAME]
    #[arg(value_parser = cluster_name)]
    cluster: Option<ClusterName>,
    /// The cluster's name
    #[arg(long, value_parser = cluster_name)]
    name: Option<ClusterName>,
    /// Do it. Without this, only the table is shown
    #[arg(short, long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub yes: Option<bool>,
    /// Ask after each instance whether to go on
    #[arg(short, long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub interactive: Option<bool>,
    /// How many times, 10s apart, the cluster must validate after each instance [default: 1]
    #[arg(long, value_name = "N", conflicts_with = "stay-valid")]
    validate_count: Option<u16>,
    /// With false, a node that does not drain in time is terminated with its pods
    #[arg(long, conflicts_with = "on-drain-timeout", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    fail_on_drain_error: Option<bool>,
    /// Only true: noderoll never goes on while the cluster does not validate
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    fail_on_validate_error: Option<bool>,
    /// Only true: the server in the kubeconfig is used unless --api-server is given
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    use_kubeconfig: Option<bool>,
    /// Refused: noderoll mints no credential
    #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true, default_missing_value = "18h")]
    admin: Option<String>,
    /// From 2 up, log every mark and acknowledgement
    #[arg(short, long = "v", value_name = "LEVEL")]
    verbosity: Option<u8>,
    /// kOps's configuration file, which may name the state store [default: ~/.kops.yaml, or ~/.kops/config]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The log always goes to stderr
    #[arg(long, alias = "alsologtostderr", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), action = ArgAction::Append, hide = true)]
    logtostderr: Vec<bool>,
    #[command(flatten)]
    pub files: FileFlags,
    #[command(flatten)]
    pub run: RunFlags,
    #[command(flatten)]
    flags: Flags,
}

impl RollingUpdate {
    pub fn is_verbose(&self) -> bool {
        let Self::Cluster(args) = self;
        args.verbosity >= Some(2)
    }
}

/// kOps takes `--name` and `--state` ahead of its command as well.
pub fn with_command_first(mut words: Vec<OsString>) -> Vec<OsString> {
    let command = words.windows(2).position(|pair| pair == ["rolling-update", "cluster"]);
    if let Some(position @ 2..) = command.filter(|_| words[1].as_encoded_bytes().starts_with(b"-")) {
        words[1..position + 2].rotate_right(2);
    }
    words
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl KopsArgs {
    pub fn cluster(&self) -> Result<ClusterName, Failure> {
        match (&self.cluster, &self.name) {
            (Some(one), Some(other)) if one != other => {
                Err(Failure::usage(format!("two clusters are named, {one} and {other}; name one")))
            }
            (Some(name), _) | (_, Some(name)) => Ok(name.clone()),
            (None, None) => {
                let name = variable("KOPS_CLUSTER_NAME")
                    .ok_or_else(|| Failure::usage("name the cluster, or set KOPS_CLUSTER_NAME"))?;
                cluster_name(&name).map_err(|why| Failure::usage(format!("KOPS_CLUSTER_NAME: {why}")))
            }
        }
    }

    /// Looks where kOps does, in its order. Of the two usual files, only the first that exists is read.
    pub fn state_store(&self) -> Result<Option<String>, Failure> {
        if let Some(store) = self.files.state.clone().or(variable("KOPS_STATE_STORE")) {
            return Ok(Some(store));
        }
        let usual =
            std::env::home_dir().into_iter().flat_map(|home| [home.join(".kops.yaml"), home.join(".kops/config")]);
        let Some(path) = self.config.clone().or_else(|| usual.into_iter().find(|path| path.is_file())) else {
            return Ok(None);
        };
        Ok(state_store_in(&path.display().to_string(), &read_file(&path)?)?)
    }

    pub fn translated(&self) -> Result<Flags, Failure> {
        let refusals = [
            (
                self.admin.is_some(),
                "--admin: it mints no credential. Run `kops export kubeconfig --admin` first, and drop the flag",
            ),
            (
                self.fail_on_validate_error == Some(false),
                "--fail-on-validate-error=false: it never goes on while the cluster does not validate. If the API is down for good, pass --cloudonly",
            ),
            (self.validate_count == Some(0), "--validate-count 0: it always validates. Pass 1"),
            (
                self.use_kubeconfig == Some(false),
                "--use-kubeconfig=false: it does not look up the API's address. Pass --api-server",
            ),
        ];
        if let Some((_, why)) = refusals.iter().find(|(given, _)| *given) {
            return Err(Failure::usage(format!("noderoll cannot honour {why}")));
        }
        let mut flags = self.flags.clone();
        let strategy = &mut flags.strategy;
        let on_timeout =
            self.fail_on_drain_error.map(|fails| if fails { OnDrainTimeout::Halt } else { OnDrainTimeout::Force });
        strategy.rules.set(|rules| &mut rules.on_drain_timeout, on_timeout);
        let stay_valid = self.validate_count.map(|count| BETWEEN_VALIDATIONS * i32::from(count - 1));
        strategy.roll.set(|strategy| &mut strategy.stay_valid, stay_valid);
        Ok(flags)
    }
}
