//! The commands and their arguments, for clap. The doc comments here are the text of `--help` and the man pages.
//! Flags that are also settings are declared in `config`.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::check_aws_args::CheckAwsArgs;
use super::file_flags::FileFlags;
use super::kops_args::RollingUpdate;
use super::run_flags::RunFlags;
use crate::config::{self, AccessFlags, Flags, Layer, Preflight, StrategyFlags, cluster_name, journal_url};
use crate::roll::ids::ClusterName;
use crate::roll::instructions::{Exceptions, Why};

const EXIT_CODES: &str = "Exit codes: 0 done or nothing to do; 1 error; 2 usage or settings; 3 stopped and resumable, or aborted; \
                          4 refused before any change; 5 another runner has the cluster; \
                          6 something is stale (plan --detailed-exit-code).";

#[derive(Parser)]
#[command(version, about, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: CliCommand,
    /// Folder of the journals, one for each cluster [default: $NODEROLL_JOURNAL, or $XDG_STATE_HOME/noderoll]
    #[arg(long, global = true, value_name = "DIR", help_heading = "Global")]
    pub journal: Option<PathBuf>,
    /// Keep the journal in S3 too, so that it outlives this machine [default: $NODEROLL_JOURNAL_URL]
    #[arg(long, global = true, value_name = "URL", value_parser = config::Redacted(journal_url), help_heading = "Global")]
    pub journal_url: Option<String>,
    /// Ask the daemon at this URL, with the token in $NODEROLL_TOKEN
    #[arg(long, global = true, value_name = "URL", help_heading = "Global")]
    pub server: Option<String>,
    /// Format of the log on stderr
    #[arg(long, global = true, value_enum, default_value_t, value_name = "FORMAT", help_heading = "Global")]
    pub log_format: Format,
}

#[derive(Subcommand)]
pub enum CliCommand {
    /// List the region's clusters, and how many of their instances are stale
    Clusters {
        #[command(flatten)]
        output: OutputFlag,
        #[command(flatten)]
        access: AccessFlags,
    },
    /// Show what is stale, what would change, and what would stop the roll. Changes nothing
    Plan {
        /// Save the plan in this file, for `roll --plan`
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Exit 6 if anything is stale
        #[arg(long)]
        detailed_exit_code: bool,
        #[command(flatten)]
        plan: PlanArgs,
    },
    /// Replace every stale instance, or go on with the unfinished roll
    Roll {
        /// Do it. Without this, only the plan is shown
        #[arg(short, long)]
        yes: bool,
        /// Roll exactly what `plan --out` saved in this file, or exit 4
        #[arg(long = "plan", value_name = "FILE")]
        saved: Option<PathBuf>,
        #[command(flatten)]
        run: RunFlags,
        #[command(flatten)]
        plan: PlanArgs,
    },
    /// Replace these nodes now, stale or not. A pause or a halt of the unfinished roll stays in place
    Replace(ReplaceArgs),
    /// Play the roll on a simulated copy of the cluster: how long, how many extra instances, where it stalls
    Rehearse {
        /// Also play it with these settings instead, such as max-surge=3,parallel-groups=2
        #[arg(long, value_name = "FLAG=VALUE,...", value_parser = variation)]
        compare: Vec<(String, StrategyFlags)>,
        #[command(flatten)]
        plan: PlanArgs,
    },
    /// Take the command line of `kops rolling-update`
    #[command(subcommand)]
    RollingUpdate(RollingUpdate),
    /// Go on with a roll that was stopped, paused or halted
    Resume {
        #[command(flatten)]
        exceptions: Layer<Exceptions>,
        #[command(flatten)]
        take_up: TakeUpArgs,
    },
    /// Show how the latest roll stands, and what to do next
    Status(StatusArgs),
    /// Show every event of every roll
    History(HistoryArgs),
    /// Check the whole cluster as a roll does between steps
    Validate(ValidateArgs),
    /// Stop the roll where it is, until `resume`
    Pause {
        #[command(flatten)]
        which: WhichCluster,
        #[command(flatten)]
        why: Layer<Why>,
    },
    /// End the roll, and put back whatever it has not terminated
    Abort(TakeUpArgs),
    /// Let no roll start or go on, until `unfreeze` or the given time. Instances in progress are finished
    Freeze(FreezeArgs),
    /// End the freeze that `freeze` has set
    Unfreeze(ReadArgs),
    /// Check, copy or mend a journal
    #[command(subcommand)]
    Journal(JournalCommand),
    /// Roll a simulated cluster. Needs no account and no network
    Demo {
        /// Roll to an image on which an app crashes, to see the retreat
        #[arg(long)]
        bad_image: bool,
    },
    /// Look after several clusters: report drift, roll in maintenance windows, serve an API and a page
    Daemon(DaemonArgs),
    /// Test what noderoll assumes of Auto Scaling, on scratch groups in a real account
    CheckAws(CheckAwsArgs),
    /// Print a script that completes commands and flags in this shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into this folder
    Man { folder: PathBuf },
    /// Print the JSON Schema of the settings file
    Schema,
}

