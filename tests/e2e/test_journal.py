"""A journal that is moved, damaged or lost."""

import shutil
import signal
import stat

import pytest

from testbed import checks, clusters
from testbed.bed import CLUSTER
from testbed.waiting import wait_for

MARKER = b'"transition"'


def stop_in_a_drain(bed):
    run = bed.roll_into_a_drain()
    run.signal(signal.SIGTERM)
    run.expect(3)
    bed.kubelet.hold_pods = False


def flip_a_bit(data):
    # In every copy: sled may keep outdated ones, where damage would do no harm.
    return data.replace(MARKER, bytes([MARKER[0], MARKER[1] ^ 1]) + MARKER[2:])


def truncate(data):
    return data[: data.index(MARKER)]


@pytest.mark.parametrize("damage", [flip_a_bit, truncate])
def test_damage_is_reported_before_any_action_and_repaired(bed, damage):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    stop_in_a_drain(bed)
    bed.noderoll("journal", "verify", CLUSTER)
    file = bed.noderoll.journal / CLUSTER / "events/db"
    assert MARKER in file.read_bytes()
    file.write_bytes(damage(file.read_bytes()))
    writes = bed.timeline.of("write"), bed.audit.evictions()

    for command in (["journal", "verify"], ["resume"], ["history"], ["roll", "--yes"]):
        assert "journal repair" in bed.noderoll(*command, CLUSTER, code=1).output
    assert (bed.timeline.of("write"), bed.audit.evictions()) == writes

    bed.noderoll("journal", "repair", CLUSTER)
    assert list(bed.noderoll.journal.glob("*/damaged-*/events/db")), "the damaged copy is kept"
    bed.noderoll("journal", "verify", CLUSTER)
    bed.resume().expect(0)
    checks.assert_rolled(bed, before, workers)


def test_an_exported_roll_resumes_from_another_journal(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    stop_in_a_drain(bed)
    elsewhere = {"NODEROLL_JOURNAL": str(bed.folder / "elsewhere")}
    file = bed.folder / "export.jsonl"
    export = bed.noderoll("journal", "export")
    assert export.json_lines()

    lines = export.stdout.splitlines(keepends=True)
    file.write_text("".join(lines[:1] + lines[2:]))
    bed.noderoll("journal", "import", CLUSTER, str(file), code=1, env=elsewhere)
    file.write_text(export.stdout)
    bed.noderoll("journal", "import", CLUSTER, str(file), env=elsewhere)
    bed.noderoll("journal", "import", CLUSTER, str(file), code=1, env=elsewhere)

    assert bed.noderoll("journal", "export", CLUSTER, env=elsewhere).stdout == export.stdout
    bed.noderoll("resume", CLUSTER, env=elsewhere)
    checks.assert_rolled(bed, before, workers)


def test_the_journal_and_its_socket_are_private(bed):
    clusters.stale_workers(bed, size=1)
    bed.roll_into_a_drain()
    folder = bed.noderoll.journal / CLUSTER

    paths = [folder, folder / "head.json", folder / "runner.sock", *folder.glob("events/**/*")]

    assert stat.S_ISSOCK((folder / "runner.sock").stat().st_mode)
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


def test_a_new_roll_finishes_one_whose_journal_is_lost(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    bed.roll_into_a_drain().kill()
    shutil.rmtree(bed.noderoll.journal)
    bed.kubelet.hold_pods = False

    bed.roll().expect(0)

    checks.assert_rolled(bed, before, workers)


def test_a_roll_finishes_an_instance_that_kops_left_detached(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    detached = bed.old(workers)[0]
    bed.cloud.detach_as_kops_does(detached)
    wait_for("its replacement to join", lambda: len(bed.timeline.of("joined")) > len(bed.original))

    assert detached.id in [update["instance"] for update in bed.plan()["updates"]]
    bed.roll().expect(0)

    checks.assert_rolled(bed, before, workers)
    assert [e.instance for e in bed.timeline.of("terminate") if e.detail == "ec2"] == [detached.id]


def test_a_disk_that_fills_up_stops_the_roll_before_it_acts(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    stop_in_a_drain(bed)
    writes = len(bed.timeline.of("write"))
    # The head is written anew under this name, which now fails as on a full disk.
    staged = bed.noderoll.journal / CLUSTER / "head.new"
    staged.symlink_to("/dev/full")

    assert "No space left" in bed.resume().expect(1).stderr

    assert len(bed.timeline.of("write")) == writes
    bed.noderoll("journal", "verify", CLUSTER)
    bed.resume().expect(0)
    checks.assert_rolled(bed, before, workers)
