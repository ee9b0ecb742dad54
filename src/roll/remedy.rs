//! What an operator can do about a roll that is not going on: advice that fits the halt, and commands that work as
//! they are printed. `cli/tests/remedies.rs` follows them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::action::Call;
use super::actor::Actor;
use super::event::Ending;
use super::fleet::Role;
use super::halt::{Cause, Halt};
use super::hooks::HookPoint;
use super::ids::InstanceId;
use super::selection::Selection;
use super::shortage::Shortage;
use super::state::{Roll, Status, Update};
use super::text::quoted;
use super::time::format_duration;
use super::wait::Subject;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NextStep {
    /// When to run it, or what for.
    pub purpose: String,
    pub command: String,
}

/// What to do before the next command.
pub fn advice(roll: &Roll, halt: &Halt) -> &'static str {
    match halt.cause {
        Cause::ReplacementTimeout | Cause::CapacityLowered if let Some(advice) = for_failed_launch(&halt.message) => {
            advice
        }
        Cause::ReplacementTimeout if halt.message.contains("to launch a replacement") => {
            "Read the group's activity history in AWS, and mend what keeps it from launching"
        }
        Cause::ReplacementTimeout | Cause::ReplacementsLost => {
            "Read the new instance's console output and kubelet log. If the image is at fault, fix or revert the launch template"
        }
        Cause::PutBackTooOften => "Find what keeps taking its peers down, or undoing its surge",
        Cause::ValidationTimeout if failed_script(roll, halt).is_some() => "Mend what the validation command fails on",
        Cause::ValidationTimeout => "Bring what it names back to health",
        // A budget that blocks may be all that keeps a service up, so this never says to loosen one.
        Cause::DrainTimeout => "Free the pods or volumes that it names, or choose another way below",
        Cause::NodesSkipped => "Mend what holds the pods on those nodes, which `noderoll history` names",
        Cause::WorkloadFailed if has_rejected_its_target(roll) => {
            "Revert the launch template or mend the image. If the image is not at fault, mend the workload"
        }
        Cause::WorkloadFailed => "Mend the workload. Nothing shows that the image is at fault",
        Cause::AlertFiring if has_rejected_its_target(roll) => {
            "Revert the launch template or mend the image. If the image is not at fault, wait until the alert has stopped"
        }
        Cause::AlertFiring => "Mend what the alert reports, and wait until it has stopped",
        Cause::AlertsUnreadable => "Bring back the source that it names, or correct its setting",
        Cause::BalancerTimeout => {
            "Check the load balancer's targets. If no group lists it, --ignore-load-balancer leaves it out"
        }
        Cause::ShutdownTimeout => "Check the instance and the group's lifecycle hooks",
        Cause::CannotLaunch => "Give the group a launch template and an image that exist",
        Cause::InstanceRetained => "Find why its termination hook was abandoned",
        Cause::TooManyCordoned => {
            "Uncordon the nodes that it names, or add a higher --max-draining to the next command"
        }
        Cause::Unreachable => {
            "Restore access to what it waited for. If that is the Kubernetes API, and it is down for good, pass --cloudonly"
        }
        Cause::JournalSlow => "Check the disk or the S3 bucket that holds the journal",
        Cause::Credentials => "Renew the credentials or grant the permission",
        Cause::Refused => "Remove the cause of the refusal",
        Cause::WrongCluster => "Add the right --kubeconfig or --context to the next command",
        Cause::TargetMoved => "To roll to the new target, change nothing. Otherwise put the old one back",
        Cause::StaleReplacement => "Check the group's templates and warm pool. Resuming replaces that instance too",
        Cause::CapacityLowered => "Raise desired capacity again. Resuming without that accepts the smaller group",
        Cause::LastTarget => "Surge by growing the group, or add an instance that can serve there",
        Cause::HookFailed => "Mend the hook or what it failed on. Resuming runs it again",
        Cause::ProcessSuspended => "Find who suspended it, and resume that process in AWS",
        Cause::VersionSkew if has_members(roll) => {
            "The control plane must be upgraded first, in a roll of its own: see that its launch templates have the new \
             version, and add your usual flags to the commands. Or revert the workers' template, and resume"
        }
        Cause::VersionSkew => "Upgrade the control plane first, or revert the workers' launch template",
        Cause::JournalRepaired => {
            "Check the rest of `noderoll status`: a pause or an abort may be among the lost events"
        }
        Cause::Unknown => "A newer noderoll halted it, and its `status` gives the remedy",
    }
}

