"""Many boot and few drain, with the settings that `plan` recommends."""

from itertools import accumulate

from testbed import checks, clusters
from testbed.bed import CLUSTER


def peak(bed, up, down):
    return max(accumulate(1 if event.kind == up else -1 for event in bed.timeline.of(up, down)))


def test_the_recommended_flags_boot_all_at_once_and_drain_one_at_a_time(bed):
    workers = clusters.stale_workers(bed, size=4)
    before = checks.settings(bed)

    plan = bed.plan()
    recommended = plan["recommendation"]
    assert recommended["flags"] == "--max-surge 4 --max-draining 1"
    assert recommended["estimated_seconds"] < plan["estimated_seconds"] / 2
    assert recommended["peak_surge"] == 4
    assert recommended["extra_instance_hours"] > plan["extra_instance_hours"] > 0
    assert recommended["flags"] in bed.noderoll("plan", CLUSTER).stdout
    rehearsal = bed.noderoll("rehearse", CLUSTER, "-o", "json").json()
    assert rehearsal["recommended"]["settings"] == recommended["flags"]
    assert rehearsal["recommended"]["peak_extra_instances"] == 4
    flags = recommended["flags"].split()
    assert bed.plan(*flags)["recommendation"] is None

    bed.roll(*flags).expect(0)

    checks.assert_rolled(bed, before, workers)
    assert peak(bed, "standby", "terminate") == 4
    assert peak(bed, "cordoned", "terminate") == 1
