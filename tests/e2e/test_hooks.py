"""The user's own commands."""

import time

from testbed import checks, clusters
from testbed.bed import CLUSTER

SECRET = "hunter2-token"


def test_hooks_get_their_values_from_the_environment_and_stay_out_of_the_journal(bed):
    workers = clusters.stale_workers(bed, size=1)
    log = bed.folder / "hooks"
    values = "$NODEROLL_HOOK $NODEROLL_CLUSTER $ASG_NAME $INSTANCE_ID $INSTANCE_NAME"
    command = f": {SECRET}; echo {values} >> {log}; printf 'said \\033[2J\\n'"
    flags = ["validation-command", "before-drain", "after-drain", "after-terminate"]

    run = bed.roll(*(f"--{flag}={command}" for flag in flags)).expect(0)

    (old,) = bed.old(workers)
    hooks = ["validate-before", *flags[1:], "validate-after"]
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


def test_an_imported_journal_brings_no_command_with_it(bed):
    clusters.stale_workers(bed, size=1)
    bed.roll("--before-drain", "false").expect(3)
    export, elsewhere = bed.folder / "export", ("--journal", str(bed.folder / "elsewhere"))
    export.write_text(bed.noderoll("journal", "export").stdout)
    bed.noderoll("journal", "import", CLUSTER, str(export), *elsewhere)

    assert "not on this machine" in bed.resume(*elsewhere).expect(3).stderr
    bed.resume("--before-drain", "true", *elsewhere).expect(0)
