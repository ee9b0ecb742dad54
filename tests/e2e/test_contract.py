"""`check-aws` on the test bed: it does what noderoll assumes, and the command cleans up."""

import signal

import pytest

from testbed import clusters
from testbed.bed import DOCS

QUICK = ("--create-resources", "--subnet", "subnet-1", "--watch", "2s", "--timeout", "20s")


@pytest.fixture
def bystander(bed):
    """A group that was there before. Afterwards it is untouched, and is all that is left."""
    bed.aws.grant(DOCS / "iam-policy-check.json")
    group = clusters.kops_group(bed, "nodes", cluster="other")
    (instance,) = bed.cloud.all()
    yield group
    assert list(bed.cloud.groups.values()) == [group]
    assert (bed.cloud.templates, bed.cloud.balancers()) == ([group.template], [])
    assert [each for each in bed.cloud.all() if each.power != "terminated"] == [instance]
    assert bed.timeline.of("standby", "terminate", instance=instance.id) == []


def test_nothing_reaches_aws_without_the_opt_in(bed):
    run = bed.noderoll("check-aws", "--subnet", "subnet-1")

    assert "USD" in run.stderr
    assert "standby-at-maximum" in run.stdout
    assert "--subnet" in bed.noderoll("check-aws", "--create-resources", code=2).stderr
    assert bed.aws.calls == []


def test_every_assumption_holds_on_the_test_bed(bed, bystander):
    run = bed.noderoll("check-aws", *QUICK, timeout=180)

    *verdicts, total = run.stdout.splitlines()
    assert {verdict.split()[0] for verdict in verdicts} == {"holds"}
    assert total.startswith("8 of 8 hold")


def test_an_assumption_that_fails_is_named_and_the_rest_are_checked(bed, bystander):
    bed.aws.faults.ignore = {"SuspendProcesses"}

    run = bed.noderoll("check-aws", *QUICK, "--only", "health-check-suspension,warm-pool", code=1)

    assert "FAILS health-check-suspension" in run.stdout
    assert "1 of 2 hold" in run.stdout


def test_a_creation_whose_reply_is_lost_is_cleaned_up(bed, bystander):
    bed.aws.faults.lose_reply = {"CreateAutoScalingGroup"}

    run = bed.noderoll("check-aws", *QUICK, "--only", "health-check-suspension", code=1)

    assert "cannot make noderoll-check-" in run.stderr


def test_an_interrupted_check_is_cleaned_up(bed, bystander):
    run = bed.noderoll.start("check-aws", *QUICK, "--only", "standby-termination")
    run.until("Standby", lambda: bed.timeline.of("standby"))

    run.signal(signal.SIGINT)

    run.expect(3)


def test_what_cannot_be_deleted_is_named(bed):
    bed.aws.grant(DOCS / "iam-policy-check.json")
    bed.aws.faults.withheld = {"ec2:DeleteLaunchTemplate"}

    run = bed.noderoll("check-aws", *QUICK, "--only", "warm-pool", code=1)

    (template,) = bed.cloud.templates
    assert f"named {template.name} yourself" in run.stderr
    assert bed.cloud.groups == {}
