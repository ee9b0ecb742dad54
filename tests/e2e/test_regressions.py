"""The three faults of other rollers that noderoll exists to prevent."""

import json
import signal
from collections import Counter

import pytest

from testbed import checks, clusters
from testbed.aws.model import Balancer
from testbed.bed import CLUSTER

ONE_MEMBER = ("--instance-group", "control-plane-us-east-1a")
WORKERS = ("--instance-group-roles", "node")


@pytest.mark.parametrize("crash", [False, True], ids=["uninterrupted", "killed"])
def test_bastion_before_control_plane(bed, crash):
    """kOps once went on to the control plane while the bastion was still away."""
    # Longer than a resumed roll distrusts AWS, so that only the guard can make it wait.
    bastion = clusters.kops_group(bed, "bastions", "bastion", boot_seconds=15 if crash else 6)
    master = clusters.control_plane(bed)[0]
    clusters.kops_group(bed, "nodes")
    bed.boot()
    clusters.outdate(bastion, master)
    before = checks.settings(bed)

    run = bed.roll()
    if crash:
        bed.timeline.on(("terminate",), run.kill)
        run.expect(-signal.SIGKILL)
        run = bed.resume()
    run.expect(0)

    checks.assert_rolled(bed, before, bastion, master)
    back = checks.healthy_at(bed, bed.new(bastion)[0])
    assert back < checks.touched_at(bed, bed.old(master)[0])


def test_bastion_before_control_plane_also_waits_for_the_cluster_to_validate(bed):
    bastion = clusters.kops_group(bed, "bastions", "bastion")
    master, other, _ = clusters.control_plane(bed)
    bed.boot()
    clusters.outdate(bastion, master)
    before = checks.settings(bed)
    bed.kubelet.failing_pods.add(f"kube-apiserver-{bed.old(other)[0].node_name}")
    # The bastion may be the only way in.
    bed.api.cut()

    run = bed.roll()
    run.until("the new bastion", lambda: bed.timeline.of("in_service"))
    bed.api.restore()
    assert not run.ended_within(8)
    assert bed.timeline.instances("cordoned", "terminate") == [bed.old(bastion)[0].id]
    bed.kubelet.failing_pods.clear()
    run.expect(0)

    checks.assert_rolled(bed, before, bastion, master)


@pytest.mark.parametrize("selection", [ONE_MEMBER, WORKERS], ids=["group", "roles"])
def test_selection_does_not_hide_high_availability(bed, selection):
    """kOps once took a filtered cluster for one with a single control-plane node."""
    masters = clusters.control_plane(bed, balancers=[Balancer("api")])
    workers = clusters.kops_group(bed, "nodes")
    bed.boot()
    clusters.outdate(*masters, workers)
    before = checks.settings(bed)
    selected = masters[0] if selection == ONE_MEMBER else workers

    seen = bed.plan(*selection)["control_plane"]
    assert (seen["members"], seen["highly_available"]) == (3, True)
    text = bed.noderoll("plan", CLUSTER, *selection).stdout
    assert "highly available" in text
    assert "downtime" not in text
    bed.roll(*selection).expect(0)

    checks.assert_rolled(bed, before, selected)
    if selected is masters[0]:
        # Only a lone API server is left in its load balancer to the end.
        assert bed.timeline.first("deregistered") < bed.timeline.first("terminate")


@pytest.mark.parametrize("selection", [ONE_MEMBER, WORKERS], ids=["group", "roles"])
def test_selection_does_not_hide_a_sick_member(bed, selection):
    masters = clusters.control_plane(bed)
    workers = clusters.kops_group(bed, "nodes")
    bed.boot()
    clusters.outdate(*masters, workers)
    (sick,) = bed.old(masters[2])
    bed.kubelet.set_ready(sick, ready=False)

    run = bed.roll(*selection, "--validation-timeout", "4s")

    assert run.wait(60) in (3, 4)
    assert any(name in run.stderr for name in (sick.id, sick.node_name, sick.group.name))
    assert bed.timeline.of("standby", "cordoned", "evicted", "terminate") == []


def test_instance_listed_twice(bed):
    """upgrade-manager once acted on each entry of a group's list of instances."""
    workers = clusters.stale_workers(bed, listed_twice=True)
    before = checks.settings(bed)
    old = sorted(instance.id for instance in bed.old(workers))

    assert sorted(update["instance"] for update in bed.plan()["updates"]) == old
    # Half of two is one at a time. Half of four would be both.
    run = bed.roll("--max-surge", "50%", "--log-format", "json").expect(0)

    checks.assert_rolled(bed, before, workers)
    assert bed.timeline.of("standby")[1].at > bed.timeline.first("terminate")
    assert bed.timeline.of("refused") == []
    assert sorted(update["instance"] for update in bed.status()["updates"]) == old
    lines = [json.loads(line) for line in run.stderr.splitlines()]
    logged = Counter((line["instance"], line["to"]) for line in lines if "to" in line)
    assert list(logged.values()) == [1] * 4 * len(old)
