//! `check-aws`: runs the contract on a real account, with one scratch group at a time.

use super::check_aws_args::CheckAwsArgs;
use super::output::{print_lines, tell};
use crate::app::failure::{Exit, Failure};
use crate::app::signals::Signals;
use crate::aws::{Aws, AwsSource, Site};
use crate::contract::{ASSUMPTIONS, Assumption, Patience, Probe};
use crate::roll::ids::ClusterName;
use crate::roll::text::printable;

const NAME_PREFIX: &str = "noderoll-check-";

pub async fn run(args: CheckAwsArgs) -> Result<Exit, Failure> {
    let is_chosen =
        |assumption: &&Assumption| args.only.is_empty() || args.only.iter().any(|name| name == assumption.name);
    let chosen: Vec<_> = ASSUMPTIONS.iter().filter(is_chosen).collect();
    tell(&format!(
        "For each assumption this makes a launch template and an Auto Scaling group of up to two {} instances, and for one \
         of them a classic load balancer. All are named {NAME_PREFIX}…, and are deleted again, also after a failure. \
         Nothing else is touched.",
        args.instance_type
    ));
    tell("With the defaults, expect about an hour. At the list prices of us-east-1 that costs less than 0.10 USD.");
    let Some(subnet) = args.subnet.filter(|_| args.create_resources) else {
        print_lines(chosen.iter().map(|it| format!("{}: {}", it.name, it.claim)))?;
        tell("Nothing was sent to AWS. Add --create-resources and --subnet to check these.");
        return Ok(Exit::Done);
    };
    let mut check = Check {
        source: AwsSource { region: args.region, profile: args.profile, ..AwsSource::default() },
        site: Site {
            subnet,
            security_group: args.security_group,
            image: args.image,
            instance_type: args.instance_type,
        },
        patience: Patience { timeout: args.timeout, watch: args.watch },
        signals: Signals::catch()?,
    };
    let mut failed = 0;
    for assumption in &chosen {
        let (Assumption { name, claim, .. }, seen) = (assumption, check.on_a_scratch_group(assumption).await?);
        failed += usize::from(seen.is_err());
        let verdict = seen
            .map_or_else(|why| format!("FAILS {name}: {claim}. Instead: {why}"), |()| format!("holds {name}: {claim}"));
        print_lines([printable(&verdict)])?;
    }
    print_lines([format!("{} of {} hold. Everything has been deleted.", chosen.len() - failed, chosen.len())])?;
    Ok(if failed == 0 { Exit::Done } else { Exit::Error })
}

struct Check {
    source: AwsSource,
    site: Site,
    patience: Patience,
    signals: Signals,
}

impl Check {
    /// The outer error means that the check cannot go on, and the inner that the assumption does not hold.
    async fn on_a_scratch_group(&mut self, assumption: &Assumption) -> Result<Result<(), String>, Failure> {
        let suffix = getrandom::u64().map_err(Failure::error)?;
        let name = ClusterName::from(format!("{NAME_PREFIX}{suffix:016x}"));
        let aws = Aws::connect(self.source.clone(), &name).await;
        let aws = aws.ok_or_else(|| Failure::usage("no AWS region is set; pass --region"))?;
        tell(&format!("Checking {} on {name} in {}.", assumption.name, aws.region()));
        let probe = Probe { cloud: &aws, group: (*name).into(), patience: self.patience };
        // A signal does not cut the creation short, since a request that landed after the deletion would stay.
        let outcome = match aws.create_scratch_group(&self.site, &name, assumption.group).await {
            Err(why) => Err(Failure::error(format!(
                "cannot make {name}: {why}. Check the flags, and docs/iam-policy-check.json"
            ))),
            Ok(()) => tokio::select! {
                seen = (assumption.test)(&probe) => Ok(seen),
                () = self.signals.next() => Err(Failure::new(Exit::Stopped, "interrupted")),
            },
        };
        tell(&format!("Deleting {name}."));
        let left = aws.delete_scratch_group(&name, assumption.group, self.patience.timeout).await;
        if left.is_empty() {
            return outcome;
        }
        let earlier =
            outcome.map_or_else(|failure| Some(failure.message), Result::err).map(|why| format!("{why}. Then "));
        Err(Failure::error(format!(
            "{}the clean-up failed: {}. Delete any Auto Scaling group, launch template and load balancer named {name} yourself",
            earlier.unwrap_or_default(),
            left.join("; ")
        )))
    }
}
