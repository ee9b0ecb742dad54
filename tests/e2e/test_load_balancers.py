"""An instance leaves its load balancers before its pods do."""

import pytest

from testbed import checks, clusters
from testbed.aws.model import Balancer


@pytest.mark.parametrize("classic", [False, True], ids=["target-group", "classic"])
@pytest.mark.parametrize(
    "strategy", [(), ("--max-surge", "0", "--max-unavailable", "1")], ids=["surge", "no-surge"]
)
def test_deregistration_finishes_before_the_first_eviction(bed, classic, strategy):
    # Slower than a replacement's boot, so that waiting for the replacement does not cover it.
    balancer = Balancer("ingress", classic, draining_seconds=5)
    workers = clusters.stale_workers(bed, balancers=[balancer])
    before = checks.settings(bed)

    bed.roll(*strategy).expect(0)

    checks.assert_rolled(bed, before, workers)
    for instance in bed.old(workers):
        out = bed.timeline.first("deregistered", instance=instance.id)
        assert out < bed.timeline.first("evicted", "terminate", instance=instance.id)
    assert bed.timeline.first("target_healthy") < bed.timeline.of("deregistering")[1].at
    assert set(balancer.targets) == {instance.id for instance in bed.new(workers)}


def test_the_last_healthy_target_is_not_taken(bed):
    workers = clusters.stale_workers(bed, size=1, balancers=[Balancer("ingress")])

    run = bed.roll("--validation-timeout", "4s")

    assert run.wait(60) in (3, 4)
    assert "ingress" in run.output or workers.name in run.output
    assert bed.timeline.of("deregistering", "terminate") == []
