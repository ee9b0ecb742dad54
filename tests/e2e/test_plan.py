"""Discovery and drift, as `plan` reports them, and `validate`."""

import pytest

from testbed import checks, clusters
from testbed.aws.model import Spec
from testbed.bed import CLUSTER
from testbed.kube import manifests
from testbed.waiting import wait_for


def planned(bed, *flags):
    return sorted(update["instance"] for update in bed.plan(*flags)["updates"])


def ids(instances):
    return sorted(instance.id for instance in instances)


@pytest.mark.parametrize("mixed", [False, True], ids=["plain", "mixed"])
def test_drift_follows_the_version_that_each_group_names(bed, mixed):
    template = bed.cloud.add_template("workers")
    overrides = {"m5.large": None} if mixed else {}
    number, latest, default, absent = (
        clusters.eks_group(bed, f"group-{index}", Spec(template, version), overrides=overrides)
        for index, version in enumerate(["1", "$Latest", "$Default", None])
    )
    bed.boot()
    assert planned(bed) == []

    template.publish(make_default=False)
    assert planned(bed) == ids(bed.old(latest))

    template.default = 2
    assert planned(bed) == ids(bed.old(latest, default, absent))

    number.source = Spec(template, "2")
    assert planned(bed) == ids(bed.original)


def test_an_override_is_compared_with_its_own_template(bed):
    x86, arm = bed.cloud.add_template("x86"), bed.cloud.add_template("arm")
    arm.publish()
    overrides = {"m5.large": None, "m6g.large": Spec(arm)}
    clusters.eks_group(bed, "mixed", Spec(x86), size=2, overrides=overrides)
    bed.boot()
    assert planned(bed) == []

    arm.publish()
    assert planned(bed) == ids(i for i in bed.original if i.type == "m6g.large")


def test_drift_of_launch_configurations_and_between_kinds(bed):
    template, other = bed.cloud.add_template("workers"), bed.cloud.add_template("other")
    clusters.eks_group(bed, "same", "config-1")
    changes = {
        clusters.eks_group(bed, "renamed", "config-1"): "config-2",
        clusters.eks_group(bed, "to-template", "config-1"): Spec(template),
        clusters.eks_group(bed, "to-config", Spec(template)): "config-1",
        clusters.eks_group(bed, "to-other-template", Spec(template)): Spec(other),
    }
    bed.boot()
    for group, source in changes.items():
        group.source = source

    updates = {update["group"]: update for update in bed.plan()["updates"]}

    assert set(updates) == {group.name for group in changes}
    assert "config-1" in updates["renamed"]["reason"]
    assert "config-2" in updates["renamed"]["reason"]


def test_discovery_follows_short_pages(bed):
    templates = [bed.cloud.add_template(f"template-{index}") for index in range(5)]
    groups = [clusters.eks_group(bed, template.name, Spec(template)) for template in templates]
    bed.boot()
    clusters.outdate(*groups)
    bed.cloud.page_size = 2

    assert planned(bed) == ids(bed.original)


def test_force_and_the_needs_update_annotation_select_current_instances(bed):
    clusters.eks_group(bed, "workers", "config-1", size=2)
    bed.boot()
    assert planned(bed, "--force") == ids(bed.original)

    annotated = bed.original[0]
    bed.patch_node(annotated, {"metadata": {"annotations": {"kops.k8s.io/needs-update": ""}}})
    (update,) = bed.plan()["updates"]

    assert update["instance"] == annotated.id
    assert "needs-update" in update["reason"]


def test_groups_that_eks_manages_are_skipped_and_named(bed):
    source = Spec(bed.cloud.add_template("workers"))
    own, managed = (clusters.eks_group(bed, name, source) for name in ("own", "eks-managed"))
    managed.tags["eks:nodegroup-name"] = "managed"
    bed.boot()
    source.template.publish()

    plan = bed.plan()

    assert [update["group"] for update in plan["updates"]] == [own.name]
    assert [skipped["group"] for skipped in plan["skipped"]] == [managed.name]


def test_plan_orders_by_role_honours_selections_and_writes_nothing(bed):
    whole = clusters.stale_cluster(bed)
    apps, batch = whole.workers

    plan = bed.plan()
    roles = [bed.cloud.groups[update["group"]].role for update in plan["updates"]]
    assert roles == ["bastion", *["control-plane"] * 3, *["node"] * 3]
    assert (plan["cluster"], plan["blockers"]) == (CLUSTER, [])
    assert planned(bed, "--instance-group", "apps,batch") == ids(bed.old(apps, batch))
    assert planned(bed, "--instance-group-roles", "Master") == ids(bed.old(*whole.masters))
    assert planned(bed, "--asg", batch.name) == ids(bed.old(batch))
    assert planned(bed, "--instance", bed.old(apps)[0].id) == [bed.old(apps)[0].id]
    unconfirmed = bed.noderoll("roll", CLUSTER)

    assert "--yes" in unconfirmed.output
    assert all(instance.id in unconfirmed.stdout for instance in bed.original)
    checks.assert_untouched(bed)
    assert bed.audit.writes() == []
    assert not bed.noderoll.journal.exists()


def test_validate_names_a_failing_etcd_pod(bed):
    masters = clusters.control_plane(bed)
    clusters.kops_group(bed, "bastions", "bastion")
    clusters.kops_group(bed, "nodes")
    bed.boot()
    report = bed.noderoll("validate", CLUSTER, "-o", "json").json()
    assert (report["valid"], report["problems"]) == (True, [])

    (sick,) = bed.old(masters[1])
    etcd = f"etcd-manager-main-{sick.node_name}"
    bed.kubelet.failing_pods.add(etcd)
    path = f"/api/v1/namespaces/kube-system/pods/{etcd}"
    wait_for("etcd to fail", lambda: not manifests.is_ready(bed.kube.get(path)))
    report = bed.noderoll("validate", CLUSTER, "-o", "json", code=1).json()

    assert report["valid"] is False
    assert any("etcd" in problem for problem in report["problems"])
    assert "etcd" in bed.noderoll("validate", CLUSTER, code=1).output
    checks.assert_untouched(bed)
