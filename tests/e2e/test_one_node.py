"""Replacing, skipping, forcing and excluding single nodes, by their names."""

import re

from testbed import checks, clusters
from testbed.bed import CLUSTER
from testbed.daemon import Daemon, daemon_settings
from testbed.kube import manifests
from testbed.waiting import wait_for


def replace(bed, instance, *flags, code=0):
    arguments = ("replace", CLUSTER, instance.node_name, "--yes", "-o", "json", *flags)
    return bed.noderoll(*arguments, code=code, timeout=180).json()


def waiting(bed, group):
    queued = {it["instance"] for it in bed.status()["updates"] if it["phase"] == "Queued"}
    return [instance for instance in bed.old(group) if instance.id in queued]


def test_a_node_that_is_up_to_date_is_replaced_once(bed):
    workers = clusters.idle_workers(bed, size=2)
    sick, _ = bed.old(workers)

    shown = bed.noderoll("replace", CLUSTER, sick.node_name)
    wrong = bed.noderoll("replace", CLUSTER, sick.node_name + "x", "--yes", code=2)
    checks.assert_untouched(bed)
    outcomes = [replace(bed, sick, "--settle", "500ms")["outcome"] for _ in range(2)]

    assert f"{sick.node_name} ({sick.id})" in shown.stdout
    assert f"nearest match is {sick.node_name}" in wrong.stderr
    assert outcomes == ["completed", "nothing_to_do"]
    assert bed.timeline.instances("terminate") == [sick.id]


def test_a_request_joins_a_running_roll_and_leaves_a_pause_in_place(bed):
    other = clusters.kops_group(bed, "batch")
    workers = clusters.stale_workers(bed, size=3)
    before = checks.settings(bed)
    run = bed.roll("--instance-group", "nodes", "--pause-after", "instance")
    run.until("a surge", lambda: bed.timeline.of("standby"))

    assert (
        "own settings"
        in replace(bed, bed.old(other)[0], "--max-surge=2", code=2)["error"]["message"]
    )
    assert (
        "takes no file"
        in replace(bed, bed.old(other)[0], "--webhook=http://127.0.0.1:9", code=2)["error"][
            "message"
        ]
    )
    assert replace(bed, bed.old(other)[0])["outcome"] == "completed"
    run.expect(3)
    sick = waiting(bed, workers)[-1]
    preview = bed.noderoll("replace", CLUSTER, sick.node_name)
    assert "--settle 500ms" in " ".join(preview.stdout.split())
    assert "within the unfinished roll" in preview.stderr
    assert "is unfinished (Paused)" in bed.noderoll("plan", CLUSTER).stderr
    result = replace(bed, sick, "--reason", "its disk is full")

    assert (result["outcome"], result["status"]) == ("completed", "Paused")
    assert bed.timeline.instances("terminate")[1:] == [bed.old(other)[0].id, sick.id]
    assert "its disk is full" in bed.noderoll("history").stdout
    bed.resume("--pause-after", "none").expect(0)
    checks.assert_rolled(bed, before, workers, other)


def test_a_daemon_takes_a_request_and_one_that_names_no_node_is_refused(bed):
    workers = clusters.stale_workers(bed, size=3)
    daemon = Daemon(bed, daemon_settings({"auto": True, "pauseAfter": "instance"}))
    daemon.until_status("Paused")
    sick = waiting(bed, workers)[-1]

    assert daemon.ask("POST", f"/v1/clusters/{CLUSTER}/replace", "{}")[0] == 400
    result = replace(bed, sick)

    assert (result["outcome"], result["status"]) == ("completed", "Paused")
    assert bed.timeline.instances("terminate")[1:] == [sick.id]


def test_one_node_is_excluded_one_skipped_and_one_forced_and_each_shows(bed):
    workers = clusters.idle_workers(bed, size=3)
    excluded, *stuck = bed.old(workers)
    for number, instance in enumerate(stuck):
        app = manifests.deployment(f"ledger-{number}")
        app["spec"]["template"]["spec"]["nodeSelector"] = {"ledger": str(number)}
        bed.patch_node(instance, {"metadata": {"labels": {"ledger": str(number)}}})
        bed.control_plane.apply(app)
        bed.control_plane.apply(manifests.budget(f"ledger-{number}", 1))
    wait_for("the pods", lambda: all(map(bed.workload_on, stuck)))
    clusters.outdate(workers)
    flags = ("--exclude", excluded.node_name, "--drain-timeout", "2s", "--ignore-preflight", "all")

    def follow(flag, code):
        (command,) = [it["command"] for it in bed.status()["next"] if flag in it["command"]]
        assert command in bed.noderoll("status").stdout
        return bed.noderoll(*command.split()[1:], "-o", "json", code=code, timeout=180).json()

    assert "  nodes (2): " in bed.roll(*flags, "--follow-pods=false").expect(3).stdout
    # A job that restarts repeats the names, which the roll knows as ids.
    bed.roll(*flags).expect(3)
    assert follow("--force-drain", code=3)["halt"]["cause"] == "drain_timeout"
    result = follow("--skip", code=0)

    (forced,) = set(bed.timeline.instances("terminate")) & {it.id for it in bed.old(workers)}
    counts = {name: count for name, count in result["counts"].items() if count}
    ones = dict.fromkeys(["replaced", "forced", "put_back", "skipped", "excluded"], 1)
    assert counts == {"total": 2, "still_stale": 2, **ones}
    for flags in (["status"], ["history", "--html"]):
        told = " ".join(bed.noderoll(*flags).stdout.split())
        for instance in (excluded, *stuck):
            word = (
                "excluded"
                if instance is excluded
                else "forced"
                if instance.id == forced
                else "skipped"
            )
            assert re.search(rf"{instance.node_name} \({instance.id}\)[^;]{{0,140}}{word}", told)
    assert all(it.startswith("label ledger") for on in checks.node_marks(bed).values() for it in on)
