"""Takes each safety guard out in turn, and requires that a test notices. Run: tests/run guards

One build of a copy of the tree holds every mutant; NODEROLL_MUTANT switches one on.
With --check, it only requires that every edit still applies and compiles.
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
# A golden trace changes with almost any edit, harmful or not, so those do not count.
TESTS = ("sim::", "roll::", "--skip", "golden")
# These run on a real journal, which is slow, so they are only for the guards whose names begin so.
OF_THE_DAEMON, DAEMON_TESTS = "daemon:", "daemon::"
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
        Returns("roll/decide/phases/awaiting_replacement", "step", "transition(update, State::Validating)", when="update.replacement().is_some()"),
        regressions=("until_the_bastion_is_back", "test_bastion_before_control_plane and not validate"),
    ),
    guard(
        "1: the cluster validates between roles",
        Returns("roll/decide/gates/quorum", "require_valid_cluster"),
        regressions=("until_the_cluster_validates", "waits_for_the_cluster_to_validate"),
    ),
    guard("1: roles go in order", Returns("roll/decide/queue", "first_unfinished_role", "roll.groups.values().filter(|group| !group.finished).map(|group| group.role).max()")),
    guard("2: serial roles never surge", Returns("roll/decide/gates/slots", "require_slot", "Ok(Method::Surge)", when="group.role.is_serial()")),
    guard("2: peers stay up during a drain", Returns("roll/decide/gates/quorum", "require_peers_up")),
    guard("2: a replacement settles", Returns("roll/decide/gates/canary", "has_settled", "true")),
    guard("2: a member runs its static pods", Returns("roll/health", "missing_component", "None")),
    guard("2: the old member is terminated", Swaps("roll/decide/facts/presence", 'Presence::Departing("shutting down".to_owned())', "Presence::Gone")),
    guard("2: the group can launch", Returns("roll/decide/gates/launch", "require_possible")),
    guard("2: workers survive a new member", Returns("roll/decide/gates/quorum", "require_workers_back")),
    guard(
        "3: validation covers the whole fleet",
        Swaps("roll/health", "group.desired.max(quorum.map_or(0, |member| member.size))", "if self.roll.is_some_and(|roll| !roll.groups.contains_key(&group.name)) { 0 } else { group.desired }"),
        regressions=("a_selection_hides", "does_not_hide_a_sick_member"),
    ),
    guard(
        "3: high availability covers the whole fleet",
        Swaps("roll/plan/planner", "fleet.control_plane()", "{ let mut picked = Fleet::default(); self.picked().for_each(|group| picked.add(group.clone())); picked.control_plane() }"),
        Swaps("roll/preflight/members", "ControlPlane::of(u32::try_from(by_nodes).unwrap_or(u32::MAX).max(by_store))", "plan.control_plane"),
        regressions=("a_selection_hides", "does_not_hide_high_availability"),
    ),
    guard(
        "4: an instance is a key",
        Returns("roll/fleet", "from_iter", 'Self(entries.into_iter().fold(BTreeMap::new(), |mut all, entry: Instance| { let key = if all.contains_key(&entry.id) { format!("{}+", entry.id).into() } else { entry.id.clone() }; all.insert(key, entry); all }))'),
        regressions=("listed_twice", "listed_twice"),
    ),
    guard("5: the attempt is journaled first", Swaps("runner/mod", "self.journal.append(&entries)", "if entries.iter().any(|entry| matches!(entry.event, Event::Attempted { .. })) { async { Ok(()) }.boxed_local() } else { self.journal.append(&entries) }")),
    guard("5: look before repeating", Swaps("roll/decide/engine/calls", "self.require_read_after(group, last.at).or_else(|_| not_yet(On::Aws))", "Ok(())")),
    guard("5: an undo waits for a late call", Returns("roll/decide/engine/calls", "require_landed")),
    guard("5: a live read before a destructive step", Swaps("roll/health", "live.view.host(instance)", "self.cache.host(instance)")),
    guard("5: a fresh AWS read before it too", Returns("roll/decide/engine/reads", "require_cloud_within")),
    guard("5: unlisted is not gone", Swaps("roll/decide/facts/presence", "cx.require_read_after(&group.name, after(cx.since(condition), EC2_FOLLOWS))", "Ok(())")),
    guard("5: our own acts outrank a read", Returns("roll/state/roll", "is_leaving", "false")),
    guard("5: reads from before a sleep are dropped", Returns("runner/monotonic", "has_slept", "false")),
    guard("6: maxUnavailable", Returns("roll/decide/gates/capacity", "require_room")),
    guard("6: maxSurge", Returns("roll/decide/gates/slots", "holds_surge_slot", "false")),
    guard("6: maxDraining", Returns("roll/decide/gates/cordons", "cap_for", "None")),
    guard("6: a surplus is cordoned under maxDraining too", Returns("roll/decide/gates/cordons", "require_room")),
    guard("6: Standby leaves a load balancer its targets", Returns("roll/decide/gates/boot_ahead", "has_none_to_spare", "false")),
    guard("6: nothing boots ahead of a closing window", Returns("roll/decide/gates/boot_ahead", "would_outlast_window", "false")),
    guard("alerts: one that fires stops the roll", Returns("roll/decide/alerts", "step")),
    guard("alerts: nothing begins while they are unread", Returns("roll/decide/gates/alerts", "require_quiet_for")),
    guard("alerts: the roll does not end while they are unread", Swaps("roll/decide/mod", "gates::alerts::require_quiet(cx)?", "()")),
    guard("alerts: they stay quiet through the soak", Returns("roll/decide/gates/alerts", "require_quiet_through_soak")),
    guard("alerts: a failed look starts the soak again", Swaps("roll/decide/gates/alerts", "since.max(start)", "start")),
    guard("daemon: each upstream vouches", Returns("daemon/promotion", "evidence", "Ok(Vec::new())")),
    guard("daemon: an upstream's roll has ended", Swaps("daemon/promotion", "!report.status.is_final()", "false")),
    guard("daemon: afterDelay passes", Swaps("roll/promotion", "now < after(latest.since, delay)", "false")),
    guard("daemon: nothing starts during a freeze", Returns("app/freezes", "override_for", "Ok(None)")),
    guard("daemon: a freeze pauses a running roll", Swaps("runner/mod", "roll.is_bound_by(freeze)", "false")),
    guard("daemon: an order is for the roll that was seen", Returns("daemon/context", "require_meant_for")),
    guard("a shortage narrows the surge", Returns("roll/decide/surge/narrowing", "ensure_noted")),
    guard("nothing waits for an idle poll", Swaps("roll/decide/engine/driver", "self.notes().polls_once_idle && !self.notes().is_busy", "false")),
    guard("6: a node has its DaemonSets", Returns("roll/decide/gates/replacement", "missing_daemon", "None")),
    guard("6: unready nodes go a few at a time", Swaps("roll/decide/gates/slots", "budget.slots()", "u32::MAX")),
    guard("7: one canary", Returns("roll/state/roll", "is_proven", "true")),
    guard("7: the replacement is healthy", Returns("roll/decide/gates/replacement", "require_healthy")),
    guard("7: success is never a count", Swaps("roll/decide/gates/replacement", "to < from", "false")),
    guard("7: a stale replacement halts", Swaps("roll/decide/replan/stale", "!progress.touched || progress.adopts_stale", "true")),
    guard("7: a moved target halts", Swaps("roll/decide/replan/targets", "progress.accepted.as_ref() == Some(target)", "true")),
    guard("7: a newer kubelet halts", Returns("roll/decide/gates/replacement", "require_no_version_skew")),
    guard("8: a node is drained", Returns("roll/decide/drain/pods", "next_round", "Ok(None)")),
    guard("8: an evicted pod has its grace", Returns("roll/decide/drain/pods", "is_abandoned", "pod.stopping.is_some()")),
    guard("8: volumes detach", Returns("roll/decide/drain/pods", "require_volumes_detached")),
    guard("8: do-not-disrupt", Swaps("roll/decide/drain/round", "!cx.has_come(until)", "false")),
    guard("8: a timeout is no permission", Swaps("roll/decide/phases/draining", "cx.roll.rules(&group.name).on_drain_timeout", "OnDrainTimeout::Force")),
    guard("8: the right cluster is drained", Returns("roll/health", "mismatch", "None")),
    guard("9: Standby keeps a target", Returns("roll/decide/gates/balancers", "require_other_targets")),
    guard("9: so does a zone", Swaps("roll/balancing", "self.zones.get(id).map(|zone| Reach::Zone(zone))", "None")),
    guard("9: a late search counts too", Swaps("roll/decide/gates/balancers", "baseline.predates_search", "false")),
    guard("9: a replacement still serves", Returns("roll/decide/gates/balancers", "require_serving_read_afresh")),
    guard("9: the last target waits", Returns("roll/decide/gates/balancers", "require_none_coming")),
    guard("9: out of the load balancer first", Returns("roll/decide/drain/balancers", "next_to_leave", "Ok(None)")),
    guard("9: AZRebalance is suspended", Returns("roll/decide/marks/groups", "ensure_no_rebalancing")),
    guard("9: HealthCheck is suspended", Returns("roll/decide/marks/groups", "ensure_suspended", when="process == Process::HealthCheck")),
    guard("9: Launch is suspended to lower desired", Returns("roll/decide/marks/groups", "ensure_suspended", when="process == Process::Launch")),
    guard("9: a size comes from a current read", Returns("roll/decide/gates/sizes", "require_current")),
    guard("9: a stopped drain is registered again", Returns("roll/decide/marks/balancers", "ensure_both_registered")),
    guard("10: node marks are removed", Returns("roll/decide/marks/nodes", "is_wanted", "true")),
    guard("10: group marks are removed", Returns("roll/decide/marks/groups", "ensure_released")),
    guard("10: others' node marks stay", Swaps("roll/marks", "self.present.insert(mark)", "{ self.present.insert(mark); true }")),
    guard("10: others' suspensions stay", Swaps("roll/decide/marks/groups", "!has_tag", "false")),
    guard("10: our own node goes last", Returns("roll/decide/engine/context", "own_instance", "None")),
    guard("11: time is no proof", Returns("roll/decide/engine/lag", "require_read_as_of", when="self.has_come(time) && self.cloud()?.asked >= time")),
    guard("11: a silent watch is no proof", Returns("roll/decide/engine/live", "require_current_cache")),
    guard("11: an overtaken roll notices", Returns("roll/decide/replan/overtaken", "ensure_noticed")),
    guard("11: a growth without its tag is not ended", Returns("roll/decide/surge/grow", "is_disowned", "false")),
    guard("11: nor undone", Returns("roll/decide/surge/surplus", "ensure_still_ours", "Ok(true)")),
    guard("11: a suspension without its tag stays", Returns("roll/decide/marks/groups", "resume_if_ours", "resume(cx, group, process)")),
    guard("11: an old suspension is looked at again", Swaps("roll/decide/marks/groups", "!cx.has_come(after(suspension.at, USUAL_LAG))", "true")),
    guard("12: lost replacements are counted", Returns("roll/decide/gates/replacement", "require_few_losses")),
    guard("12: put-backs are counted", Returns("roll/decide/gates/slots", "require_tries_left")),
    guard("12: a pod that tolerates the cordon is evicted once", Swaps("roll/decide/drain/pods", "pod.tolerates_cordon", "false")),
    guard("12: latecomers are counted", Swaps("roll/decide/drain/round", "latecomers() >= LATECOMERS_EVICTED", "false")),
    guard("13: peers renew after a member's turn", Returns("roll/decide/gates/leases", "require_renewed_since_turn")),
    guard("13: and during its drain", Returns("roll/decide/gates/leases", "require_still_renewed")),
    guard("13: an etcd pod is inherited", Swaps("roll/health", "self.roll?.claims.get(id)", "None")),
    guard("14: critical pods go last", Swaps("roll/decide/drain/pods", "left.iter().any(|pod| pod.priority == Priority::Ordinary)", "false")),
    guard("14: evictions are paced", Returns("roll/workloads", "most_at_once", "u32::MAX / 2")),
    guard("14: an eviction counts before the watch shows it", Swaps("roll/decide/facts/census", "count(doomed)", "0")),
    guard("14: the roll ends when its pods serve", Returns("roll/decide/gates/workloads", "require_all_serving")),
    guard("14: only what the roll did is blamed", Returns("roll/decide/facts/blame", "excuse", "None")),
    guard("14: no wait for what a termination brings", Returns("roll/decide/facts/successors", "is_stranded", "false")),
    guard("14: a pod without a place costs one node", Returns("roll/decide/gates/pacing", "would_add_to_unplaced", "false")),
    guard("14: a crash during another's gap is no sign", Returns("roll/decide/facts/signs", "may_lack_a_dependency", "false")),
    guard("15: a lost journal does not pass the canary", Returns("roll/decide/phases/proof", "ensure_inherited_workloads_followed")),
    guard("14: a released pod waits for its successor", Returns("roll/decide/gates/pacing", "turn_of_released", "Turn::Evict")),
    guard("14: a released pod is given back", Returns("roll/decide/marks/pods", "ensure_restored")),
    guard("14: two pods run only where deploys do", Returns("roll/workloads", "why_no_surge", "None")),
    guard("15: the canary drains alone", Returns("roll/decide/gates/workloads", "require_canary_done")),
    guard("15: the old node stays", Returns("roll/decide/gates/workloads", "require_soaked", "Ok(true)")),
    guard("15: successors soak", Returns("roll/decide/follow", "has_soaked", "true")),
    guard("15: a silent watch proves no soak", Swaps("roll/decide/follow", "cx.require_synced_cache().is_ok()", "true")),
    guard("15: a late crash is noticed", Returns("roll/decide/follow", "relapse", "None")),
    guard("15: failing pods go home", Returns("roll/decide/retreat", "ensure_failing_pods_gone")),
    guard("15: a rejected target is not followed", Swaps("roll/decide/replan/targets", "progress.rejected.contains(target)", "false")),
    guard("15: a new node can take the pods", Returns("roll/decide/gates/replacement", "why_unfit", "None")),
    guard("an approval holds every update", Returns("roll/decide/phases/queued", "ensure_approved")),
    guard("so does a closed window", Returns("roll/decide/phases/queued", "ensure_window_open")),
    guard("some halts need a person", Returns("roll/admit", "needs_person", "false")),
    guard("replace leaves a stopped roll's updates alone", Returns("roll/state/requests", "is_dormant", "false")),
    guard("replace keeps the rules of a stopped roll", Returns("roll/admit", "why_no_interlude", "None")),
    guard("replace takes no earlier request along", Swaps("roll/state/requests", "self.deferred.append(&mut self.requested)", "()")),
    guard("replace does not wait for what waits for it", Returns("app/replacing", "why_not_joinable", "Ok(None)")),
    guard("replace spends no approval early", Swaps("roll/decide/gates/approval", "roll.is_prepared(group.role)", "true")),
    guard("a role's command is followed by a fresh read", Swaps("roll/decide/roles", "cx.require_read_after(&group.name, ended)", "Ok(())")),
    guard("--force-drain forces one node", Swaps("roll/decide/phases/draining", "update.may_be_forced", "cx.roll.updates.values().any(|it| it.may_be_forced)")),
    guard("a halt lets the group heal", Swaps("roll/decide/engine/driver", "self.roll.has_urgent_marks()", "false")),
    guard("a runner that was held up sends nothing", Swaps("runner/mod", "self.clock.now().duration_since(now) > DECISION_LASTS", "false")),
    guard("nor does it finish sending", Returns("runner/act", "unless_held_up", "sending.await")),
    guard("nor start a late eviction", Swaps("runner/act", "Instant::now() < closes", "true")),
    guard("a successor waits out the fence's grace", Swaps("runner/mod", "self.clock.sleep(FENCE_GRACE).await", "()")),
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


def mutate(copy: Path) -> None:
    for name in ("src", "migrations", "docs", "deploy"):
        shutil.copytree(ROOT / name, copy / name)
    (copy / "tests").mkdir()
    shutil.copy(ROOT / "tests/released-surface.txt", copy / "tests")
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


def cargo(copy: Path, *arguments: str) -> str:
    target = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target").resolve()
    flags = ("--locked", "--target-dir", str(target), "--message-format=json-render-diagnostics")
    done = subprocess.run(
        ["cargo", *arguments, *flags], cwd=copy, stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(f"the mutants do not compile; mend their edits in {__file__}")
    return done.stdout


def built(copy: Path, *arguments: str) -> Path:
    return Path(re.findall(r'"executable":"([^"]+)"', cargo(copy, *arguments))[-1])


def environment(number: int | None, **variables: str) -> dict[str, str]:
    return os.environ | variables | {"NODEROLL_MUTANT": str(number), "RUST_BACKTRACE": "0"}


def first_failure(number: int | None, simulator: Path, *filters: str) -> str | None:
    """Names the first test that fails, and spares the time that the others would take."""
    with subprocess.Popen(
        [simulator, *filters], env=environment(number), stdout=subprocess.PIPE, text=True
    ) as tests:
        for line in tests.stdout or ():
            if failed := re.fullmatch(r"test (\S+) \.\.\. FAILED\n", line):
                tests.kill()
                return failed[1]
    if tests.returncode != 0:
        sys.exit(f"the tests ended with {tests.returncode}, and none of them failed")
    return None


def fails_end_to_end(number: int, binary: Path, wrapper: Path, test: str) -> bool:
    # The test bed passes on no variable of its caller's.
    wrapper.write_text(f'#!/bin/sh\nNODEROLL_MUTANT={number} exec "{binary}" "$@"\n')
    wrapper.chmod(0o700)
    done = subprocess.run(
        [ROOT / "tests/run", "e2e", "-x", "-k", test],
        env=environment(number, NODEROLL=str(wrapper)),
        capture_output=True,
        check=False,
    )
    return done.returncode == 1


def main(wanted: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        mutate(copy)
        if wanted == ["--check"]:
            cargo(copy, "check")
            print(f"the edits of all {len(GUARDS)} guards apply")
            return 0
        simulator, binary = built(copy, "test", "--no-run", *OPTIMISED), built(copy, "build")
        quick = [word for name in SLOW for word in ("--skip", name)]
        if failed := first_failure(None, simulator, DAEMON_TESTS, *TESTS):
            sys.exit(f"{failed} fails with every guard in place")
        missed = 0
        for number, entry in enumerate(GUARDS):
            if wanted and not any(word in entry.name for word in wanted):
                continue
            if entry.regressions:
                simulated, end_to_end = entry.regressions
                failed = first_failure(number, simulator, simulated)
                if failed and not fails_end_to_end(number, binary, copy / "mutant", end_to_end):
                    failed = None
            elif entry.name.startswith(OF_THE_DAEMON):
                failed = first_failure(number, simulator, DAEMON_TESTS)
            else:
                failed = first_failure(number, simulator, *TESTS, *quick) or first_failure(
                    number, simulator, *SLOW
                )
            verdict = f"noticed  {entry.name}: {failed}" if failed else f"MISSED   {entry.name}"
            print(verdict, flush=True)
            missed += not failed
    print(f"{missed} missed")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
