"""`freeze` and `unfreeze`, with no daemon and with one."""

import json
import shutil

from testbed import checks, clusters
from testbed.aws.s3 import BUCKET
from testbed.bed import CLUSTER
from testbed.daemon import OWN, TOKEN, Daemon, daemon_settings


def test_a_freeze_refuses_a_roll_and_pauses_one_that_has_not_overridden_it(bed):
    workers = clusters.stale_workers(bed, size=3)
    before = checks.settings(bed)
    for until in ("2001-01-01", "soon"):
        bed.noderoll.start("freeze", CLUSTER, "--reason", "x", "--until", until).expect(2)
    frozen = bed.noderoll("freeze", CLUSTER, "--reason", "the sale", "--until", "48h")
    assert "Check the name" in frozen.stderr

    assert "the sale. To go ahead all the same, pass --override" in bed.roll().expect(4).stderr
    assert "is frozen until" in bed.noderoll("roll", CLUSTER).stderr
    checks.assert_untouched(bed)

    run = bed.roll_into_a_drain("--override-freeze")
    replaced = bed.noderoll("freeze", CLUSTER, "--reason", "an incident", "-o", "json").json()
    assert replaced["ended"]["reason"] == "the sale"
    bed.kubelet.hold_pods = False
    run.expect(3)

    status = bed.status()
    assert (status["paused_by"], status["counts"]["in_flight"]) == ("the freeze (an incident)", 0)
    assert [freeze["reason"] for freeze in status["overridden_freezes"]] == ["the sale"]
    assert "overrode a freeze" in bed.noderoll("history").stdout
    bed.resume().expect(4)
    assert "is not frozen" in bed.noderoll("unfreeze").stdout
    bed.resume().expect(0)
    checks.assert_rolled(bed, before, workers)


def test_a_freeze_in_a_shared_journal_binds_a_daemon_on_another_disk(bed, s3):
    clusters.stale_workers(bed, size=1)
    bed.noderoll.env["NODEROLL_JOURNAL_URL"] = f"s3://{BUCKET}/journals"
    laptop = bed.folder / "laptop"
    for command in (("freeze", "--reason=first"), ("unfreeze",), ("freeze", "--reason=the sale")):
        bed.noderoll(*command, CLUSTER, "--journal", str(laptop))
    shutil.rmtree(laptop, ignore_errors=True)

    daemon = Daemon(bed, daemon_settings({"auto": True}))

    assert "the sale" in daemon.run.until("the hold", lambda: daemon.get()["held_back"])
    assert daemon.metric("frozen") == daemon.metric("held_back", reason="freeze") == 1
    assert daemon.ask("POST", f"{OWN}/roll")[0] == 422
    for body, status in (({}, 400), ({"reason": "x", "roll": "another"}, 409)):
        assert daemon.ask("POST", f"{OWN}/freeze", json.dumps(body))[0] == status
    assert daemon.ask("POST", f"{OWN}/unfreeze", headers={})[0] == 401
    assert "by tester@" in bed.noderoll("freeze", CLUSTER, "--reason", "longer").stdout
    checks.assert_untouched(bed)

    remote = {"NODEROLL_TOKEN": TOKEN}
    run = bed.noderoll.start("unfreeze", "--server", daemon.url, "-o", "json", env=remote)
    assert run.expect(0).json()["ended"]["reason"] == "longer"
    daemon.until_status("Completed")


def test_a_mistyped_name_freezes_nothing_beside_a_daemon_and_a_dated_freeze_stays(bed):
    clusters.idle_workers(bed)
    Daemon(bed, daemon_settings(freezes=[{"from": "2020-01-01", "until": "2099-01-01"}]))

    assert CLUSTER in bed.noderoll.start("freeze", "prod", "--reason", "a slip").expect(2).stderr
    assert CLUSTER in bed.noderoll.start("unfreeze", "prod").expect(1).stderr
    assert "remove it there and reload" in bed.noderoll("unfreeze", CLUSTER).stdout