#[derive(Subcommand)]
pub enum JournalCommand {
    /// Check every event against the hash chain and the head
    Verify(ReadArgs),
    /// Write the journal to stdout as JSON Lines
    Export(WhichCluster),
    /// Read an export into a new journal
    Import {
        #[arg(value_parser = cluster_name)]
        cluster: ClusterName,
        /// The export, or - for stdin
        file: PathBuf,
    },
    /// Keep a copy of a damaged journal, and rebuild it from what is sound
    Repair {
        #[command(flatten)]
        which: WhichCluster,
        #[command(flatten)]
        why: Layer<Why>,
    },
}

#[derive(Args)]
pub struct DaemonArgs {
    /// The daemon's settings
    #[arg(long, value_name = "FILE")]
    pub config: PathBuf,
    /// Only check the settings
    #[arg(long)]
    pub check: bool,
}

#[derive(Args)]
pub struct FreezeArgs {
    /// The cluster's name, as in its groups' tags
    #[arg(value_parser = cluster_name)]
    pub cluster: ClusterName,
    /// Why, for whoever runs into it
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
    /// Its last day, its end or its length, such as 2027-01-05, 2027-01-05T08:00+01:00 or 48h. UTC unless it says
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
    #[command(flatten)]
    pub output: OutputFlag,
}

#[derive(Args)]
pub struct PlanArgs {
    /// The cluster's name, as in its groups' tags
    #[arg(value_parser = cluster_name)]
    pub cluster: ClusterName,
    #[command(flatten)]
    pub output: OutputFlag,
    #[command(flatten)]
    pub files: FileFlags,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Args)]
#[command(after_help = "A setting that is not given stays as the roll had it.")]
pub struct TakeUpArgs {
    #[command(flatten)]
    pub which: WhichCluster,
    #[command(flatten)]
    pub output: OutputFlag,
    #[command(flatten)]
    pub files: FileFlags,
    #[command(flatten)]
    pub run: RunFlags,
    #[command(flatten)]
    pub strategy: StrategyFlags,
    #[command(flatten)]
    pub access: AccessFlags,
}

#[derive(Args)]
pub struct ReplaceArgs {
    /// The cluster's name, as in its groups' tags
    #[arg(value_parser = cluster_name)]
    pub cluster: ClusterName,
    /// Node names or instance ids
    #[arg(value_name = "NODE", required = true, value_delimiter = ',')]
    pub nodes: Vec<String>,
    /// Do it. Without this, only the plan is shown
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub output: OutputFlag,
    #[command(flatten)]
    pub files: FileFlags,
    #[command(flatten)]
    pub preflight: Layer<Preflight>,
    #[command(flatten)]
    pub run: RunFlags,
    #[command(flatten)]
    pub strategy: StrategyFlags,
    #[command(flatten)]
    pub access: AccessFlags,
}

#[derive(Args)]
#[command(after_help = "The access flags are for looking at the cluster, when the journal alone cannot tell.")]
pub struct StatusArgs {
    #[command(flatten)]
    pub read: ReadArgs,
    /// Show this roll, and not the latest. `history --list` has the ids
    #[arg(long, value_name = "ID")]
    pub roll: Option<String>,
    /// List every node, and cut no list short
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub access: AccessFlags,
}

#[derive(Args)]
pub struct HistoryArgs {
    #[command(flatten)]
    pub read: ReadArgs,
    /// List the rolls, and not their events
    #[arg(long)]
    pub list: bool,
    /// Show only this roll
    #[arg(long, value_name = "ID")]
    pub roll: Option<String>,
    /// Write the record of the latest roll, or of --roll, to stdout as one web page
    #[arg(long, conflicts_with_all = ["format", "list"])]
    pub html: bool,
}

#[derive(Args)]
pub struct ValidateArgs {
    /// The cluster's name, as in its groups' tags
    #[arg(value_parser = cluster_name)]
    pub cluster: ClusterName,
    #[command(flatten)]
    pub output: OutputFlag,
    #[command(flatten)]
    pub access: AccessFlags,
}

#[derive(Args)]
pub struct ReadArgs {
    #[command(flatten)]
    pub which: WhichCluster,
    #[command(flatten)]
    pub output: OutputFlag,
}

#[derive(Args)]
pub struct WhichCluster {
    /// Needed only where several journals fit
    #[arg(value_parser = cluster_name)]
    pub cluster: Option<ClusterName>,
}

#[derive(Args, Clone, Copy, Default)]
pub struct OutputFlag {
    /// Format of the result on stdout
    #[arg(short = 'o', long = "output", value_enum, default_value_t, value_name = "FORMAT")]
    pub format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

fn variation(text: &str) -> Result<(String, StrategyFlags), String> {
    config::from_pairs(text).map(|flags| (text.to_owned(), flags))
}
