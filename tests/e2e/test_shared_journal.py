"""The journal in S3: machines that vanish, runners that freeze, and a store that misbehaves."""

import itertools
import shutil
import signal

import pytest

from testbed import checks, clusters
from testbed.aws.s3 import BUCKET
from testbed.bed import CLUSTER

TERMINATION = b'"action":{"kind":"terminate"'


@pytest.fixture(autouse=True)
def shared(bed, s3):
    bed.noderoll.env["NODEROLL_JOURNAL_URL"] = f"s3://{BUCKET}"


def new_machine(bed):
    bed.noderoll.env["NODEROLL_JOURNAL"] = str(bed.folder / f"disk-{len(bed.noderoll.runs)}")


def test_a_whole_roll_survives_losing_its_machine_every_few_appends(bed, s3):
    whole = clusters.stale_cluster(bed)
    before = checks.settings(bed)
    s3.put(f"{CLUSTER}/config", "kOps's own")

    losses, run = 0, bed.roll()
    while True:
        appends, fatal = itertools.count(1), 4 + losses % 5

        def lose(body, run=run, appends=appends, fatal=fatal):
            # After the last event, nothing would be left to resume.
            if next(appends) == fatal and b'"event":"completed"' not in body:
                run.kill()

        s3.on_write = lose
        if run.wait() != -signal.SIGKILL:
            break
        losses += 1
        assert losses < 100, "the roll makes no progress"
        shutil.rmtree(bed.noderoll.journal)
        run = bed.resume()

    run.expect(0)
    assert losses > 2 * len(bed.original)
    checks.assert_rolled(bed, before, *whole.groups)
    checks.assert_in_order(bed, whole)
    assert [key for key in s3.names() if not key.startswith(f"{CLUSTER}.noderoll/")] == [
        f"{CLUSTER}/config"
    ]
    assert "DELETE" not in [method for method, _ in s3.requests]


@pytest.mark.parametrize("successor", ["resume", "abort"])
def test_a_frozen_runner_that_was_taken_over_does_nothing_when_it_wakes(bed, s3, successor):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    first, frozen = bed.roll(), []

    def freeze(body):
        if TERMINATION in body and not frozen:
            first.signal(signal.SIGSTOP)
            frozen.append(body)

    s3.on_write = freeze
    first.until("its first termination to be recorded", lambda: frozen)
    new_machine(bed)
    bed.noderoll(successor, timeout=180)
    done = bed.timeline.of("write"), bed.audit.evictions(), bed.history()

    first.signal(signal.SIGCONT)

    assert first.wait() == {"resume": 0, "abort": 3}[successor]
    assert (bed.timeline.of("write"), bed.audit.evictions(), bed.history()) == done
    if successor == "resume":
        checks.assert_rolled(bed, before, workers)
    else:
        checks.assert_restored(bed, before, workers)


def test_a_machine_with_an_empty_disk_reads_pauses_and_aborts_a_live_roll(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    run = bed.roll_into_a_drain()

    new_machine(bed)
    assert bed.noderoll("status", "-o", "json").json()["status"] == "Running"
    new_machine(bed)
    bed.noderoll("pause")
    bed.kubelet.hold_pods = False

    assert "Paused by" in run.expect(3).stderr
    assert bed.timeline.of("terminate") == []
    new_machine(bed)
    bed.noderoll("abort")
    checks.assert_restored(bed, before, workers)
    new_machine(bed)
    assert bed.history()[-1]["event"] == "aborted"


def test_every_reply_of_s3_is_ridden_out_and_nothing_is_done_while_it_is_away(bed, s3):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    s3.failures = [(409, False), (500, True), (503, False), (500, False), (500, True)]
    run = bed.roll_into_a_drain()
    assert s3.failures == []

    s3.is_away, bed.kubelet.hold_pods = True, False
    complaints = run.stderr.count("SlowDown")
    run.until("seven tries", lambda: run.stderr.count("SlowDown") >= complaints + 7)

    assert bed.timeline.of("terminate") == []
    s3.is_away = False
    run.expect(0)
    checks.assert_rolled(bed, before, workers)
    new_machine(bed)
    bed.noderoll("journal", "verify")


def test_a_bucket_that_is_missing_or_refuses_stops_the_roll_before_any_change(bed, s3):
    clusters.stale_workers(bed, size=1)

    assert "NoSuchBucket" in bed.roll("--journal-url", "s3://missing").expect(1).stderr
    assert "s3://" in bed.roll("--journal-url", "https://example.com").expect(2).stderr
    s3.failures = [(403, False)]
    assert "AccessDenied" in bed.roll().expect(1).stderr

    checks.assert_untouched(bed)


@pytest.mark.parametrize("was_shared", [True, False])
def test_repair_fetches_a_shared_journal_again_and_salvages_one_that_never_was(bed, was_shared):
    clusters.stale_workers(bed, size=1)
    bed.roll(env={} if was_shared else {"NODEROLL_JOURNAL_URL": None}).expect(0)
    (bed.noderoll.journal / CLUSTER / "head.json").unlink()

    repair = bed.noderoll("journal", "repair", CLUSTER)

    assert ("fetched again" in repair.stderr) == was_shared
    assert bed.status()["status"] == "Completed"


def test_a_bucket_with_object_lock_takes_the_journal(bed, s3):
    s3.has_object_lock = True
    clusters.outdate(clusters.kops_group(bed, "nodes"))

    bed.roll("--cloudonly", "--journal-url", f"s3://{BUCKET}/journals").expect(0, timeout=60)

    assert any(name.endswith(".jsonl") for name in s3.names())
