"""A cluster as `kops create cluster --bastion` makes it: one member, its add-ons, and its hooks."""

from testbed import checks, clusters
from testbed.aws.model import Hook
from testbed.kube import addons, manifests
from testbed.waiting import wait_for

DEPLOYMENTS = "/apis/apps/v1/namespaces/kube-system/deployments"
FIRST_POLICY_LACKS = {
    "autoscaling:CompleteLifecycleAction",
    "autoscaling:DescribeLaunchConfigurations",
    "ec2:DescribeImages",
}


def are_add_ons_up(bed):
    pods = bed.kube.items("/api/v1/namespaces/kube-system/pods")
    return all(map(manifests.is_serving, pods)) and all(
        each["status"].get("availableReplicas") == each["spec"]["replicas"]
        for each in bed.kube.items(DEPLOYMENTS)
    )


def test_the_default_cluster_rolls_without_waiting_out_a_hook(bed):
    bed.kubelet.static_pods = addons.STATIC_PODS
    bastion, (member,) = (
        clusters.kops_group(bed, "bastions", "bastion"),
        clusters.control_plane(bed, 1),
    )
    groups = [bastion, member, clusters.kops_group(bed, "nodes", size=2)]
    for group in groups:
        group.hook = Hook(f"{group.tags['kops.k8s.io/instancegroup']}-NTHLifecycleHook", 300)
    bed.boot()
    for manifest in addons.everything():
        bed.control_plane.apply(manifest)
    wait_for("the add-ons", lambda: are_add_ons_up(bed))
    clusters.outdate(*groups)
    before = checks.settings(bed)
    (old,) = bed.old(member)
    member.boot_seconds = 4

    run = bed.roll("--soak", "1s")
    # The API goes with the only member, and comes back with its replacement.
    run.until("the member's end", lambda: bed.timeline.of("terminate", instance=old.id))
    bed.api.cut()
    run.until("its replacement", lambda: any(i.lifecycle == "InService" for i in bed.new(member)))
    bed.api.restore()

    # One hook that ran out would take longer than this.
    run.expect(0, timeout=240)
    checks.assert_rolled(bed, before, *groups, drained=False)
    assert bed.aws.calls.count("CompleteLifecycleAction") == 4
    left = {pod.rsplit("-", 2)[0] for event in bed.timeline.of("terminate") for pod in event.pods}
    assert left <= {"ebs-csi-controller", "cilium-operator"}
    evicted = [event.detail for event in bed.timeline.of("evicted", instance=old.id)]
    assert len(evicted) == 4
    wait_for("the add-ons to be back", lambda: are_add_ons_up(bed), timeout=10)


def test_under_the_first_policy_the_hook_is_counted_and_runs_out(bed):
    bastion = clusters.kops_group(bed, "bastions", "bastion", hook=Hook("b-NTHLifecycleHook", 4))
    clusters.idle_workers(bed)
    clusters.outdate(bastion)
    before, allowed = checks.settings(bed), bed.plan()
    bed.aws.faults.withheld = FIRST_POLICY_LACKS

    plan = bed.plan()

    assert allowed["warnings"] == []
    assert [warning["check"] for warning in plan["warnings"]] == ["iam", "termination-hook"]
    assert plan["estimated_seconds"] == allowed["estimated_seconds"] + 4
    assert "CompleteLifecycleAction" in bed.roll().expect(0).stderr
    checks.assert_rolled(bed, before, bastion)
    assert bed.aws.calls.count("CompleteLifecycleAction") == 1
    assert bed.timeline.first("gone") > bed.timeline.first("terminate") + 4


def test_anyone_elses_hook_is_left_alone_and_a_retained_instance_halts(bed):
    workers = clusters.stale_workers(bed, size=1, hook=Hook("backup", 1, retains=True))

    bed.roll().expect(3)

    (old,) = bed.old(workers)
    halt = bed.status()["halt"]
    assert (halt["cause"], old.id in halt["message"]) == ("instance_retained", True)
    assert "CompleteLifecycleAction" not in bed.aws.calls
    assert "retained-instance" in [finding["check"] for finding in bed.plan("--force")["warnings"]]
    workers.hook = None
    old.enter("Terminating")
    bed.resume().expect(0)
