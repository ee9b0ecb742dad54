//! The arguments of `check-aws`.

use std::time::Duration;

use clap::Args;
use clap::builder::PossibleValuesParser;

use crate::contract::ASSUMPTIONS;
use crate::roll::settings::syntax::timeout;

#[derive(Args)]
pub struct CheckAwsArgs {
    /// Do it, and pay for it. Without this, nothing is sent to AWS
    #[arg(long, requires = "subnet")]
    pub create_resources: bool,
    /// The subnet for the instances. It needs no route to the internet
    #[arg(long, value_name = "ID")]
    pub subnet: Option<String>,
    /// One that lets its members reach each other on port 22 [default: the VPC's default group]
    #[arg(long, value_name = "ID")]
    pub security_group: Option<String>,
    /// The type of the instances
    #[arg(long, value_name = "TYPE", default_value = "t3.nano")]
    pub instance_type: String,
    /// Their image [default: Amazon Linux 2023 for x86-64]
    #[arg(long, value_name = "AMI")]
    pub image: Option<String>,
    /// Check only these assumptions
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = PossibleValuesParser::new(ASSUMPTIONS.map(|it| it.name)))]
    pub only: Vec<String>,
    /// How long something that should happen may take
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = span)]
    pub timeout: Duration,
    /// How long to watch for something that should not happen
    #[arg(long, value_name = "DURATION", default_value = "4m", value_parser = span)]
    pub watch: Duration,
    /// The AWS region
    #[arg(long)]
    pub region: Option<String>,
    /// The AWS profile
    #[arg(long)]
    pub profile: Option<String>,
}

fn span(text: &str) -> Result<Duration, String> {
    (timeout().parse)(text).map(|span| span.unsigned_abs())
}
