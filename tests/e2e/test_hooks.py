"""The user's own commands."""

import os
import signal
import time
from pathlib import Path

from testbed import checks, clusters
from testbed.bed import CLUSTER
from testbed.waiting import wait_for

SECRET = "hunter2-token"


def test_hooks_get_their_values_from_the_environment_and_stay_out_of_the_journal(bed):
    workers = clusters.stale_workers(bed, size=1)
    log = bed.folder / "hooks"
    values = "$NODEROLL_HOOK $NODEROLL_CLUSTER $ASG_NAME $INSTANCE_ID $INSTANCE_NAME"
    command = f": {SECRET}; echo {values} >> {log}; printf 'said \\033[2J\\n'"
    flags = ["validation-command", "before-drain", "after-drain", "after-terminate"]

    run = bed.roll(*(f"--{flag}={command}" for flag in flags)).expect(0)

    (old,) = bed.old(workers)
    # The canary is validated while it is still there to go back to, and again once it is gone.
    proof = ["validate-before", "before-drain", "after-drain", "validate-after"]
    hooks = [*proof, "after-terminate", "validate-after"]
    expected = [f"{hook} {CLUSTER} {workers.name} {old.id} {old.node_name}" for hook in hooks]
    assert log.read_text().splitlines() == expected
    assert "said" in run.stderr
    assert "\x1b" not in run.output
    export = bed.noderoll("journal", "export").stdout
    assert export.count('"action":{"kind":"command"') == len(hooks)
    assert SECRET not in export + run.output + bed.noderoll("history").stdout


def test_a_failed_hook_halts_and_resume_runs_it_again_without_being_told(bed):
    workers = clusters.stale_workers(bed, size=1)
    before = checks.settings(bed)

    run = bed.roll("--after-drain", f"test -e {bed.folder}/ok || exit 7").expect(3)

    assert "after-drain" in run.stderr
    assert "exited with 7" in run.stderr
    assert bed.status()["halt"]["cause"] == "hook_failed"
    assert bed.timeline.of("terminate") == []
    (bed.folder / "ok").touch()
    bed.resume().expect(0)
    checks.assert_rolled(bed, before, workers)


def test_a_hook_that_overruns_is_killed_with_its_children(bed):
    clusters.stale_workers(bed, size=1)
    late = bed.folder / "late"

    run = bed.roll("--hook-timeout", "1s", "--before-drain", f"(sleep 3; touch {late}) & wait")

    assert "--hook-timeout" in run.expect(3).stderr
    time.sleep(3)
    assert not late.exists()
    assert bed.timeline.of("cordoned") == []


def test_a_hangup_stops_the_runner_and_its_hook_though_nobody_reads_the_output(bed):
    clusters.stale_workers(bed, size=1)
    pid, pipe = bed.folder / "pid", bed.folder / "pipe"
    os.mkfifo(pipe)
    hook = f"seq -f %01000g 200; echo $$ > {pid}; exec sleep 600"
    roll = ("roll", CLUSTER, "--yes", "--settle=0", "-o", "json", "--before-drain", hook)
    unread = ("env", "--default-signal=HUP", "sh", "-c", f'exec "$@" 1<>{pipe} 2>&1', "sh")
    run = bed.noderoll.start(*roll, under=unread)
    process = Path("/proc", run.until("the hook", lambda: pid.exists() and pid.read_text().strip()))
    assert bed.status()["runner"]

    run.signal(signal.SIGHUP)

    run.expect(3)
    assert bed.history()[-1]["event"] == "interrupted"
    wait_for("the hook's death", lambda: not (process / "cwd").exists())
    under_nohup = ("resume", "--before-drain", "kill -s HUP $PPID")
    bed.noderoll.start(*under_nohup, under=("nohup",)).expect(0)


def test_an_imported_journal_brings_no_command_with_it(bed):
    clusters.stale_workers(bed, size=1)
    bed.roll("--before-drain", "false").expect(3)
    export, elsewhere = bed.folder / "export", ("--journal", str(bed.folder / "elsewhere"))
    export.write_text(bed.noderoll("journal", "export").stdout)
    bed.noderoll("journal", "import", CLUSTER, str(export), *elsewhere)

    assert "not on this machine" in bed.resume(*elsewhere).expect(3).stderr
    bed.resume("--before-drain", "true", *elsewhere).expect(0)


def test_a_pause_lets_the_before_role_command_clean_up(bed):
    clusters.stale_workers(bed, size=1)
    lock = bed.folder / "state.lock"
    run = bed.roll("--before-role", f"trap 'sleep 1; rm {lock}' TERM; touch {lock}; sleep 600")
    run.until("the command", lock.exists)

    bed.noderoll("pause")

    run.expect(3)
    assert not lock.exists()
