"""A control-plane member that is down or missing, though no group and no Node says so."""

from pathlib import Path

import pytest

from testbed import checks, clusters
from testbed.bed import CLUSTER
from testbed.kube import manifests
from testbed.kube.audit import Audit

FIRST_ROLES = Path(__file__).parent / "fixtures/rbac-0.1.0.yaml"


@pytest.fixture
def members(bed):
    """Three, of which the first is stale."""
    groups = clusters.control_plane(bed)
    bed.boot()
    clusters.outdate(groups[0])
    return groups


def blockers(bed, *flags):
    plan = bed.noderoll("plan", CLUSTER, "-o", "json", *flags, code=4).json()
    return [(found["check"], found["object"]) for found in plan["blockers"]], plan["control_plane"]


def test_no_member_is_touched_while_a_peer_does_not_renew_its_lease(bed, members):
    before = checks.settings(bed)
    (silent,) = bed.old(members[2])
    bed.kubelet.silent.add(silent.id)

    run = bed.roll()

    run.until("the wait", lambda: f"({silent.id}) to renew its node's Lease" in run.stderr)
    assert not run.ended_within(3)
    assert bed.timeline.of("cordoned", "terminate") == []
    bed.kubelet.silent.clear()
    run.expect(0)
    checks.assert_rolled(bed, before, members[0])


def test_under_the_first_roles_leases_are_only_warned_of(bed, members):
    before = checks.settings(bed)
    token = bed.control_plane.grant_apart("first", FIRST_ROLES)
    bed.control_plane.write_kubeconfig(bed.folder / "kubeconfig", bed.api.port, token)

    run = bed.roll().expect(0)

    assert "kube-node-lease" in run.stdout
    checks.assert_rolled(bed, before, members[0])
    bed.audit = Audit(bed.control_plane.audit_log)


def test_an_added_etcd_cluster_is_asked_only_of_the_members_that_have_it(bed, members):
    bed.kubelet.static_pods = (*manifests.STATIC_PODS, "etcd-manager-cilium")
    bed.roll().expect(0)
    clusters.outdate(members[1])

    bed.noderoll("validate", CLUSTER)
    bed.roll("--validation-timeout", "20s").expect(0)

    assert len(bed.timeline.of("terminate")) == 2


def test_a_member_whose_group_has_lost_its_tags_is_refused(bed, members):
    (stray,) = bed.old(members[2])
    del members[2].tags["k8s.io/role/control-plane"], members[2].tags["k8s.io/role/master"]
    whole = {"members": 3, "highly_available": True}
    assert blockers(bed) == ([("member-role", members[2].name)], whole)

    members[2].tags.clear()

    assert blockers(bed) == ([("missing-member", f"node {stray.node_name}")], whole)
    assert stray.id in bed.noderoll("validate", CLUSTER, code=1).stdout
    bed.roll().expect(4)
    checks.assert_untouched(bed)


def test_a_member_that_the_state_store_has_and_aws_lacks_is_refused(bed, members):
    names = [group.tags["kops.k8s.io/instancegroup"] for group in members]
    listed = ", ".join(f"{{instanceGroup: {name}}}" for name in [*names, "gone"])
    manifest = "{{apiVersion: kops.k8s.io/v1alpha2, kind: {}, metadata: {{name: {}}}, spec: {}}}"
    documents = [
        manifest.format("Cluster", CLUSTER, f"{{etcdClusters: [{{etcdMembers: [{listed}]}}]}}"),
        manifest.format("InstanceGroup", names[1], "{role: Master, minSize: 2}"),
        manifest.format("InstanceGroup", "karpenter", "{role: Node, manager: Karpenter}"),
        manifest.format("InstanceGroup", "unbuilt", "{role: Node}"),
    ]
    (bed.folder / "kops.yaml").write_text("\n---\n".join(documents))

    found, control_plane = blockers(bed, "-f", "kops.yaml")

    assert found == [("missing-member", f"instance group {name}") for name in (names[1], "gone")]
    assert control_plane["members"] == 5
    warnings = bed.plan("-f", "kops.yaml", "--ignore-preflight", "missing-member")["warnings"]
    missing = [found["object"] for found in warnings if found["check"] == "missing-group"]
    assert missing == ["instance group unbuilt"]
