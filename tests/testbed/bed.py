"""Everything one test works with, started together and stopped together."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

from testbed.aws.cloud import Cloud
from testbed.aws.endpoint import Endpoint
from testbed.aws.model import REGION, Group, Instance
from testbed.binary import Binary, Environment, Run
from testbed.kube import manifests
from testbed.kube.audit import Audit
from testbed.kube.client import Json
from testbed.kube.forwarder import Forwarder
from testbed.kube.kubelet import Kubelet
from testbed.kube.servers import ControlPlane
from testbed.kube.serving import PODS, Serving, count_serving
from testbed.timeline import Timeline
from testbed.waiting import Ticker, wait_for

CLUSTER = "prod.example.com"
OTHER_REGION = "eu-central-1"
DOCS = Path(__file__).resolve().parents[2] / "docs"


class Bed:
    def __init__(
        self, control_plane: ControlPlane, token: str, binary: Path, cluster: str = CLUSTER
    ) -> None:
        self.cluster = cluster
        control_plane.reset()
        self.control_plane = control_plane
        self.kube = control_plane.client
        self.audit = Audit(control_plane.audit_log)
        self.timeline = Timeline()
        self.cloud = Cloud(self.timeline, self.workload_on)
        # The instances that were there before the binary ran.
        self.original: list[Instance] = []
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="noderoll")))
            stack.callback(Ticker(self.cloud.tick).close)
            self.aws = Endpoint(self.cloud, DOCS / "iam-policy.json")
            stack.callback(self.aws.close)
            self.kubelet = Kubelet(self.kube, self.cloud)
            stack.callback(self.kubelet.close)
            self.api = Forwarder(control_plane.port)
            stack.callback(self.api.close)
            control_plane.write_kubeconfig(self.folder / "kubeconfig", self.api.port, token)
            self.noderoll = Binary(binary, self.folder, self._access())
            stack.callback(self.noderoll.close)
            self._stack = stack.pop_all()

    def _access(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.aws.url,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "KUBECONFIG": str(self.folder / "kubeconfig"),
        }

    def close(self) -> None:
        self._stack.close()

    def as_cluster(self, **settings: Any) -> dict[str, Any]:
        """Its entry in the settings of a daemon that runs in another bed, in another region."""
        access = {"region": OTHER_REGION, "kubeconfig": str(self.folder / "kubeconfig")}
        return {"name": self.cluster, "settle": "500ms", **access, **settings}

    def workload_on(self, instance: Instance) -> tuple[str, ...]:
        """The pods a drain must remove, read live."""
        pods = self.kube.items(f"/api/v1/pods?fieldSelector=spec.nodeName={instance.node_name}")
        return tuple(pod["metadata"]["name"] for pod in pods if manifests.needs_draining(pod))

    def boot(self) -> None:
        """Waits until the groups added so far are a healthy cluster."""
        self.original = self.cloud.all()
        nodes = [instance for instance in self.original if instance.group.joins]
        members = sum(instance.group.role == "control-plane" for instance in nodes)
        static = members * len(self.kubelet.static_pods)
        self.control_plane.apply(manifests.network_daemon())
        wait_for(
            "the cluster to boot", lambda: self._ready_in("kube-system") >= len(nodes) + static
        )
        wait_for("the nodes to take pods", lambda: "not-ready" not in str(self._taints()))

    def deploy(self, name: str, replicas: int, min_available: int) -> None:
        """Runs an app under a PodDisruptionBudget called NAME-budget."""
        self.control_plane.apply(manifests.app(name, replicas))
        self.control_plane.apply(manifests.budget(name, min_available))
        path = f"/apis/policy/v1/namespaces/default/poddisruptionbudgets/{name}-budget"
        wait_for(name, lambda: self.kube.get(path)["status"]["currentHealthy"] == replicas)

    def run_apps(self, *objects: Json) -> Serving:
        """Runs these controllers and budgets, and counts their serving pods once all are up."""
        for manifest in objects:
            self.control_plane.apply(manifest)
        controllers = [each for each in objects if "replicas" in each["spec"]]
        wanted = {each["metadata"]["name"]: each["spec"]["replicas"] for each in controllers}

        def is_known_to_all() -> bool:
            budgets = self.kube.items("/apis/policy/v1/namespaces/default/poddisruptionbudgets")
            deployments = self.kube.items("/apis/apps/v1/namespaces/default/deployments")
            return all(
                0 < b["status"]["expectedPods"] == b["status"]["currentHealthy"] for b in budgets
            ) and all(
                d["status"].get("availableReplicas") == d["spec"]["replicas"] for d in deployments
            )

        wait_for("the apps to serve", lambda: count_serving(self.kube.items(PODS)) == wanted)
        wait_for("the controllers to see that", is_known_to_all)
        serving = Serving(self.kube)
        self._stack.callback(serving.close)
        return serving

    def pods_of(self, app: str) -> list[Json]:
        """Those that are not stopping, read live."""
        pods = self.kube.items(f"{PODS}?labelSelector=app={app}")
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def _ready_in(self, namespace: str) -> int:
        pods = self.kubelet.pods()
        return sum(manifests.is_ready(p) for p in pods if p["metadata"]["namespace"] == namespace)

    def _taints(self) -> list[Any]:
        return [node["spec"].get("taints") for node in self.kube.items("/api/v1/nodes")]

    def patch_node(self, instance: Instance, patch: dict[str, Any]) -> None:
        self.kube.patch(f"/api/v1/nodes/{instance.node_name}", patch)

    def old(self, *groups: Group) -> list[Instance]:
        return [instance for instance in self.original if instance.group in groups]

    def new(self, *groups: Group) -> list[Instance]:
        return [i for i in self.cloud.all() if i.group in groups and i not in self.original]

    def roll(self, *flags: str, env: Environment | None = None, terminal: bool = False) -> Run:
        arguments = ("roll", CLUSTER, "--yes", "--settle", "500ms", *flags)
        return self.noderoll.start(*arguments, env=env, terminal=terminal)

    def roll_into_a_drain(self, *flags: str) -> Run:
        """Starts a roll that stays in its first drain until `kubelet.hold_pods` is cleared."""
        self.kubelet.hold_pods = True
        run = self.roll(*flags)
        run.until("the first eviction", lambda: self.timeline.of("evicted"))
        return run

    def kill_at_next_write(self, run: Run) -> None:
        """Spares the read barrier, since every new runner has to write or remove it again."""
        self.timeline.on(("write",), run.kill, unless="noderoll.io/read-barrier")

    def resume(self, *flags: str) -> Run:
        return self.noderoll.start("resume", CLUSTER, *flags)

    def plan(self, *flags: str) -> Any:
        return self.noderoll("plan", CLUSTER, "-o", "json", *flags).json()

    def status(self) -> Any:
        return self.noderoll("status", CLUSTER, "-o", "json").json()

    def history(self) -> list[Any]:
        return self.noderoll("history", CLUSTER, "-o", "json").json_lines()
