"""What would stop a roll is named before the first change."""

import pytest

from testbed import checks, clusters
from testbed.aws.model import Balancer
from testbed.bed import CLUSTER
from testbed.kube import manifests
from testbed.waiting import wait_for

BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles/noderoll"
VOLUMES = "/api/v1/persistentvolumes"


def found(bed, kind, *flags, code):
    plan = bed.noderoll("plan", CLUSTER, "-o", "json", *flags, code=code).json()
    return {finding["check"]: " ".join(finding.values()) for finding in plan[kind]}


def assert_blocked(bed, check, *names):
    assert list(found(bed, "blockers", code=4)) == [check]
    run = bed.roll().expect(4)
    for name in (*names, f"--ignore-preflight {check}"):
        assert name in run.stderr
    checks.assert_untouched(bed)
    assert not bed.noderoll.journal.exists()
    for ignored in (check, "all"):
        assert check in found(bed, "warnings", "--ignore-preflight", ignored, code=0)


def test_a_cluster_with_nothing_in_the_way_has_no_finding(bed):
    workers = clusters.stale_workers(bed)
    workers.refreshes = ["Successful"]

    plan = bed.plan()

    assert (len(plan["updates"]), plan["blockers"], plan["warnings"]) == (2, [], [])


def test_a_budget_that_can_never_allow_an_eviction(bed):
    workers = clusters.stale_workers(bed, size=1)
    bed.deploy("database", replicas=1, min_available=1)
    wait_for(
        "its status", lambda: bed.kube.get(f"{BUDGETS}/database-budget")["status"]["expectedPods"]
    )
    (node,) = bed.old(workers)
    (pod,) = (name for name in bed.workload_on(node) if "database" in name)

    assert_blocked(bed, "pdb", "database-budget", pod, node.node_name)
    assert "pdb" in found(bed, "warnings", "--on-drain-timeout", "skip", code=0)
    assert found(bed, "blockers", "--instance-group-roles", "master", "--force", code=0) == {}
    assert "pdb" in found(bed, "blockers", "--ignore-preflight", "rbac", code=4)


def test_a_pod_under_two_budgets(bed):
    clusters.stale_workers(bed)
    second = manifests.budget("second", min_available=0)
    second["spec"]["selector"] = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
    bed.control_plane.apply(second)

    assert_blocked(bed, "pdb-overlap", "web-budget", "second-budget")


def test_a_missing_kubernetes_permission(bed):
    clusters.stale_workers(bed)
    rules = bed.kube.get(ROLES)["rules"]
    bed.kube.patch(ROLES, {"rules": [r for r in rules if r.get("resources") != ["pods/eviction"]]})
    try:
        assert_blocked(bed, "rbac", "create pods/eviction")
    finally:
        bed.kube.patch(ROLES, {"rules": rules})


@pytest.mark.parametrize("process", ["Launch", "Terminate", "AddToLoadBalancer"])
def test_a_suspended_process(bed, process):
    workers = clusters.stale_workers(bed)
    workers.suspended.add(process)

    assert_blocked(bed, "suspended-process", workers.name, process)


def test_an_instance_refresh(bed):
    workers = clusters.stale_workers(bed)
    workers.refreshes = ["Baking", "Successful"]

    assert_blocked(bed, "instance-refresh", workers.name, "Baking")


@pytest.mark.parametrize("roller", ["upgrade-manager", "eks-rolling-update", "cyclops"])
def test_another_roller_at_work(bed, roller):
    workers = clusters.stale_workers(bed)
    instance = bed.old(workers)[0]
    if roller == "upgrade-manager":
        instance.tags["upgrademgr.keikoproj.io/state"] = "in-progress"
    elif roller == "cyclops":
        annotations = {"cyclops.atlassian.com/annotation-managed": "true"}
        bed.patch_node(instance, {"metadata": {"annotations": annotations}})
    else:
        workers.tags["eks-rolling-update:desired_capacity"] = "4"

    assert_blocked(bed, "other-roller", workers.name, roller)


def test_a_surge_that_would_take_the_last_target(bed):
    clusters.stale_workers(bed, size=1, balancers=[Balancer("ingress")])

    assert_blocked(bed, "last-target", "ingress")
    assert found(bed, "blockers", "--max-surge", "0", code=0) == {}


def test_a_group_whose_instances_are_not_nodes(bed):
    clusters.stale_workers(bed)
    etcd = clusters.kops_group(bed, "etcd", size=2)
    etcd.joins = False
    wait_for("them", lambda: all(i.lifecycle == "InService" for i in bed.cloud.all()))
    clusters.outdate(etcd)

    assert_blocked(bed, "no-nodes", etcd.name)


def test_an_unknown_check_is_a_usage_error(bed):
    assert (
        "pdb-overlap" in bed.noderoll("plan", CLUSTER, "--ignore-preflight", "pbd", code=2).stderr
    )


def test_what_only_might_hurt_is_a_warning_and_stops_nothing(bed):
    workers = clusters.stale_workers(bed)
    clusters.outdate(*(group for group in bed.cloud.groups.values() if group is not workers))
    first, second = bed.old(workers)
    first.protected = True
    newer = {"status": {"nodeInfo": {"kubeletVersion": "v1.99.0"}}}
    bed.kube.patch(f"/api/v1/nodes/{second.node_name}/status", newer)
    zonal = {"key": "topology.ebs.csi.aws.com/zone", "operator": "In", "values": [first.zone]}
    volume = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"},
        "claimRef": {"namespace": "default", "name": "data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zonal]}]}},
    }
    bed.kube.create(VOLUMES, {"metadata": {"generateName": "data-"}, "spec": volume})
    pod = manifests.app("scratch", 1)["spec"]["template"]["spec"] | {"nodeName": first.node_name}
    pod["volumes"] = [
        {"name": "tmp", "emptyDir": {}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
    ]
    bed.kube.create(
        "/api/v1/namespaces/default/pods", {"metadata": {"name": "scratch"}, "spec": pod}
    )
    bed.aws.faults.withheld.add("autoscaling:DescribeScalingActivities")
    before = checks.settings(bed)

    warnings = found(bed, "warnings", code=0)

    expected = {
        "iam": "DescribeScalingActivities",
        "unmanaged-pod": "default/scratch",
        "empty-dir": "default/scratch",
        "volume-zone": first.zone,
        "protected-instance": first.id,
        "control-plane": "downtime",
        "version-skew": "1.99",
    }
    assert {check: name for check, name in expected.items() if name in warnings[check]} == expected
    assert warnings.keys() == expected.keys()
    assert "default/scratch" in bed.roll().expect(0).output
    checks.assert_rolled(bed, before, *bed.cloud.groups.values())
    bed.kube.delete(VOLUMES)


def test_a_karpenter_node_pool_is_listed_as_skipped(bed):
    clusters.stale_workers(bed)
    node = {"name": "karpenter-1", "labels": {"karpenter.sh/nodepool": "spot"}}
    bed.kube.create("/api/v1/nodes", {"metadata": node})

    (skipped,) = bed.plan()["skipped"]

    assert skipped["group"] == "spot"
    assert "Karpenter" in skipped["reason"]
