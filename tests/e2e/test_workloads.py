"""Following evicted pods, proving an image by them, and the retreat when they fail."""

import re
import signal
from pathlib import Path

import pytest

from testbed import checks, clusters
from testbed.aws.model import Spec
from testbed.daemon import Daemon, daemon_settings
from testbed.kube import manifests
from testbed.kube.client import KubeError
from testbed.kube.manifests import deployment, stateful_set
from testbed.kube.serving import PODS
from testbed.waiting import wait_for

BAD, MENDED = "ami-0bad", "ami-0900d"
GPU = "nvidia.com/gpu"
SOAK = ("--soak", "1s")
FIRST_ROLES = Path(__file__).parent / "fixtures/rbac-0.1.0.yaml"


def publish_an_image_that_crashes(bed, workers, app):
    workers.template.publish(image=BAD)
    bed.kubelet.crashes[app, BAD] = "Error"


def assert_retreated(bed, before, workers):
    """Returns the halt's message."""
    status = bed.status()
    assert (status["halt"]["cause"], status["marks"]) == ("workload_failed", [])
    checks.assert_restored(bed, before, workers)
    return status["halt"]["message"]


def test_a_bad_image_costs_no_old_node_and_the_roll_goes_on_with_a_mended_one(bed):
    workers = clusters.idle_workers(bed, size=2)
    serving = bed.run_apps(deployment("checkout", 4), deployment("web", 2))
    publish_an_image_that_crashes(bed, workers, "checkout")
    before = checks.settings(bed)

    run = bed.roll(*SOAK).expect(3)

    checks.assert_serving(bed, {"checkout": 4, "web": 2})
    message = assert_retreated(bed, before, workers)
    (canary,) = bed.new(workers)
    for named in ("Deployment default/checkout", canary.node_name, BAD, "CrashLoopBackOff"):
        assert named in message
    pod = re.search(r"pod default/(checkout-\S+)", message)[1]
    assert pod in [event.detail for event in bed.timeline.of("evicted", instance=canary.id)]
    assert message in run.stdout + run.stderr

    # A job that restarts repeats this command, and must not risk the service again.
    writes = len(bed.timeline.of("write"))
    assert "noderoll resume" in bed.roll(*SOAK).expect(3).output
    assert len(bed.timeline.of("write")) == writes
    assert bed.status()["halt"]["message"] == message

    workers.template.publish(image=MENDED)
    bed.resume().expect(0)

    checks.assert_serving(bed, {"checkout": 4, "web": 2})
    assert serving.fewest() == {"checkout": 3, "web": 1}
    assert [instance.image for instance in checks.serving(bed, workers)] == [MENDED, MENDED]
    checks.assert_terminations_safe(bed)
    assert checks.settings(bed) == before


def test_a_retreat_survives_kills_and_after_a_revert_nothing_is_left_to_replace(bed):
    workers = clusters.idle_workers(bed)
    serving = bed.run_apps(deployment("checkout", 2))
    publish_an_image_that_crashes(bed, workers, "checkout")
    before = checks.settings(bed)
    run = bed.roll(*SOAK)
    bed.timeline.on(("evicted",), run.kill)
    run.expect(-signal.SIGKILL)

    for _ in range(15):
        run = bed.roll(*SOAK)
        bed.kill_at_next_write(run)
        if run.wait() != -signal.SIGKILL:
            break

    run.expect(3)
    assert len(bed.noderoll.runs) > 3
    checks.assert_serving(bed, {"checkout": 2})
    assert serving.fewest() == {"checkout": 1}
    assert "CrashLoopBackOff" in assert_retreated(bed, before, workers)

    workers.source = Spec(workers.template, "1")
    # The last kill is still armed, and its process has ended.
    bed.resume().expect(0)

    assert bed.status()["status"] == "Completed"
    assert len(bed.timeline.of("launched")) == 1
    checks.assert_restored(bed, before, workers)


def test_successors_that_are_refused_halt_the_roll_in_the_words_of_the_refusal(bed):
    workers = clusters.idle_workers(bed)
    serving = bed.run_apps(deployment("web", 2))
    words = "images must be signed by the release key"
    for manifest in manifests.refusal("web", words):
        bed.control_plane.apply(manifest)

    def is_refused():
        pod = deployment("web")["spec"]["template"]
        pod["metadata"]["name"] = "probe"
        try:
            bed.kube.create(f"{PODS}?dryRun=All", pod)
        except KubeError as error:
            return words in str(error)
        return False

    wait_for("the policy to take effect", is_refused)
    clusters.outdate(workers)
    before = checks.settings(bed)

    # A refusal has to last for half of this timeout.
    bed.roll(*SOAK, "--validation-timeout", "20s").expect(3)

    message = assert_retreated(bed, before, workers)
    assert "Deployment default/web" in message
    assert words in message
    assert serving.fewest() == {"web": 1}


