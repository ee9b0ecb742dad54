"""What a roll rides out, and what it halts for."""

import contextlib
import re

from testbed import checks, clusters
from testbed.bed import CLUSTER
from testbed.kube.forwarder import WatchForwarder
from testbed.waiting import wait_for

NO_CAPACITY = "We currently do not have sufficient m5.large capacity in the Availability Zone"


def test_a_blocking_budget_halts_the_roll_and_is_named(bed):
    workers = clusters.stale_workers(bed, size=1)
    bed.deploy("database", replicas=1, min_available=1)
    before = checks.settings(bed)
    (pod,) = (name for name in bed.workload_on(bed.old(workers)[0]) if "database" in name)

    run = bed.roll("--drain-timeout", "6s", "--ignore-preflight", "pdb").expect(3)

    status = bed.status()
    assert status["status"] == "Halted"
    for message in (run.stderr, status["halt"]["message"]):
        assert pod in message
        assert "database-budget" in message
    assert len(re.findall(r"\b1\b", status["halt"]["message"])) >= 2, "healthy and required counts"
    assert "noderoll resume" in run.stderr
    assert bed.timeline.of("terminate") == []

    bed.kube.delete("/apis/policy/v1/namespaces/default/poddisruptionbudgets/database-budget")
    bed.resume().expect(0)
    checks.assert_rolled(bed, before, workers)


def test_no_capacity_halts_the_roll_and_quotes_the_scaling_activity(bed):
    workers = clusters.stale_workers(bed, launch_failure=NO_CAPACITY)
    before = checks.settings(bed)

    run = bed.roll("--validation-timeout", "10s").expect(3)

    assert NO_CAPACITY in run.stderr
    assert workers.name in run.stderr
    assert "noderoll resume" in run.stderr
    assert bed.timeline.of("cordoned", "evicted", "terminate") == []

    workers.launch_failure = None
    bed.resume().expect(0)
    checks.assert_rolled(bed, before, workers)


def test_a_bad_image_costs_no_old_node_and_resume_after_a_revert_removes_the_dud(bed):
    workers = clusters.stale_workers(bed)
    workers.template.broken.add(2)
    workers.source.version = "$Default"
    before = checks.settings(bed)

    run = bed.roll("--validation-timeout", "15s").expect(3)

    (dud,) = bed.new(workers)
    assert dud.id in run.stderr
    assert bed.timeline.of("cordoned", "evicted", "terminate") == []

    workers.template.default = 1
    bed.resume().expect(0)
    assert not dud.alive or dud.lifecycle == "Terminating"
    checks.assert_terminations_safe(bed)
    serving = checks.serving(bed, workers)
    assert [instance.stale for instance in serving] == [False, False]
    assert checks.settings(bed) == before
    assert bed.status()["status"] == "Completed"


def test_throttling_and_lost_replies_are_ridden_out(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    bed.aws.faults.throttle_every = 5
    bed.aws.faults.lose_reply = {
        "DescribeAutoScalingGroups",
        "EnterStandby",
        "SuspendProcesses",
        "TerminateInstanceInAutoScalingGroup",
    }

    bed.roll().expect(0)

    assert bed.aws.throttled > 0
    assert bed.aws.faults.lose_reply == set()
    checks.assert_rolled(bed, before, workers)
    checks.assert_surged(bed, workers)


def test_an_api_outage_longer_than_the_lease_is_ridden_out(bed):
    masters = clusters.control_plane(bed)
    bed.boot()
    clusters.outdate(*masters[:2])
    before = checks.settings(bed)
    bed.timeline.on(("terminate",), bed.api.cut)

    run = bed.roll()
    run.until("the first termination", lambda: bed.timeline.of("terminate"))
    assert not run.ended_within(18)
    assert len(bed.timeline.of("terminate")) == 1
    bed.api.restore()
    run.expect(0)

    checks.assert_rolled(bed, before, *masters[:2])
    checks.assert_one_at_a_time(bed, *masters[:2])


def test_cloudonly_rolls_in_order_with_the_api_down(bed):
    bastion = clusters.kops_group(bed, "bastions", "bastion")
    workers = clusters.stale_workers(bed)
    groups = list(bed.cloud.groups.values())
    clusters.outdate(*(group for group in groups if group is not workers))
    before = checks.settings(bed)
    bed.api.cut()

    run = bed.roll("--cloudonly").expect(0)

    assert "cloudonly" in run.output
    checks.assert_rolled(bed, before, *groups, drained=False)
    order = [bed.cloud.instances[name].group for name in bed.timeline.instances("terminate")]
    assert order == [bastion, groups[1], workers, workers]


def test_a_node_that_is_not_ready_goes_first_though_its_pods_never_finish(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    dead = max(bed.old(workers), key=lambda instance: instance.id)
    bed.kubelet.set_ready(dead, ready=False)

    bed.roll().expect(0)

    checks.assert_rolled(bed, before, workers, drained=False)
    first, second = bed.timeline.of("terminate")
    assert first.instance == dead.id
    assert set(first.pods) <= {event.detail for event in bed.timeline.of("evicted")}
    assert second.pods == ()


def test_cloudonly_as_a_way_past_an_outage_lasts_for_one_run(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    bed.roll_into_a_drain().kill()
    bed.resume("--cloudonly", "--settle", "1h", "--pause-after", "canary")
    wait_for("the undrained termination", lambda: bed.timeline.of("terminate"))
    bed.noderoll("pause", CLUSTER)
    bed.kubelet.hold_pods = False

    run = bed.resume("--settle", "500ms", "--pause-after", "none").expect(0)

    assert "WITHOUT" not in run.stderr
    assert bed.timeline.instances("cordoned") == bed.timeline.instances("terminate")
    checks.assert_rolled(bed, before, workers, drained=False)


def test_no_node_is_taken_out_while_the_watches_are_silent(bed):
    workers = clusters.stale_workers(bed, size=1)
    before = checks.settings(bed)
    with contextlib.closing(WatchForwarder(bed.kube)) as forwarder:
        run = bed.roll("--max-surge", "0", "--api-server", forwarder.url)

        run.until("the roll to start", lambda: "started a roll" in run.stderr)
        run.until("status to blame the watch", lambda: "silent" in str(bed.status()), timeout=20)
        assert bed.timeline.of("cordoned", "evicted", "terminate") == []

        forwarder.flowing.set()
        run.expect(0)
    checks.assert_rolled(bed, before, workers)
