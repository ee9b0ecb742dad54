"""--surge-pods, against the real Deployment, ReplicaSet and disruption controllers."""

import contextlib
import itertools
import math
import re
import shutil
import signal
import time

import pytest

from testbed import checks, clusters
from testbed.bed import CLUSTER, DOCS
from testbed.kube import manifests
from testbed.kube.forwarder import Trap, WatchForwarder
from testbed.kube.manifests import budget, deployment
from testbed.kube.serving import PODS
from testbed.waiting import Ticker, wait_for

SURGE = ("--surge-pods", "--soak", "1s")
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"
BAD = "ami-0bad"


@pytest.fixture(scope="session")
def token(servers):
    return servers.grant_apart("surge", DOCS / "rbac.yaml", DOCS / "rbac-surge-pods.yaml")


def is_released(pod):
    return checks.RELEASED in pod["metadata"].get("annotations", {})


def names(pods):
    return sorted(pod["metadata"]["name"] for pod in pods)


def specs(bed):
    """A generation rises with every edit, so one that was put back shows too."""
    objects = bed.kube.items(DEPLOYMENTS) + bed.kube.items("/apis/policy/v1/poddisruptionbudgets")
    return {it["metadata"]["name"]: (it["metadata"]["generation"], it["spec"]) for it in objects}


def assert_only_pods_and_nodes_written(bed):
    allowed = rf"/api/v1/nodes/|{PODS}/|{checks.LEASES}|/api/v1/namespaces/default/events"
    assert [write for write in bed.audit.writes() if not re.match(allowed, write.uri)] == []


def roll_into_a_move(bed, *apps, flags=()):
    """Starts a roll that stays with each app's pod released, until `start_seconds` is cleared."""
    bed.kubelet.start_seconds.update(dict.fromkeys(apps, math.inf))
    run = bed.roll(*SURGE, *flags)
    run.until("a successor of each app", lambda: all(is_in_mid_move(bed, app) for app in apps))
    return run


def is_in_mid_move(bed, app):
    pods = bed.pods_of(app)
    starting = [pod for pod in pods if pod["spec"].get("nodeName") and not manifests.is_ready(pod)]
    return starting and any(map(is_released, pods))


def scale(bed, app, replicas):
    """Through the subresource, as a HorizontalPodAutoscaler does."""
    bed.kube.patch(f"{DEPLOYMENTS}/{app}/scale", {"spec": {"replicas": replicas}})


def redeploy(bed, app):
    template = {"metadata": {"labels": {"release": "second"}}}
    bed.kube.patch(f"{DEPLOYMENTS}/{app}", {"spec": {"template": template}})


def delete(bed, app):
    """Also does the garbage collector's part, which leaves a released pod, as it has no owner."""
    bed.kube.delete(f"{DEPLOYMENTS}/{app}")
    owned = [f"{kind}?labelSelector=app={app},pod-template-hash" for kind in (REPLICA_SETS, PODS)]
    # A controller that has not yet heard of a deletion makes the object again.
    while any(map(bed.kube.items, owned)):
        for path in owned:
            bed.kube.delete(path)
        time.sleep(0.5)


def until_waiting_for_a_successor(bed, run):
    run.until("a wait for the successor", lambda: re.search("waits for .*default/lone", run.stderr))
    run.until("the successor to be starting", lambda: is_in_mid_move(bed, "lone"))


def until_redeployed(bed, app):
    def releases():
        return [pod["metadata"]["labels"].get("release") for pod in bed.pods_of(app)]

    wait_for(f"only the second release of {app} to run", lambda: releases() == ["second"])