def test_no_node_is_drained_until_the_new_one_can_take_its_pods(bed):
    workers = clusters.idle_workers(bed)
    (old,) = bed.old(workers)

    def offer(instance, room):
        status = {"capacity": room, "allocatable": room}
        bed.kube.patch(f"/api/v1/nodes/{instance.node_name}/status", {"status": status})

    offer(old, {GPU: "1"})
    bed.control_plane.apply(manifests.asking_for(manifests.network_daemon("csi"), {"cpu": "2"}))
    bed.run_apps(manifests.asking_for(deployment("model"), {GPU: "1"}))
    wait_for(
        "both csi pods", lambda: sum("csi" in e.detail for e in bed.timeline.of("pod_ready")) == 2
    )
    workers.template.publish(image=BAD)
    bed.kubelet.taints[BAD] = [{"key": "example.com/starting", "effect": "NoSchedule"}]
    bed.kubelet.room[BAD] = {"cpu": "1"}
    before = checks.settings(bed)
    run = bed.roll(*SOAK)

    def holds_for(*words):
        def is_said():
            waits = [str(update["waiting_for"]) for update in bed.status()["updates"]]
            return any(all(word in wait for word in words) for wait in waits)

        run.until(f"a wait for {words}", is_said)
        assert not run.ended_within(1.5)
        assert bed.timeline.of("cordoned", "evicted", "terminate") == []

    run.until("the new node", lambda: len(bed.timeline.of("joined")) > len(bed.original))
    (new,) = bed.new(workers)
    holds_for("example.com/starting")
    bed.patch_node(new, {"spec": {"taints": None}})
    holds_for(GPU)
    offer(new, {GPU: "1"})
    holds_for("kube-system/csi", "Insufficient cpu")
    offer(new, {"cpu": "4"})

    run.expect(0)
    checks.assert_serving(bed, {"model": 1})
    checks.assert_rolled(bed, before, workers)


@pytest.mark.parametrize("roles", ["today's", "the first release's"], ids=["current", "0.1.0"])
def test_slow_starters_with_no_budget_are_paced_across_nodes(bed, roles):
    workers = clusters.idle_workers(bed, size=3)
    wanted = {"web": 8, "pair": 2, "db": 3}
    serving = bed.run_apps(deployment("web", 8), deployment("pair", 2), stateful_set("db", 3))
    bed.kubelet.start_seconds.update(dict.fromkeys(wanted, 1.5))
    clusters.outdate(workers)
    before = checks.settings(bed)
    is_old = roles != "today's"
    if is_old:
        token = bed.control_plane.grant_apart("first", FIRST_ROLES)
        bed.control_plane.write_kubeconfig(bed.folder / "kubeconfig", bed.api.port, token)

    bed.roll(*SOAK, "--max-surge", "3").expect(0)

    checks.assert_serving(bed, wanted)
    assert serving.fewest() == {"web": 6, "pair": 1, "db": 2}
    checks.assert_rolled(bed, before, workers)
    canary = bed.timeline.of("evicted")[0].instance
    others = [event.at for event in bed.timeline.of("evicted") if event.instance != canary]
    moved = [e.at for e in bed.timeline.of("evicted") if e.instance == canary]
    assert max(moved) + 1.5 < min(others), (
        "another node was drained before the canary's pods served"
    )
    refused = [request for request in bed.audit.requests() if request.forbidden]
    assert {request.verb for request in refused} <= {"list", "watch"}
    assert bool(refused) == is_old
    bed.audit.forget()


def test_the_daemon_never_returns_by_itself_to_a_target_that_it_retreated_from(bed):
    workers = clusters.idle_workers(bed)
    bed.run_apps(deployment("checkout", 2))
    before = checks.settings(bed)
    publish_an_image_that_crashes(bed, workers, "checkout")
    daemon = Daemon(bed, daemon_settings({"auto": True, "soak": "1s"}))

    def holds_back():
        daemon.run.until("its reason", lambda: "retreated" in str(daemon.get()["held_back"]))
        launched, calls = len(bed.timeline.of("launched")), len(bed.aws.calls)
        daemon.run.until("several more looks", lambda: len(bed.aws.calls) > calls + 10)
        assert len(bed.timeline.of("launched")) == launched

    daemon.until_status("Halted")
    assert BAD in assert_retreated(bed, before, workers)
    bed.noderoll("abort")
    holds_back()

    workers.template.publish(image=MENDED)
    daemon.until_status("Completed")
    daemon.run.signal(signal.SIGTERM)
    daemon.run.expect(0)
    workers.source = Spec(workers.template, "2")
    daemon = Daemon(bed, daemon_settings({"auto": True}))

    holds_back()
    assert [instance.image for instance in checks.serving(bed, workers)] == [MENDED]
    assert [event["event"] for event in bed.history()].count("roll_started") == 2


def test_the_demo_shows_a_retreat_from_a_bad_image(bed):
    run = bed.noderoll("demo", "--bad-image", code=3)

    status = bed.noderoll("status", "noderoll-demo", "-o", "json").json()
    assert (status["halt"]["cause"], status["marks"]) == ("workload_failed", [])
    assert re.search("CrashLoopBackOff.*After the retreat, .* serves again", run.output)
    assert (bed.aws.calls, bed.audit.requests()) == ([], [])
