"""What the watch cache costs on a large cluster."""

import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench.harness import release_bed, report
from testbed import clusters
from testbed.aws.model import Instance
from testbed.bed import Bed
from testbed.binary import Run
from testbed.kube import manifests

# Small workloads are the dear ones, since each has a controller and tallies of its own.
NODES, PODS, REPLICAS = 1000, 20_000, 2
# The first pods also cost what it takes to read a page of them, which does not grow with a cluster.
FIRST_PODS = 2000


def lifelike_pod(number: int, instance: Instance) -> dict[str, Any]:
    """About 5 KB once the API server has added its defaults and managed fields."""
    variables = [{"name": f"SETTING_{nth}", "value": "x" * 40} for nth in range(20)]
    container = {"name": "main", "image": "example.invalid/never-pulled", "env": variables}
    labels = {"app": f"app-{number // REPLICAS}", "pod-template-hash": "7d4b9c8f6d", "team": "shop"}
    replica_set = f"app-{number // REPLICAS}-7d4b9c8f6d"
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set, "uid": replica_set}
    return {
        "metadata": {
            "name": f"{replica_set}-{number:05}",
            "labels": labels,
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": {"nodeName": instance.node_name, "containers": [container]},
    }


def memory_while_waiting(bed: Bed, seconds: float) -> tuple[dict[str, int], Run]:
    """Of a roll whose first launch fails, so that it only watches."""
    run = bed.roll()
    run.until("the wait for a launch", lambda: "to launch a replacement" in run.stderr, 300)
    time.sleep(seconds)
    return run.kilobytes(), run


def client() -> None:
    with release_bed() as bed:
        measure_client(bed)


def measure_client(bed: Bed) -> None:
    bed.kubelet.close()
    bed.control_plane.stop_scheduling()
    groups = [clusters.kops_group(bed, f"nodes-{nth}", size=50) for nth in range(NODES // 50)]
    instances = bed.cloud.all()
    for group in groups:
        group.launch_failure = "There is no capacity."
    clusters.outdate(*groups)

    def create(path: str, numbers: range, make: Callable[[int], dict[str, Any]]) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda nth: bed.kube.send("POST", path, make(nth)) and None, numbers))

    pods = "/api/v1/namespaces/default/pods"

    def deploy(first: int, end: int) -> None:
        apps = range(first // REPLICAS, end // REPLICAS)
        deployments = "/apis/apps/v1/namespaces/default/deployments"
        create(deployments, apps, lambda nth: manifests.deployment(f"app-{nth}", REPLICAS))
        create(pods, range(first, end), lambda nth: lifelike_pod(nth, instances[nth % NODES]))

    create("/api/v1/nodes", range(NODES), lambda nth: manifests.node(instances[nth]))
    for instance in instances:
        bed.patch_node(instance, {"spec": {"taints": []}})
    deploy(0, FIRST_PODS)
    few, run = memory_while_waiting(bed, 20)
    run.kill()
    bed.noderoll("abort", timeout=300)
    # Reading the first roll's journal takes memory too, which would be put down to the pods.
    shutil.rmtree(bed.noderoll.journal)

    deploy(FIRST_PODS, PODS)
    listed = len(bed.kube.send("GET", f"{pods}?limit=100")) / 100
    loaded, run = memory_while_waiting(bed, 20)
    quiet_from = time.time()
    # Long enough for every watch to be renewed twice.
    time.sleep(130)
    lists = [r for r in bed.audit.requests() if r.verb == "list" and r.at > quiet_from]
    assert run.alive, run.output
    report(
        "client",
        nodes=NODES,
        pods=PODS,
        deployments=PODS // REPLICAS,
        json_bytes_per_pod=round(listed),
        bytes_per_pod=1024 * (loaded["RssAnon"] - few["RssAnon"]) // (PODS - FIRST_PODS),
        resident_mb=loaded["VmRSS"] // 1024,
        peak_resident_mb=loaded["VmHWM"] // 1024,
        lists_in_130_seconds=len(lists),
    )