def test_lone_pods_move_with_no_gap_unless_two_may_not_run_at_once(bed):
    workers = clusters.idle_workers(bed, size=2)
    no_surge = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    serving = bed.run_apps(
        deployment("lone"),
        deployment("at-least-one"),
        budget("at-least-one", min_available=1),
        deployment("none-away", 3),
        budget("none-away", max_unavailable=0),
        deployment("recreate", strategy={"type": "Recreate"}),
        deployment("no-surge", strategy=no_surge),
        deployment("pinned"),
    )
    (pinned,) = bed.pods_of("pinned")
    bed.control_plane.apply(manifests.service("pinned", pinned["metadata"]["labels"]))
    bed.kubelet.start_seconds.update({"lone": 3, "at-least-one": 1, "none-away": 1})
    clusters.outdate(workers)
    before, written = checks.settings(bed), specs(bed)

    bed.roll(*SURGE).expect(0)

    surged, evicted = (
        {"lone": 1, "at-least-one": 1, "none-away": 3},
        ("recreate", "no-surge", "pinned"),
    )
    checks.assert_serving(bed, surged | dict.fromkeys(evicted, 1))
    assert serving.fewest() == surged | dict.fromkeys(evicted, 0)
    assert serving.most() == {app: n + 1 for app, n in surged.items()} | dict.fromkeys(evicted, 1)
    assert specs(bed) == written
    assert_only_pods_and_nodes_written(bed)
    checks.assert_no_orphans(bed)
    checks.assert_rolled(bed, before, workers)


def test_owners_may_scale_redeploy_and_delete_in_mid_move(bed):
    workers = clusters.idle_workers(bed)
    lone = ("grown", "restless", "redeployed", "stopped", "deleted")
    serving = bed.run_apps(
        *map(deployment, lone), deployment("shrunk", 2), budget("shrunk", max_unavailable=0)
    )
    clusters.outdate(workers)
    before = checks.settings(bed)
    run = roll_into_a_move(bed, *lone, "shrunk")
    sizes = itertools.cycle((2, 3, 1))

    def autoscale():
        scale(bed, "restless", next(sizes))
        time.sleep(1.5)

    scaled = {"grown": 3, "shrunk": 1, "stopped": 0}
    for app, replicas in scaled.items():
        scale(bed, app, replicas)
    redeploy(bed, "redeployed")
    delete(bed, "deleted")
    with contextlib.closing(Ticker(autoscale)):
        bed.kubelet.start_seconds.clear()
        run.expect(0)

    fewest = serving.fewest()
    assert {app for app in fewest if fewest[app] == 0} == {"stopped", "deleted"}
    assert {app: len(bed.pods_of(app)) for app in scaled} == scaled
    assert bed.pods_of("deleted") == []
    until_redeployed(bed, "redeployed")
    assert_only_pods_and_nodes_written(bed)
    checks.assert_no_orphans(bed)
    checks.assert_rolled(bed, before, workers)


def test_a_pod_that_keeps_its_own_successor_out_takes_its_gap(bed):
    workers = clusters.idle_workers(bed)
    app = deployment("lone")
    term = {"labelSelector": app["spec"]["selector"], "topologyKey": "topology.kubernetes.io/zone"}
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    app["spec"]["template"]["spec"]["affinity"] = {"podAntiAffinity": apart}
    bed.run_apps(app)
    clusters.outdate(workers)
    before = checks.settings(bed)

    bed.roll(*SURGE, "--validation-timeout", "30s").expect(0)

    checks.assert_serving(bed, {"lone": 1})
    checks.assert_no_orphans(bed)
    checks.assert_rolled(bed, before, workers)


def test_the_last_serving_pod_stays_though_a_deploy_in_mid_move_never_starts(bed):
    workers = clusters.idle_workers(bed)
    serving = bed.run_apps(deployment("lone"))
    clusters.outdate(workers)
    timeouts = ("--validation-timeout", "15s", "--drain-timeout", "15s")
    run = roll_into_a_move(bed, "lone", flags=timeouts)

    redeploy(bed, "lone")

    run.expect(3)
    assert serving.fewest() == {"lone": 1}
    assert "default/lone" in bed.status()["halt"]["message"]
    assert bed.old(workers)[0].alive


