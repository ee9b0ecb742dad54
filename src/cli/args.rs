//! The commands and their arguments, for clap. The doc comments here are the text of `--help` and the man pages.
//! Flags that are also settings are declared in `config`.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::check_aws_args::CheckAwsArgs;
use super::file_flags::FileFlags;
use super::kops_args::RollingUpdate;
use crate::config::{self, AccessFlags, Flags, StrategyFlags, cluster_name, journal_url};
use crate::roll::ids::ClusterName;

const EXIT_CODES: &str = "Exit codes: 0 done or nothing to do; 1 error; 2 usage or settings; 3 stopped and resumable, or aborted; \
                          4 refused before any change; 5 another runner has the cluster.";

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
    /// Show what is stale and why, and the order in which it would go. Changes nothing
    Plan(PlanArgs),
    /// Replace every stale instance, or go on with the unfinished roll
    Roll {
        /// Do it. Without this, only the plan is shown
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        plan: PlanArgs,
    },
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
    Resume(TakeUpArgs),
    /// Show the latest roll, and what it waits for
    Status(ReadArgs),
    /// Show every event of every roll
    History {
        /// Write the latest roll's timeline to stdout, as one web page
        #[arg(long, conflicts_with = "format")]
        html: bool,
        #[command(flatten)]
        read: ReadArgs,
    },
    /// Check the whole cluster as a roll does between steps
    Validate(ValidateArgs),
    /// Stop the roll where it is, until `resume`
    Pause(WhichCluster),
    /// End the roll, and put back whatever it has not terminated
    Abort(TakeUpArgs),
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
    Repair(WhichCluster),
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
    pub strategy: StrategyFlags,
    #[command(flatten)]
    pub access: AccessFlags,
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
