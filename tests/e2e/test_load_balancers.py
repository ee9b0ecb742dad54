"""An instance leaves its load balancers before its pods do."""

import pytest

from testbed import checks, clusters
from testbed.aws.model import Balancer
from testbed.waiting import wait_for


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


@pytest.mark.parametrize("classic", [False, True], ids=["target-group", "classic"])
def test_a_controllers_load_balancer_has_the_new_target_and_not_the_old_before_an_eviction(
    bed, classic
):
    balancer = Balancer("service", classic, draining_seconds=4)
    bed.cloud.controlled.append(balancer)
    workers = clusters.stale_workers(bed, size=1)
    wait_for("a healthy target", lambda: bed.timeline.of("target_healthy"))
    before = checks.settings(bed)

    bed.roll().expect(0)

    checks.assert_rolled(bed, before, workers)
    (old,), (new,) = bed.old(workers), bed.new(workers)
    assert (
        bed.timeline.first("target_healthy", instance=new.id)
        < bed.timeline.first("deregistering", instance=old.id)
        < bed.timeline.first("deregistered", instance=old.id)
        < bed.timeline.first("evicted")
    )
    assert not [call for call in bed.aws.calls if call.startswith("Deregister")]


def test_growing_rolls_a_group_of_one_with_no_gap_even_after_a_kill(bed):
    workers = clusters.stale_workers(bed, size=1, balancers=[Balancer("ingress")])
    before = checks.settings(bed)
    assert "--surge-by grow" in bed.roll().expect(4).stderr
    run = bed.roll("--surge-by", "grow")
    run.until("the launch", lambda: bed.timeline.of("launched"))
    run.kill()

    bed.resume().expect(0)

    checks.assert_rolled(bed, before, workers)
    assert bed.timeline.first("target_healthy") < bed.timeline.first("deregistering")
    assert bed.timeline.first("deregistered") < bed.timeline.first("evicted")
    assert bed.aws.calls.count("SetDesiredCapacity") == 1


def test_sixty_target_groups_among_five_hundred_leave_the_controller_half_of_the_quota(bed):
    ours = [Balancer(f"service-{nth}", draining_seconds=1) for nth in range(60)]
    ignored = Balancer("ignored")
    bed.cloud.controlled += [*ours, ignored]
    bed.cloud.loose += [Balancer(f"far-{nth}", vpc="vpc-other") for nth in range(439)]
    workers = clusters.stale_workers(bed, size=1)
    (old,) = bed.old(workers)
    wait_for("healthy targets", lambda: len(bed.timeline.of("target_healthy")) == 61)

    run = bed.roll("--ignore-load-balancer", "ignored", "--follow-pods=false")

    run.until("the surge", lambda: bed.timeline.of("standby"))
    assert not all(balancer.reads for balancer in ours), "the surge waited for the search"
    run.until("an eviction", lambda: bed.timeline.of("evicted"), timeout=240)
    assert not any(old.id in balancer.targets for balancer in ours)
    run.expect(0)
    assert (bed.aws.throttled, bed.aws.balancing_quota.lowest >= 15) == (0, True)
    assert not any(balancer.reads for balancer in [ignored, *bed.cloud.loose])


@pytest.mark.parametrize("classic", [False, True], ids=["target-group", "classic"])
def test_the_last_target_of_a_zone_counts_only_without_cross_zone_balancing(bed, classic):
    balancer = Balancer("ingress", classic)
    clusters.outdate(
        clusters.kops_group(bed, "nodes", size=2, zones=clusters.ZONES[:2], balancers=[balancer])
    )
    assert bed.plan("--cloudonly")["blockers"] == []

    balancer.cross_zone = False

    assert "cross-zone balancing is off" in bed.roll("--cloudonly").expect(4).stderr
    bed.roll("--cloudonly", "--ignore-preflight", "last-target").expect(3)
    assert bed.status()["halt"]["cause"] == "last_target"
    assert bed.timeline.of("standby") == []


def test_cloudonly_waits_for_no_health_check(bed):
    balancer = Balancer("api", draining_seconds=0)
    members = clusters.control_plane(bed, balancers=[balancer])
    bed.boot()
    for member in members:
        member.template.publish(broken=True)

    bed.roll("--cloudonly", "--validation-timeout", "20s").expect(0)

    assert len(bed.timeline.of("terminate")) == 3
    assert bed.timeline.of("target_healthy") == []