/// For a halt that quotes what Auto Scaling says of a failed launch.
fn for_failed_launch(message: &str) -> Option<&'static str> {
    let (_, quoted) = ["launch failed: ", "after this: "].iter().find_map(|lead| message.split_once(lead))?;
    Some(match Shortage::named_in(quoted)? {
        Shortage::Addresses => {
            "The subnet has no free address. Free some, or give the group another subnet. If desired capacity has fallen, raise it again"
        }
        Shortage::Quota => {
            "The account has reached a quota. Raise it, or stop other instances. If desired capacity has fallen, raise it again"
        }
        Shortage::Capacity => {
            "AWS has no capacity of that instance type there. Wait, or give the group more types or zones. If desired capacity has fallen, raise it again"
        }
    })
}

/// The command of the user's that the halt is about.
pub fn failed_script<'a>(roll: &'a Roll, halt: &Halt) -> Option<&'a Call> {
    let may_be_one = matches!(halt.cause, Cause::HookFailed | Cause::ValidationTimeout);
    roll.ledger.failed_scripts().filter(|_| may_be_one).find(|call| match (call, &halt.subject) {
        (Call::RunScript(own, _), Subject::Update(instance)) => own == instance,
        (Call::BeforeRole(_), subject) => *subject == Subject::Roll,
        _ => false,
    })
}

fn has_rejected_its_target(roll: &Roll) -> bool {
    roll.groups.values().any(|group| group.rejected.contains(&group.target))
}

fn has_members(roll: &Roll) -> bool {
    roll.spec.members.values().any(|group| group.role == Role::ControlPlane)
}

/// For a roll at which no runner is at work. The first is the usual way on.
pub fn next_steps(roll: &Roll) -> Vec<NextStep> {
    let commands = Commands(roll);
    // After a `replace` that stopped short, `resume` would also end the pause or the halt that it was to leave alone.
    let is_cut_short = roll.failed_request.is_some() || roll.interlude.is_some();
    let nodes = Vec::from_iter(roll.requested.iter().filter(|_| is_cut_short).map(|id| commands.node(id))).join(" ");
    let again = (!nodes.is_empty() && !roll.status().is_final())
        .then(|| commands.step("To go on with only the requested nodes", "replace", &format!("{nodes} --yes")));
    again.into_iter().chain(steps_for_the_whole_roll(roll)).collect()
}

