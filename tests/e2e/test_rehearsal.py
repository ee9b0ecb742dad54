"""A rehearsal reads the real cluster and changes nothing."""

from datetime import timedelta

from testbed import checks, clusters
from testbed.aws.model import now
from testbed.bed import CLUSTER


def rehearse(bed, *flags, code=0):
    return bed.noderoll("rehearse", CLUSTER, "-o", "json", *flags, code=code).json()


def test_budgets_are_compared_and_nothing_changes(bed):
    clusters.stale_workers(bed, size=4)

    found = rehearse(bed, "--compare", "max-surge=4", "--compare", "max-surge=0")

    given, wide, none = found["runs"]
    assert [run["peak_extra_instances"] for run in found["runs"]] == [1, 4, 0]
    assert (given["pod_moves"], given["replaced"], given["stall"]) == (4, 4, None)
    assert wide["seconds"] < given["seconds"] / 2
    assert 0.8 < given["seconds"] / bed.plan()["estimated_seconds"] < 1.2
    assert none["stall"] is None
    assert "max-surge=2" in bed.noderoll("rehearse", CLUSTER, "--compare", "max-surge=2").stdout
    checks.assert_untouched(bed)
    assert not bed.noderoll.journal.exists()


def test_it_says_where_the_roll_would_stall(bed):
    workers = clusters.stale_workers(bed, size=1)
    bed.deploy("db", replicas=1, min_available=1)

    (run,) = rehearse(bed, "--ignore-preflight", "pdb", code=4)["runs"]

    assert run["stall"]["cause"] == "drain_timeout"
    assert "default/db-budget" in run["stall"]["message"]
    assert bed.old(workers)[0].id in run["stall"]["message"]


def test_boot_times_come_from_earlier_rolls_else_nodes_else_defaults(bed):
    workers = clusters.stale_workers(bed, size=1)

    def timing():
        (found,) = rehearse(bed)["timings"]
        return found["source"], found["boot_seconds"]

    assert timing() == ("defaults", 180)
    bed.old(workers)[0].launched_at = now() - timedelta(minutes=10)
    source, seconds = timing()
    assert (source, seconds // 100) in (("nodes", 5), ("nodes", 6))
    bed.roll().expect(0)
    clusters.outdate(workers)
    source, seconds = timing()
    assert (source, seconds < 100) == ("earlier_rolls", True)
