"""Rolls that go well."""

from testbed import checks, clusters
from testbed.aws.model import Balancer, Spec
from testbed.bed import CLUSTER
from testbed.waiting import wait_for

STATES = ["Pending", "Terminating", "AwaitingReplacement", "Validating", "Done"]


def test_a_whole_kops_cluster_is_rolled_in_order_and_left_clean(bed):
    steady = clusters.kops_group(bed, "steady")
    neighbours = [
        clusters.kops_group(bed, "nodes", cluster=name)
        for name in (f"pre{CLUSTER}", f"{CLUSTER}.au", f"eu.{CLUSTER}")
    ]
    whole = clusters.stale_cluster(bed)
    clusters.outdate(*neighbours)
    whole.workers[0].suspended |= {"AZRebalance", "ScheduledActions"}
    someone_elses = {
        "metadata": {
            "annotations": {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
        },
        "spec": {"unschedulable": True, "taints": [{"key": "debug", "effect": "NoSchedule"}]},
    }
    bed.patch_node(bed.old(steady)[0], someone_elses)
    before = checks.settings(bed)

    bed.roll().expect(0)

    checks.assert_rolled(bed, before, *whole.groups)
    checks.assert_in_order(bed, whole)
    assert bed.timeline.of("refused") == []
    status = bed.status()
    assert (status["status"], status["runner"], status["marks"]) == ("Completed", None, [])
    transitions = [event for event in bed.history() if event["event"] == "transition"]
    assert len(status["updates"]) == len(bed.old(*whole.groups))
    for update in status["updates"]:
        assert bed.cloud.instances[update["replacement"]].group.name == update["group"]
        own = [event["to"] for event in transitions if event["instance"] == update["instance"]]
        assert own == STATES[1:]

    writes = bed.timeline.of("write"), bed.audit.writes()
    assert bed.plan()["updates"] == []
    bed.roll().expect(0)
    assert bed.timeline.of("write") == writes[0]
    assert all("/leases" in write.uri for write in bed.audit.writes()[len(writes[1]) :])


def test_a_self_managed_eks_cluster_is_rolled(bed):
    plain = clusters.eks_group(bed, "plain", "config-1")
    x86, arm = bed.cloud.add_template("x86"), bed.cloud.add_template("arm")
    overrides = {"m5.large": None, "m6g.large": Spec(arm, "$Default")}
    mixed = clusters.eks_group(bed, "mixed", Spec(x86), size=2, overrides=overrides)
    bed.boot()
    bed.deploy("web", replicas=3, min_available=2)
    plain.source = "config-2"
    x86.publish()
    arm.publish()
    before = checks.settings(bed)

    bed.roll().expect(0)

    checks.assert_rolled(bed, before, plain, mixed)
    assert bed.plan()["updates"] == []


def test_without_surge_one_worker_is_out_at_a_time(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)

    bed.roll("--max-surge", "0", "--max-unavailable", "1").expect(0)

    checks.assert_rolled(bed, before, workers)
    assert bed.timeline.of("standby") == []
    last_touch = max(checks.touched_at(bed, instance) for instance in bed.old(workers))
    assert checks.healthy_at(bed, bed.new(workers)[0]) < last_touch


def test_a_forced_roll_replaces_current_instances_once(bed):
    clusters.control_plane(bed, members=1)
    workers = clusters.kops_group(bed, "nodes", size=2)
    bed.boot()
    before = checks.settings(bed)

    bed.roll("--force", "--instance-group", "nodes").expect(0)

    checks.assert_rolled(bed, before, workers)


def test_a_single_control_plane_node_stays_in_its_load_balancer_and_is_ridden_out(bed):
    (master,) = clusters.control_plane(bed, members=1, balancers=[Balancer("api")])
    clusters.kops_group(bed, "nodes")
    bed.boot()
    clusters.outdate(master)
    before = checks.settings(bed)
    bed.timeline.on(("terminate",), bed.api.cut)

    run = bed.roll()
    run.until("the termination", lambda: bed.timeline.of("terminate"))
    wait_for("the replacement", lambda: bed.timeline.of("target_healthy"))
    assert not run.ended_within(3)
    bed.api.restore()
    run.expect(0)

    assert "downtime" in run.output
    assert "DeregisterTargets" not in bed.aws.calls
    checks.assert_rolled(bed, before, master)


def test_the_old_node_and_its_replacement_are_shielded_from_scale_down_for_the_update(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    run = bed.roll_into_a_drain()

    shield = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
    nodes = [node["metadata"] for node in bed.kube.items("/api/v1/nodes")]
    shielded = {node["name"] for node in nodes if shield in node.get("annotations", {})}
    draining = bed.cloud.instances[bed.timeline.of("evicted")[0].instance]
    assert shielded == {draining.node_name, bed.new(workers)[0].node_name}

    bed.kubelet.hold_pods = False
    run.expect(0)
    checks.assert_rolled(bed, before, workers)
