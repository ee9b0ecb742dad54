"""Measures speed and memory, and prints the figures as JSON Lines. Run: tests/run bench [PART...]

scale   whole rolls in the simulator, with the real runner and a real journal
start   from opening a long journal to the first action
client  the real client, on a real API server with 1,000 nodes and 20,000 pods
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from testbed import clusters
from testbed.aws.model import Instance
from testbed.bed import DOCS, Bed
from testbed.binary import Run
from testbed.kube import manifests
from testbed.kube.servers import ControlPlane

ROOT = Path(__file__).resolve().parent.parent
# Nodes, --max-surge and --parallel-groups.
ROLLS = [(500, "1", 1), (5000, "1", 1), (500, "10%", 10), (5000, "10%", 10), (5000, "10%", 40)]
NODES, PODS = 1000, 20_000


def built(*arguments: str) -> Path:
    flags = ("--release", "--locked", "--bin=noderoll", "--message-format=json-render-diagnostics")
    done = subprocess.run(
        ["cargo", *arguments, *flags], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True
    )
    return Path(re.findall(r'"executable":"([^"]+)"', done.stdout)[-1])


def report(part: str, **figures: Any) -> None:
    rounded = {k: round(v, 3) if isinstance(v, float) else v for k, v in figures.items()}
    print(json.dumps({"part": part, **rounded}), flush=True)


def simulate(name: str, nodes: int, surge: str, parallel: int) -> None:
    settings = {"NODES": nodes, "SURGE": surge, "PARALLEL": parallel}
    environment = os.environ | {f"NODEROLL_BENCH_{k}": str(v) for k, v in settings.items()}
    command = [str(built("test", "--no-run")), "--ignored", "--nocapture", name]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    (line,) = re.findall(r"^\{.*\}$", done.stdout, re.MULTILINE)
    report(name, nodes=nodes, max_surge=surge, parallel_groups=parallel, **json.loads(line))


def scale() -> None:
    for roll in ROLLS:
        simulate("whole_roll", *roll)


def start() -> None:
    simulate("start_on_a_long_journal", 5000, "10%", 10)


def lifelike_pod(number: int, instance: Instance) -> dict[str, Any]:
    """About 5 KB once the API server has added its defaults and managed fields."""
    variables = [{"name": f"SETTING_{nth}", "value": "x" * 40} for nth in range(20)]
    container = {"name": "main", "image": "example.invalid/never-pulled", "env": variables}
    labels = {"app": f"app-{number % 200}", "pod-template-hash": "7d4b9c8f6d", "team": "shop"}
    return {
        "metadata": {"name": f"app-{number % 200}-7d4b9c8f6d-{number:05}", "labels": labels},
        "spec": {"nodeName": instance.node_name, "containers": [container]},
    }


def memory_while_waiting(bed: Bed, seconds: float) -> tuple[dict[str, int], Run]:
    """Of a roll whose first launch fails, so that it only watches."""
    run = bed.roll()
    run.until("the wait for a launch", lambda: "to launch a replacement" in run.stderr, 300)
    time.sleep(seconds)
    return run.kilobytes(), run


def client() -> None:
    with tempfile.TemporaryDirectory() as folder:
        servers = ControlPlane(Path(os.environ["NODEROLL_TEST_SERVERS"]), Path(folder))
        try:
            bed = Bed(servers, servers.grant(DOCS / "rbac.yaml"), built("build"))
            try:
                measure_client(bed)
            finally:
                bed.close()
        finally:
            servers.close()


def measure_client(bed: Bed) -> None:
    bed.kubelet.close()
    bed.control_plane.stop_scheduling()
    groups = [clusters.kops_group(bed, f"nodes-{nth}", size=50) for nth in range(NODES // 50)]
    instances = bed.cloud.all()
    for group in groups:
        group.launch_failure = "There is no capacity."
    clusters.outdate(*groups)

    def create(path: str, count: int, make: Callable[[int], dict[str, Any]]) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(
                pool.map(lambda nth: bed.kube.send("POST", path, make(nth)) and None, range(count))
            )

    create("/api/v1/nodes", NODES, lambda nth: manifests.node(instances[nth]))
    for instance in instances:
        bed.patch_node(instance, {"spec": {"taints": []}})
    without, run = memory_while_waiting(bed, 20)
    run.kill()
    bed.noderoll("abort", timeout=300)

    pods = "/api/v1/namespaces/default/pods"
    create(pods, PODS, lambda nth: lifelike_pod(nth, instances[nth % NODES]))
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
        json_bytes_per_pod=round(listed),
        bytes_per_pod=1024 * (loaded["RssAnon"] - without["RssAnon"]) // PODS,
        resident_mb=loaded["VmRSS"] // 1024,
        peak_resident_mb=loaded["VmHWM"] // 1024,
        lists_in_130_seconds=len(lists),
    )


PARTS = {"scale": scale, "start": start, "client": client}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(__doc__)
    for chosen in sys.argv[1:] or PARTS:
        PARTS[chosen]()