def test_a_move_survives_a_kill_at_every_step(bed):
    workers = clusters.idle_workers(bed)
    serving = bed.run_apps(deployment("lone"), budget("lone", min_available=1))
    (old,) = names(bed.pods_of("lone"))
    bed.kubelet.start_seconds["lone"] = math.inf
    clusters.outdate(workers)
    before, written = checks.settings(bed), specs(bed)

    def state():
        """Whether the old pod is released, or None once it is evicted, and how many pods serve."""
        pods = {pod["metadata"]["name"]: pod for pod in bed.pods_of("lone")}
        released = is_released(pods[old]) if old in pods else None
        return released, sum(map(manifests.is_ready, pods.values()))

    with contextlib.closing(WatchForwarder(bed.kube)) as forwarder:
        forwarder.flowing.set()

        def roll():
            return bed.roll(*SURGE, "--api-server", forwarder.url)

        def kill_at(method, path, *, lands):
            forwarder.trap = Trap(method, path, lands, lambda: bed.noderoll.runs[-1].kill())
            roll().expect(-signal.SIGKILL)
            return state()

        assert kill_at("PATCH", f"{PODS}/{old}", lands=False) == (False, 1)
        assert kill_at("PATCH", f"{PODS}/{old}", lands=True) == (True, 1)
        run = roll()
        until_waiting_for_a_successor(bed, run)
        run.kill()
        assert state() == (True, 1)
        bed.kubelet.start_seconds.clear()
        assert kill_at("POST", f"{old}/eviction", lands=False) == (True, 2)
        (successor,) = set(names(bed.pods_of("lone"))) - {old}
        assert kill_at("POST", f"{old}/eviction", lands=True) == (None, 1)
        bed.resume().expect(0)

    assert names(bed.pods_of("lone")) == [successor]
    assert (serving.fewest(), serving.most()) == ({"lone": 1}, {"lone": 2})
    assert specs(bed) == written
    checks.assert_no_orphans(bed)
    checks.assert_rolled(bed, before, workers)


def test_an_abort_gives_released_pods_back_unless_a_deploy_has_replaced_them(bed):
    workers = clusters.idle_workers(bed)
    serving = bed.run_apps(deployment("lone"), deployment("redeployed"))
    old = names(bed.pods_of("lone"))
    clusters.outdate(workers)
    before = checks.settings(bed)
    roll_into_a_move(bed, "lone", "redeployed").kill()
    redeploy(bed, "redeployed")
    del bed.kubelet.start_seconds["redeployed"]
    wait_for("the deploy", lambda: serving.most()["redeployed"] > 1)

    bed.noderoll("abort", CLUSTER, timeout=180)

    assert names(bed.pods_of("lone")) == old
    until_redeployed(bed, "redeployed")
    assert serving.fewest() == {"lone": 1, "redeployed": 1}
    assert bed.status()["marks"] == []
    assert_only_pods_and_nodes_written(bed)
    checks.assert_no_orphans(bed)
    checks.assert_restored(bed, before, workers)


def test_a_new_roll_finishes_a_move_whose_journal_is_lost(bed):
    workers = clusters.idle_workers(bed)
    serving = bed.run_apps(
        deployment("lone"), deployment("guarded"), budget("guarded", min_available=1)
    )
    clusters.outdate(workers)
    before, written = checks.settings(bed), specs(bed)
    run = roll_into_a_move(bed, "lone", "guarded")
    # A runner that is stopped gives up its Lease, which the next would have to sit out.
    run.signal(signal.SIGTERM)
    run.expect(3)
    shutil.rmtree(bed.noderoll.journal)

    run = bed.roll(*SURGE)

    until_waiting_for_a_successor(bed, run)
    assert bed.timeline.of("evicted") == []
    bed.kubelet.start_seconds.clear()
    run.expect(0)
    checks.assert_serving(bed, {"lone": 1, "guarded": 1})
    assert serving.fewest() == {"lone": 1, "guarded": 1}
    assert specs(bed) == written
    checks.assert_no_orphans(bed)
    checks.assert_rolled(bed, before, workers)


def test_on_a_bad_image_the_old_pod_goes_on_serving_and_gets_its_label_back(bed):
    workers = clusters.idle_workers(bed)
    serving = bed.run_apps(deployment("lone"), deployment("bystander"))
    old = names(bed.pods_of("lone"))
    workers.template.publish(image=BAD)
    bed.kubelet.crashes["lone", BAD] = "OOMKilled"
    before, written = checks.settings(bed), specs(bed)

    bed.roll(*SURGE).expect(3)

    halt = bed.status()["halt"]
    assert halt["cause"] == "workload_failed"
    assert "default/lone" in halt["message"]
    assert "OOMKilled" in halt["message"]
    assert names(bed.pods_of("lone")) == old
    checks.assert_serving(bed, {"lone": 1, "bystander": 1})
    assert serving.fewest() == {"lone": 1, "bystander": 1}
    assert specs(bed) == written
    checks.assert_no_orphans(bed)
    checks.assert_restored(bed, before, workers)
