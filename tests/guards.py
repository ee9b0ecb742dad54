"""Takes each safety guard out in turn, and requires that a test notices. Run: tests/run guards

One build of a copy of the tree holds every mutant; NODEROLL_MUTANT switches one on.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OPTIMISED = ("--config", "profile.dev.package.mutants.opt-level=2")
SLOW = ("campaign", "crash_at_any_point", "wherever_the_process_dies")


@dataclass(frozen=True)
class Returns:
    """Makes a function return at once."""

    file: str
    function: str
    value: str = "Ok(())"
    when: str = "true"

    def apply(self, source: str, switch: str) -> tuple[str, int]:
        shortcut = f"\nif {switch} && {self.when} {{ return {self.value}; }}\n"
        return re.subn(rf"fn {self.function}[(<][^{{]*\{{", lambda m: m[0] + shortcut, source)


@dataclass(frozen=True)
class Swaps:
    """Replaces an expression, however it is wrapped."""

    file: str
    old: str
    new: str

    def apply(self, source: str, switch: str) -> tuple[str, int]:
        pattern = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", self.old)))
        return re.subn(
            pattern, lambda m: f"(if {switch} {{ {self.new} }} else {{ {m[0]} }})", source
        )


@dataclass(frozen=True)
class Guard:
    name: str
    edits: tuple[Returns | Swaps, ...]
    # The regression tests, in the simulator and end to end, that must each notice by themselves.
    regressions: tuple[str, str] | None = None


def guard(name: str, *edits: Returns | Swaps, regressions: tuple[str, str] | None = None) -> Guard:
    return Guard(name, edits, regressions)


GUARDS = [
    guard(
        "1: the bastion is back before the control plane",
        Returns("roll/health", "why_unhealthy", "None", when="role == Role::Bastion"),
        Swaps("roll/decide/awaiting", "new.lifecycle == Lifecycle::InService", "true"),
        regressions=("until_the_bastion_is_back", "test_bastion_before_control_plane and not validate"),
    ),
    guard(
        "1: the cluster validates between roles",
        Returns("roll/decide/budget", "validates"),
        regressions=("until_the_cluster_validates", "waits_for_the_cluster_to_validate"),
    ),
    guard("1: roles go in order", Returns("roll/decide/schedule", "first_unfinished_role", "roll.groups.values().filter(|run| !run.finished).map(|run| run.role).max()")),
    guard("2: serial roles never surge", Swaps("roll/decide/pending", "if busy { turn(\"its turn\") } else { Ok(Method::TerminateFirst) }", "Ok(Method::Surge)")),
    guard("2: peers stay up during a drain", Returns("roll/decide/budget", "peers_are_up")),
    guard("2: a replacement settles", Returns("roll/decide/replacement", "has_settled", "true")),
    guard("2: a member runs its static pods", Returns("roll/health", "missing_component", "None")),
    guard("2: the old member is terminated", Swaps("roll/decide/presence", 'Presence::Departing("shutting down".to_owned())', "Presence::Gone")),
    guard("2: workers survive a new member", Returns("roll/decide/validating", "workers_are_back")),
    guard(
        "3: validation covers the whole fleet",
        Swaps("roll/health", "group.desired.max(quorum.map_or(0, |member| member.size))", "if self.roll.is_some_and(|roll| !roll.groups.contains_key(&group.name)) { 0 } else { group.desired }"),
        regressions=("a_selection_hides", "does_not_hide_a_sick_member"),
    ),
    guard(
        "3: high availability covers the whole fleet",
        Swaps("roll/plan", "fleet.control_plane()", "{ let mut picked = Fleet::default(); self.picked().for_each(|group| picked.add(group.clone())); picked.control_plane() }"),
        regressions=("a_selection_hides", "does_not_hide_high_availability"),
    ),
    guard(
        "4: an instance is a key",
        Returns("roll/fleet", "from_iter", 'Self(entries.into_iter().fold(BTreeMap::new(), |mut all, entry: Instance| { let key = if all.contains_key(&entry.id) { format!("{}+", entry.id).into() } else { entry.id.clone() }; all.insert(key, entry); all }))'),
        regressions=("listed_twice", "listed_twice"),
    ),
    guard("5: the attempt is journaled first", Swaps("runner/mod", "self.journal.append(&entries).await", "if entries.iter().any(|entry| matches!(entry.event, Event::Attempted { .. })) { Ok(()) } else { self.journal.append(&entries).await }")),
    guard("5: look before repeating", Swaps("roll/decide/calls", "self.cloud_shows(attempt.at).map_err(|_| waiting())", "Ok(())")),
    guard("5: a live read before a destructive step", Returns("roll/decide/context", "confirmed", "check(&self.health()?)")),
    guard("5: a fresh AWS read before it too", Returns("roll/decide/context", "cloud_within")),
    guard("5: unlisted is not gone", Swaps("roll/decide/presence", "context.cloud_shows(after(context.since(condition), READ_LAG * 2))", "Ok(())")),
    guard("5: our own acts outrank a read", Returns("roll/state/mod", "is_leaving", "false")),
    guard("5: reads from before a sleep are dropped", Returns("runner/monotonic", "has_slept", "false")),
    guard("6: maxUnavailable", Returns("roll/decide/budget", "has_room")),
    guard("6: maxSurge", Swaps("roll/decide/pending", "count(&|other| holds_surge(roll, other))", "0")),
    guard("6: a node has its DaemonSets", Returns("roll/decide/replacement", "missing_daemon", "None")),
    guard("6: unready nodes go a window at a time", Swaps("roll/decide/pending", "using(Method::Unavailable) < budget.window()", "true")),
    guard("7: one canary", Returns("roll/decide/group", "is_proven", "true")),
    guard("7: the replacement is healthy", Returns("roll/decide/replacement", "is_healthy")),
    guard("7: success is never a count", Swaps("roll/decide/replacement", "wanted < start.baseline.desired", "false")),
    guard("7: a stale replacement halts", Swaps("roll/decide/survey", "!run.touched || run.adopts_stale", "true")),
    guard("7: a moved target halts", Swaps("roll/decide/survey", "run.accepted.as_ref() == Some(target)", "true")),
    guard("7: a newer kubelet halts", Returns("roll/decide/replacement", "check_skew")),
    guard("8: a node is drained", Returns("roll/decide/drain", "pods_to_evict", "Ok(Vec::new())")),
    guard("8: an evicted pod has its grace", Returns("roll/decide/drain", "is_abandoned", "pod.stopping.is_some()")),
    guard("8: volumes detach", Returns("roll/decide/drain", "volumes_are_detached")),
    guard("8: do-not-disrupt", Swaps("roll/decide/drain", "pod.do_not_disrupt", "false")),
    guard("8: a timeout is no permission", Swaps("roll/decide/terminating", "context.roll.rules(&update.group).on_drain_timeout", "OnDrainTimeout::Force")),
    guard("8: the right cluster is drained", Returns("roll/health", "mismatch", "None")),
    guard("9: Standby keeps a target", Returns("roll/decide/balancers", "keeps_a_target")),
    guard("9: the last target waits", Returns("roll/decide/balancers", "stays_as_last")),
    guard("9: out of the load balancer first", Returns("roll/decide/balancers", "leave", "Ok(None)")),
    guard("9: AZRebalance is suspended", Returns("roll/decide/group_marks", "hold_rebalancing")),
    guard("9: HealthCheck is suspended", Returns("roll/decide/group_marks", "suspend", when="process == Process::HealthCheck")),
    guard("9: Launch is suspended to lower desired", Returns("roll/decide/group_marks", "suspend", when="process == Process::Launch")),
    guard("9: a size comes from a current read", Returns("roll/decide/group_marks", "sizes_are_current")),
    guard("10: node marks are removed", Returns("roll/decide/tidy", "is_wanted", "true")),
    guard("10: group marks are removed", Returns("roll/decide/group_marks", "release", "Ok(Step::Idle)")),
    guard("10: others' node marks stay", Swaps("roll/marks", "self.present.insert(mark)", "{ self.present.insert(mark); true }")),
    guard("10: others' suspensions stay", Swaps("roll/decide/group_marks", "is_suspended && !has_tag", "false")),
    guard("10: our own node goes last", Returns("roll/decide/lane", "own_instance", "None")),
    guard("a runner that was held up sends nothing", Swaps("runner/mod", "self.clock.now().duration_since(now) > DECISION_LASTS", "false")),
    guard("nor does it finish sending", Returns("runner/act", "unless_held_up", "sending.await")),
    guard("nor start a late eviction", Swaps("runner/act", "Instant::now() < closes", "true")),
    guard("a successor waits for the last word", Swaps("runner/mod", "self.journal.is_shared()", "false")),
    guard("pause waits for calls in flight", Swaps("runner/mod", "answer.is_ok() && !self.is_active()", "false")),
    guard("the Lease keeps a second roll out", Returns("runner/lease", "yield_to", "None")),
]  # fmt: skip

SWITCH = """
fn mutant(number: usize) -> bool {
    static CHOSEN: std::sync::LazyLock<Option<usize>> =
        std::sync::LazyLock::new(|| std::env::var("NODEROLL_MUTANT").ok()?.parse().ok());
    *CHOSEN == Some(number)
}
"""


def build(copy: Path) -> tuple[Path, Path]:
    """Returns the test executable and the binary."""
    for name in ("src", "migrations", "docs", "deploy"):
        shutil.copytree(ROOT / name, copy / name)
    for name in ("Cargo.toml", "Cargo.lock"):
        # Under another name, so that cargo never takes a mutant for the real build.
        text = (ROOT / name).read_text().replace('name = "noderoll"', 'name = "mutants"')
        (copy / name).write_text(text)
    for number, entry in enumerate(GUARDS):
        for edit in entry.edits:
            path = copy / "src" / f"{edit.file}.rs"
            source, count = edit.apply(path.read_text(), f"crate::mutant({number})")
            if count != 1:
                sys.exit(f"{edit} fits {count} places; mend it in {__file__}")
            path.write_text(source)
    main_file = copy / "src/main.rs"
    main_file.write_text(f"#![allow(warnings)]\n{main_file.read_text()}{SWITCH}")

    def built(*arguments: str) -> Path:
        target = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target").resolve()
        flags = (
            "--locked",
            "--target-dir",
            str(target),
            "--message-format=json-render-diagnostics",
        )
        done = subprocess.run(
            ["cargo", *arguments, *flags], cwd=copy, stdout=subprocess.PIPE, text=True, check=True
        )
        return Path(re.findall(r'"executable":"([^"]+)"', done.stdout)[-1])

    return built("test", "--no-run", *OPTIMISED), built("build")


def fails(number: int | None, *command: str | Path, **variables: str) -> bool:
    environment = os.environ | variables | {"NODEROLL_MUTANT": str(number), "RUST_BACKTRACE": "0"}
    return subprocess.run(
        command, env=environment, capture_output=True, check=False
    ).returncode in (1, 101)


def main(wanted: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        simulator, binary = build(Path(folder))
        # The test bed passes on no variable of its caller's.
        wrapper = Path(folder) / "mutant"
        quick = [word for name in SLOW for word in ("--skip", name)]
        if fails(None, simulator, "sim::"):
            sys.exit("the simulator's tests fail with every guard in place")
        missed = 0
        for number, entry in enumerate(GUARDS):
            if wanted and not any(word in entry.name for word in wanted):
                continue
            if entry.regressions:
                wrapper.write_text(f'#!/bin/sh\nNODEROLL_MUTANT={number} exec "{binary}" "$@"\n')
                wrapper.chmod(0o700)
                end_to_end = (ROOT / "tests/run", "e2e", "-x", "-k", entry.regressions[1])
                noticed = fails(number, simulator, entry.regressions[0]) and fails(
                    number, *end_to_end, NODEROLL=str(wrapper)
                )
            else:
                noticed = fails(number, simulator, "sim::", *quick) or fails(
                    number, simulator, *SLOW
                )
            print(f"{'noticed' if noticed else 'MISSED '}  {entry.name}", flush=True)
            missed += not noticed
    print(f"{missed} missed")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
