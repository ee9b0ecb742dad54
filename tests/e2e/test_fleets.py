"""Drift that a template's version does not show."""

from datetime import timedelta

from testbed import checks, clusters
from testbed.aws.model import Spec


def test_stale_warm_instances_go_before_they_can_become_replacements(bed):
    clusters.control_plane(bed, members=1)
    workers = clusters.kops_group(bed, "nodes")
    warm = bed.cloud.warm_up(workers, 2)
    bed.boot()
    clusters.outdate(workers)
    before = checks.settings(bed)

    bed.roll().expect(0)

    checks.assert_rolled(bed, before, workers)
    assert sorted(bed.timeline.instances("warm_terminated")) == sorted(i.id for i in warm)
    assert not any(instance.stale for instance in workers.warm)


def test_an_image_that_changes_behind_an_ssm_parameter_is_drift(bed):
    template = bed.cloud.add_template("workers")
    template.parameter = "ami-0aaa"
    workers = clusters.eks_group(bed, "workers", Spec(template, "1"))
    bed.boot()
    before = checks.settings(bed)
    assert bed.plan()["updates"] == []

    template.parameter = "ami-0bbb"

    (update,) = bed.plan()["updates"]
    assert "ami-0aaa" in update["reason"]
    assert "ami-0bbb" in update["reason"]
    bed.roll().expect(0)
    checks.assert_rolled(bed, before, workers)
    assert bed.plan()["updates"] == []
    template.parameter = "not an image"
    assert "SSM parameter" in bed.roll().expect(4).stderr


def test_max_age_replaces_only_what_is_older(bed):
    workers = clusters.eks_group(bed, "workers", Spec(bed.cloud.add_template("workers")), size=2)
    bed.boot()
    older = bed.old(workers)[0]
    older.launched_at -= timedelta(days=30)

    bed.roll("--max-age", "720h").expect(0)

    assert bed.timeline.instances("terminate") == [older.id]