fn steps_for_the_whole_roll(roll: &Roll) -> Vec<NextStep> {
    let commands = Commands(roll);
    let undo = commands.step("To end the roll, and put back what it has not terminated", "abort", "");
    match (roll.standing_phase().status(), roll.halt()) {
        (Status::Completed, _) if roll.outstanding().len() > roll.left_behind.len() => {
            vec![
                commands
                    .new_roll("To remove the marks that are left, once Kubernetes can be reached", &commands.rest()),
            ]
        }
        (Status::Completed, _) => {
            let skipped = roll.updates.values().filter(|update| update.ending() == Some(Ending::Skipped));
            let nodes: Vec<_> = skipped.map(|update| commands.node(&update.instance)).collect();
            let arguments = format!("{} --yes{}", nodes.join(" "), commands.access());
            let purpose = "To replace what was skipped, once its pods can leave";
            Vec::from_iter((!nodes.is_empty()).then(|| commands.step(purpose, "replace", &arguments)))
        }
        (Status::Aborted, _) if roll.given_up.is_empty() => Vec::new(),
        (Status::Aborted, _) => vec![commands.step("Once that is mended, to try again", "abort", "")],
        (Status::Aborting, _) => vec![commands.step("To finish the abort", "abort", "")],
        (_, Some(halt)) if halt.cause == Cause::VersionSkew && has_members(roll) => vec![
            commands.step("First end this roll", "abort", ""),
            commands.new_roll(
                "Then roll the control plane",
                &format!(" --yes --instance-group-roles control-plane{}", commands.spared()),
            ),
            commands.new_roll("Then roll the workers", &commands.rest()),
        ],
        (_, Some(halt)) => [commands.after(halt), vec![undo]].concat(),
        (_, None) if matches!(roll.paused_by(), Some(Actor::Freeze(_))) => vec![
            commands.step("To go on, if the freeze is over", "resume", ""),
            commands.step("To go on while it lasts", "resume", "--override-freeze"),
            undo,
        ],
        (_, None) => vec![commands.step("To go on", "resume", ""), undo],
    }
}

struct Commands<'a>(&'a Roll);

