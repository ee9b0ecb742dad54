"""Staging and production in one daemon, each with a region and a Kubernetes of its own."""

import signal
from datetime import datetime, timedelta

from testbed import checks, clusters
from testbed.bed import CLUSTER
from testbed.daemon import OWN, Daemon, daemon_settings
from testbed.kube.manifests import deployment


def test_a_bad_image_stops_in_staging_and_a_good_one_reaches_both_through_a_restart(bed, staging):
    beds = {"5": staging, "9": bed}
    workers = {each: clusters.idle_workers(each, size=2) for each in beds.values()}
    serving = {each: each.run_apps(deployment("checkout", 4)) for each in beds.values()}
    before = {each: checks.settings(each) for each in beds.values()}

    def publish(name):
        """One image, with an id of its own in each region."""
        for digit, each in beds.items():
            image = f"ami-{digit}{name}"
            each.cloud.image_names[image] = f"nodes-{name}"
            each.kubelet.crashes["checkout", f"ami-{digit}bad"] = "Error"
            workers[each].template.publish(image=image)

    settings = daemon_settings({"auto": True, "after": [staging.cluster], "afterDelay": "10s"})
    settings["clusters"].append(staging.as_cluster(auto=True, soak="1s"))
    daemon, upstream = Daemon(bed, settings), f"/v1/clusters/{staging.cluster}"

    def until_held_back(words):
        daemon.run.until(words, lambda: words in (daemon.get()["held_back"] or ""), 180)

    publish("bad")
    until_held_back("(Halted after a retreat)")
    checks.assert_restored(staging, before[staging], workers[staging])
    assert daemon.metric("retreats_total", cluster=staging.cluster) == 1
    assert daemon.ask("POST", f"{upstream}/abort")[0] == 200
    until_held_back("retreated and was aborted")
    assert daemon.metric("held_back", cluster=CLUSTER, reason="unproved") == 1

    staging.timeline.on(("terminate",), daemon.run.kill, nth=2)
    publish("900d")
    daemon.run.expect(-signal.SIGKILL)
    checks.assert_untouched(bed)
    daemon = Daemon(bed, settings)
    until_held_back("the afterDelay of 10s ends")
    daemon.until_status("Completed")

    first, second = daemon.get(f"{upstream}/status"), daemon.get(f"{OWN}/status")
    ended, started = (
        datetime.fromisoformat(at[:19]) for at in (first["last_event"], second["started"])
    )
    assert (first["status"], started - ended >= timedelta(seconds=10)) == ("Completed", True)
    (promoted,) = (event for event in bed.history() if event["event"] == "promoted")
    assert promoted["evidence"] == [
        {
            "image": "ami-9900d (nodes-900d)",
            "upstream": staging.cluster,
            "upstream_image": "ami-5900d (nodes-900d)",
            "since": first["last_event"],
        }
    ]
    assert len(daemon.get(f"{OWN}/rolls")) == 1
    for digit, each in beds.items():
        assert {it.image for it in checks.serving(each, workers[each])} == {f"ami-{digit}900d"}
        assert (serving[each].fewest(), checks.settings(each)) == ({"checkout": 3}, before[each])
