"""What a group can launch, and the features of Auto Scaling that preflight names."""

import pytest

from testbed import checks, clusters
from testbed.aws.model import IMAGE, Spec
from testbed.bed import CLUSTER


def plan(bed, code, *flags):
    return bed.noderoll("plan", CLUSTER, "--cloudonly", "-o", "json", *flags, code=code).json()


def checks_of(findings):
    return [finding["check"] for finding in findings]


@pytest.mark.parametrize("missing", ["template", "version", "new image", "running image"])
def test_a_group_that_could_not_launch_is_refused(bed, missing):
    (member,) = clusters.control_plane(bed, members=1)
    member.template.publish(image=IMAGE if missing == "running image" else "ami-0new")
    member.source = Spec(member.template, "3" if missing == "version" else "2")
    if missing == "template":
        bed.cloud.templates.clear()
    elif "image" in missing:
        bed.cloud.deregistered_images.add(member.template.images[2])

    (blocker,) = plan(bed, 4)["blockers"]

    assert blocker["check"] == "missing-template"
    assert ("deregistered" if "image" in missing else "does not exist") in blocker["message"]


def test_an_endpoint_that_knows_no_image_at_all_only_warns(bed):
    (member,) = clusters.control_plane(bed, members=1)
    member.template.publish(image="ami-0new")
    bed.cloud.knows_images = False

    assert "unchecked" in checks_of(plan(bed, 0)["warnings"])


def test_an_image_that_goes_during_the_drain_keeps_the_instance(bed):
    workers = clusters.stale_workers(bed, size=2)
    run = bed.roll_into_a_drain("--max-surge", "0", "--follow-pods=false")

    bed.cloud.deregistered_images.add(IMAGE)
    # A read from a moment ago would still count as fresh.
    assert not run.ended_within(4)
    bed.kubelet.hold_pods = False

    run.expect(3)
    assert bed.status()["halt"]["cause"] == "cannot_launch"
    assert checks.serving(bed, workers) == bed.old(workers)


def test_a_type_or_a_zone_that_the_group_no_longer_lists_is_stale(bed):
    clusters.control_plane(bed, members=1)
    mixed = clusters.kops_group(
        bed, "mixed", size=2, overrides={"m5.large": None, "m6i.large": None}
    )
    zoned = clusters.kops_group(bed, "zoned", size=2, zones=clusters.ZONES[:2])
    bed.boot()
    del mixed.overrides["m5.large"]
    zoned.zones = clusters.ZONES[:1]

    updates = bed.plan()["updates"]
    bed.roll().expect(0)

    assert [update["reason"] for update in updates] == [
        "its group no longer lists its instance type m5.large",
        "its group no longer lists its zone us-east-1b",
    ]
    assert bed.timeline.instances("terminate") == [update["instance"] for update in updates]
    assert bed.plan()["updates"] == []


def test_each_feature_that_a_roll_cannot_answer_for_is_named(bed):
    group = clusters.kops_group(bed, "nodes", size=2)
    clusters.outdate(group)
    reuse = {"WarmPoolConfiguration": {"InstanceReusePolicy": {"ReuseOnScaleIn": True}}}
    lattice = {
        "Identifier": "arn:aws:vpc-lattice:us-east-1:1:targetgroup/tg-1",
        "Type": "vpc-lattice",
    }
    cases = [
        ({"DesiredCapacityType": "vcpu"}, (), ["capacity-type"], []),
        ({"DesiredCapacityType": "units"}, (), [], []),
        (reuse, ("--surge-by", "grow"), ["warm-reuse"], []),
        (reuse, (), [], []),
        ({"TrafficSources": [lattice]}, (), [], ["traffic-source"]),
        ({"MaxInstanceLifetime": 86400}, (), [], ["self-replacement"]),
        ({"CapacityRebalance": True}, (), [], ["self-replacement"]),
    ]
    for group.described, flags, blockers, warnings in cases:
        found = plan(bed, 4 if blockers else 0, *flags)
        assert (checks_of(found["blockers"]), checks_of(found["warnings"])) == (blockers, warnings)

    group.described = {"Operator": {"Principal": "eks.amazonaws.com"}}
    found = plan(bed, 0)
    assert found["updates"] == []
    assert "eks.amazonaws.com" in found["skipped"][0]["reason"]


def test_a_group_needs_room_for_the_rolls_tags(bed):
    group = clusters.kops_group(bed, "nodes", size=2, zones=clusters.ZONES[:2])
    clusters.outdate(group)

    for count, blockers, warnings in (
        (46, [], []),
        (48, [], ["tag-limit"]),
        (49, ["tag-limit"], []),
    ):
        group.tags |= {f"tag-{nth}": "" for nth in range(len(group.tags), count)}
        found = plan(bed, 4 if blockers else 0)
        assert (checks_of(found["blockers"]), checks_of(found["warnings"])) == (blockers, warnings)
