"""Pause, abort, approval points, and two runners."""

import signal
import time

import pytest

from testbed import checks, clusters
from testbed.aws.model import Balancer
from testbed.bed import CLUSTER
from testbed.kube import manifests

either_runner = pytest.mark.parametrize("alive", [True, False], ids=["runner", "no-runner"])


def recorded(bed, name):
    return [event for event in bed.history() if event["event"] == name]


def roll_to_a_canary_that_never_joins(bed, workers):
    workers.template.publish(broken=True)
    run = bed.roll()
    run.until("the canary to run", lambda: bed.timeline.of("in_service"))
    return run


def assert_aborted(bed, before, workers):
    checks.assert_restored(bed, before, workers)
    status = bed.status()
    assert (status["status"], status["marks"]) == ("Aborted", [])
    assert recorded(bed, "abort_requested")[0]["by"]


@either_runner
def test_nothing_is_evicted_or_terminated_after_pause_returns(bed, alive):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    run = bed.roll_into_a_drain()
    if not alive:
        run.kill()

    bed.noderoll("pause", CLUSTER)
    paused_at = time.time()
    bed.kubelet.hold_pods = False

    run.expect(3 if alive else -signal.SIGKILL, timeout=30)
    assert bed.status()["status"] == "Paused"
    assert recorded(bed, "paused")[0]["by"]
    # A job that restarts repeats its command, and that is nobody's decision to go on.
    assert "noderoll resume" in bed.roll().expect(3).stderr
    assert [request for request in bed.audit.evictions() if request.at > paused_at] == []
    assert bed.timeline.of("terminate") == []

    bed.resume().expect(0)
    checks.assert_rolled(bed, before, workers)


def test_pause_after_canary_holds_for_approval(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)

    run = bed.roll("--pause-after", "canary").expect(3)

    status = bed.status()
    assert status["status"] == "Paused"
    assert "noderoll resume" in run.stderr
    assert checks.healthy_at(bed, bed.new(workers)[0]) < time.time()
    assert len(set(bed.timeline.instances("cordoned", "terminate"))) <= 1

    bed.resume().expect(0)
    checks.assert_rolled(bed, before, workers)


@either_runner
def test_abort_puts_a_group_with_no_room_back_exactly(bed, alive):
    workers = clusters.stale_workers(bed, balancers=[Balancer("ingress")])
    assert workers.min == workers.max
    workers.suspended.add("ScheduledActions")
    someone_elses = {
        "metadata": {
            "labels": {manifests.EXCLUDED: "true"},
            "annotations": {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"},
        },
        "spec": {"taints": [{"key": "debug", "effect": "PreferNoSchedule"}]},
    }
    for instance in bed.old(workers):
        bed.patch_node(instance, someone_elses)
    before = checks.settings(bed)
    run = roll_to_a_canary_that_never_joins(bed, workers)
    if not alive:
        run.kill()

    bed.noderoll("abort", CLUSTER, timeout=180)

    run.expect(3 if alive else -signal.SIGKILL, timeout=10)
    assert_aborted(bed, before, workers)
    assert bed.timeline.of("evicted") == []


def test_abort_can_be_killed_after_each_write_and_run_again(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    roll_to_a_canary_that_never_joins(bed, workers).kill()

    for _ in range(15):
        run = bed.noderoll.start("abort", CLUSTER)
        bed.kill_at_next_write(run)
        if run.wait() != -signal.SIGKILL:
            break

    run.expect(0)
    assert_aborted(bed, before, workers)


def test_abort_during_a_drain_takes_the_old_node_back(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    bed.roll_into_a_drain().kill()
    bed.kubelet.hold_pods = False

    bed.noderoll("abort", CLUSTER, timeout=180)

    assert_aborted(bed, before, workers)


def test_abort_when_the_replacement_never_launched(bed):
    workers = clusters.stale_workers(bed, launch_failure="Insufficient capacity")
    before = checks.settings(bed)
    run = bed.roll()
    run.until("the surge", lambda: bed.timeline.of("standby"))

    bed.noderoll("abort", CLUSTER, timeout=180)

    run.expect(3, timeout=10)
    assert_aborted(bed, before, workers)


@pytest.mark.parametrize("journal", ["journal", "elsewhere"], ids=["same-journal", "other-journal"])
def test_a_second_runner_is_turned_away_and_told_who_holds_the_cluster(bed, journal):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    first = bed.roll_into_a_drain()

    second = bed.roll("--journal", str(bed.folder / journal)).expect(5, timeout=30)

    assert bed.status()["roll"] in second.stderr
    bed.kubelet.hold_pods = False
    first.expect(0)
    checks.assert_rolled(bed, before, workers)
