"""kill -9, and the gentler signals."""

import random
import signal

import pytest

from testbed import checks, clusters


def test_a_whole_roll_survives_a_kill_between_each_write_and_its_reply(bed):
    whole = clusters.stale_cluster(bed)
    before = checks.settings(bed)

    kills = 0
    run = bed.roll()
    while True:
        bed.kill_at_next_write(run)
        if run.wait() != -signal.SIGKILL:
            break
        kills += 1
        assert kills < 40, "the roll makes no progress"
        run = bed.resume() if kills % 2 else bed.roll()

    run.expect(0)
    assert kills >= len(bed.original)
    checks.assert_rolled(bed, before, *whole.groups)
    checks.assert_in_order(bed, whole)
    assert [event["event"] for event in bed.history()].count("roll_started") == 1


@pytest.mark.parametrize("seed", [1, 2])
def test_a_whole_roll_survives_kills_at_random_times(bed, seed):
    whole = clusters.stale_cluster(bed)
    before = checks.settings(bed)
    chance = random.Random(seed)

    run = bed.roll()
    while not run.ended_within(chance.uniform(0.2, 4)) and len(bed.noderoll.runs) <= 15:
        # A kill after the last event would leave nothing to resume.
        if len(bed.timeline.of("terminate")) == len(bed.original):
            break
        run.kill()
        run = bed.roll()

    run.expect(0)
    assert len(bed.noderoll.runs) > 3
    checks.assert_rolled(bed, before, *whole.groups)
    checks.assert_in_order(bed, whole)


@pytest.mark.parametrize("moment", ["cordoned", "evicted"])
def test_a_roll_killed_during_a_drain_finishes_it(bed, moment):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    run = bed.roll()
    bed.timeline.on((moment,), run.kill)
    run.expect(-signal.SIGKILL)
    assert bed.status()["runner"] is None

    bed.resume().expect(0)

    checks.assert_rolled(bed, before, workers)
    checks.assert_surged(bed, workers)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_stops_the_roll_at_once_and_it_resumes(bed, number):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    run = bed.roll_into_a_drain()

    run.signal(number)

    run.expect(3, timeout=5)
    assert "noderoll resume" in run.stderr
    bed.kubelet.hold_pods = False
    bed.resume().expect(0)
    checks.assert_rolled(bed, before, workers)