impl Commands<'_> {
    fn after(&self, halt: &Halt) -> Vec<NextStep> {
        let roll = self.0;
        let resume = |purpose: &str, flags: &str| self.step(purpose, "resume", flags);
        let instance = if let Subject::Update(instance) = &halt.subject { Some(instance) } else { None };
        let mut steps = vec![resume("Then, to go on", "")];
        match halt.cause {
            Cause::DrainTimeout
                if let Some(id) = instance.filter(|id| roll.updates.get(id).is_some_and(Update::is_undoing)) =>
            {
                let purpose = "To keep both it and its replacement after one more --drain-timeout, and roll the rest";
                steps.push(resume(purpose, &format!("--skip {}", self.node(id))));
            }
            Cause::DrainTimeout | Cause::NodesSkipped => {
                let given_up = roll.updates.values().filter(|update| update.is_given_up());
                let stuck = instance.map_or_else(|| given_up.map(|update| &update.instance).collect(), |one| vec![one]);
                let nodes = Vec::from_iter(stuck.into_iter().map(|id| self.node(id))).join(",");
                steps.push(resume("To leave it stale, and roll the rest", &format!("--skip {nodes}")));
                let purpose = "As a last resort, to terminate it with the pods that are still on it";
                steps.push(resume(purpose, &format!("--force-drain {nodes}")));
            }
            Cause::ReplacementTimeout if for_failed_launch(&halt.message).is_none() => {
                // A canary's wait includes `--settle`, and the suggestion must not look shorter than that wait.
                let (timeout, settle) = (roll.strategy.validation_timeout, roll.strategy.settle);
                let longer = format_duration(timeout.saturating_add(timeout.max(settle.saturating_mul(2))));
                steps.push(resume("If it is only slow", &format!("--validation-timeout {longer}")));
            }
            Cause::WorkloadFailed | Cause::AlertFiring if has_rejected_its_target(roll) => {
                let purpose = "To keep the old nodes, if the revert is a new version as with kOps";
                steps.push(resume(purpose, "--skip-identical"));
            }
            Cause::AlertFiring | Cause::AlertsUnreadable => {
                steps.push(resume("To go on with no regard to any alert", "--ignore-alerts"));
            }
            Cause::LastTarget => steps = vec![resume("To grow the group instead", "--surge-by grow")],
            Cause::HookFailed => {
                let hook = match failed_script(roll, halt) {
                    Some(Call::RunScript(_, HookPoint::Hook(hook))) => Some(hook.to_string()),
                    _ => None,
                };
                steps.extend(hook.map(|hook| resume("To go on without that hook", &format!("--{hook}="))));
            }
            Cause::InstanceRetained if let Some(instance) = instance => {
                let access = &roll.spec.access;
                let place = flags([("region", &access.region), ("profile", &access.profile)]);
                let command = format!(
                    "aws autoscaling terminate-instance-in-auto-scaling-group --instance-id {} --no-should-decrement-desired-capacity{place}",
                    quoted(instance)
                );
                steps.insert(0, NextStep { purpose: "To terminate it again".to_owned(), command });
            }
            _ => {}
        }
        steps
    }

    fn step(&self, purpose: &str, verb: &str, arguments: &str) -> NextStep {
        let command = format!("noderoll {verb} {} {arguments}", quoted(&self.0.spec.cluster));
        NextStep { purpose: purpose.to_owned(), command: command.trim_end().to_owned() }
    }

    /// A new roll remembers nothing of this one, so it is told where the cluster is.
    fn new_roll(&self, purpose: &str, arguments: &str) -> NextStep {
        self.step(purpose, "roll", format!("{arguments}{}", self.access()).trim_start())
    }

    fn access(&self) -> String {
        let access = &self.0.spec.access;
        flags([
            ("region", &access.region),
            ("profile", &access.profile),
            ("role-arn", &access.role_arn),
            ("kubeconfig", &access.kubeconfig),
            ("context", &access.context),
            ("api-server", &access.api_server),
        ])
    }

    /// Flags that roll no more than this roll would have, also where a manifest made that choice.
    fn rest(&self) -> String {
        let (roll, selection) = (self.0, &self.0.spec.selection);
        let groups = roll.groups.iter().filter(|(_, group)| !group.is_on_request && *selection != Selection::default());
        let stand_in = |id| if roll.is_terminated(id) { roll.updates.get(id)?.replacement() } else { Some(id) };
        let instances = joined(selection.instances.iter().filter_map(stand_in).map(|id| &**id));
        // With no instance left to name, the command would take whole groups, so a person must see its plan first.
        let consent = if instances.is_none() && !selection.instances.is_empty() { "" } else { " --yes" };
        let picked = flags([("asg", &joined(groups.map(|(name, _)| &**name))), ("instance", &instances)]);
        format!("{consent}{picked}{}", self.spared())
    }

    /// The flag that leaves out the nodes which were excluded or skipped.
    fn spared(&self) -> String {
        let roll = self.0;
        let skipped = roll.updates.values().filter(|update| update.is_skipped).map(|update| &update.instance);
        let spared = roll.spec.selection.excluded_instances.iter().chain(skipped);
        flags([("exclude", &joined(spared.filter(|id| !roll.is_terminated(id)).map(|id| &**id)))])
    }

    /// By its node's name, unless that would make a command too long for one line of a narrow terminal.
    fn node(&self, instance: &InstanceId) -> String {
        let name = self.0.names.name(instance);
        quoted(if name.len() + self.0.spec.cluster.len() <= 45 { name } else { instance })
    }
}

fn joined<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    Some(Vec::from_iter(names).join(",")).filter(|names| !names.is_empty())
}

fn flags<const N: usize>(values: [(&str, &Option<String>); N]) -> String {
    values.into_iter().filter_map(|(flag, value)| Some(format!(" --{flag} {}", quoted(value.as_ref()?)))).collect()
}

#[cfg(test)]
mod tests {
    use super::for_failed_launch;

    #[test]
    fn a_failed_launch_gets_the_advice_for_what_aws_said() {
        for (words, advice) in [
            ("We currently do not have sufficient m5.large capacity in the Availability Zone", Some("no capacity")),
            ("You have requested more vCPU capacity than your current vCPU limit of 32 allows", Some("quota")),
            ("There are not enough free addresses in subnet 'subnet-1'", Some("no free address")),
            ("The security group 'sg-1' does not exist", None),
        ] {
            let found =
                for_failed_launch(&format!("waited for group capacity-1 to launch; its last launch failed: {words}"));
            assert_eq!(found.map(|found| found.contains(advice.unwrap_or("?"))), advice.map(|_| true), "{words}");
        }
    }
}
