"""Stands in for every node's kubelet, and for the cloud controller."""

import time
from typing import Literal

from testbed.aws.cloud import Cloud
from testbed.aws.model import Instance
from testbed.kube import manifests
from testbed.kube.client import Client, Json, KubeError, Watch
from testbed.waiting import Ticker

JOIN_SECONDS = 0.3
POD_START_SECONDS = 0.2
POD_STOP_SECONDS = 0.4
# Later than the Node and its other pods, so that trusting those alone shows in the timeline.
STATIC_POD_START_SECONDS = 1.0
RESTART_SECONDS = 0.2
LEASE_SECONDS = 0.5
NODE_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


class Kubelet:
    def __init__(self, client: Client, cloud: Cloud) -> None:
        # Names of pods that run and are never ready.
        self.failing_pods: set[str] = set()
        # While set, evicted pods do not finish stopping.
        self.hold_pods = False
        # For an app, how long its pods take to become ready. A change applies to those starting.
        self.start_seconds: dict[str, float] = {}
        # For an app and a machine image, how the app's containers keep ending on that image.
        self.crashes: dict[tuple[str, str], Literal["Error", "OOMKilled"]] = {}
        # For a machine image, what its nodes offer besides, or instead of, the usual resources.
        self.room: dict[str, Json] = {}
        # For a machine image, the taints that its nodes register with.
        self.taints: dict[str, list[Json]] = {}
        # What a control-plane node that joins from now on runs.
        self.static_pods: tuple[str, ...] = manifests.STATIC_PODS
        # Members whose etcd is dead. They look Ready, and no longer renew their Lease.
        self.silent: set[str] = set()
        self._renewed: dict[str, float] = {}
        self._client, self._cloud, self._timeline = client, cloud, cloud.timeline
        self._joined: dict[str, Instance] = {}
        self._first_seen: dict[str, float] = {}
        self._answered: dict[str, str] = {}
        self._nodes = Watch(client, "/api/v1/nodes", self._node_changed)
        self._pods = Watch(client, "/api/v1/pods", self._pod_changed)
        self._ticker = Ticker(self._tick)

    def close(self) -> None:
        self._ticker.close()
        self._nodes.close()
        self._pods.close()

    def pods(self) -> list[Json]:
        return self._pods.objects()

    def set_ready(self, instance: Instance, *, ready: bool) -> None:
        """A node that is not ready also stops starting and finishing pods."""
        status = {"conditions": [manifests.ready_condition(ready=ready)]}
        self._client.patch(f"/api/v1/nodes/{instance.node_name}/status", {"status": status})

    def _node_changed(self, before: Json, after: Json) -> None:
        if after["spec"].get("unschedulable") and not before["spec"].get("unschedulable"):
            self._timeline.record("cordoned", self._joined[after["metadata"]["name"]].id)

    def _pod_changed(self, before: Json, after: Json) -> None:
        def evicted(pod: Json) -> bool:
            conditions = pod["status"].get("conditions", [])
            return any(c.get("reason") == "EvictionByEvictionAPI" for c in conditions)

        instance = self._joined.get(after["spec"].get("nodeName"))
        if instance and evicted(after) and not evicted(before):
            self._timeline.record("evicted", instance.id, after["metadata"]["name"])

    def _waited(self, key: str, seconds: float) -> bool:
        return time.monotonic() - self._first_seen.setdefault(key, time.monotonic()) >= seconds

    def _tick(self) -> None:
        nodes = {node["metadata"]["name"]: node for node in self._nodes.objects()}
        for instance in self._cloud.all():
            if instance.power == "terminated" and instance.node_name in nodes:
                self._client.delete(f"/api/v1/nodes/{instance.node_name}")
            elif self._may_join(instance) and self._waited(instance.id, JOIN_SECONDS):
                self._join(instance)
        self._renew_leases()
        self._balance(nodes)
        for pod in self.pods():
            try:
                self._run(pod, nodes)
            except KubeError as error:
                # The pod changed or went since the watch last spoke of it.
                if error.status not in (404, 409):
                    raise

    def _renew_leases(self) -> None:
        """Only the control plane's are ever read."""
        for name, instance in self._joined.items():
            can_write = instance.power == "running" and instance.id not in self.silent
            is_due = time.monotonic() - self._renewed.get(name, 0) >= LEASE_SECONDS
            if instance.group.role == "control-plane" and can_write and is_due:
                if name in self._renewed:
                    self._client.patch(f"{NODE_LEASES}/{name}", manifests.node_lease(name))
                else:
                    self._client.create(NODE_LEASES, manifests.node_lease(name))
                self._renewed[name] = time.monotonic()

    def _balance(self, nodes: dict[str, Json]) -> None:
        """As the service controller does."""
        with self._cloud.lock:
            for balancer in self._cloud.controlled:
                for name, instance in self._joined.items():
                    if (
                        name in nodes
                        and manifests.EXCLUDED not in nodes[name]["metadata"]["labels"]
                    ):
                        self._cloud.register(balancer, instance.id)
                    else:
                        self._cloud.deregister(balancer, instance.id)

    def _may_join(self, instance: Instance) -> bool:
        able = instance.group.joins and instance.power == "running" and not instance.broken
        return able and instance.node_name not in self._joined

    def _join(self, instance: Instance) -> None:
        self._joined[instance.node_name] = instance
        # Good news is recorded before it is told, so nothing can react to it earlier.
        self._timeline.record("joined", instance.id)
        node = manifests.node(instance, self.room.get(instance.image))
        node["spec"]["taints"] += self.taints.get(instance.image, [])
        node = self._client.create("/api/v1/nodes", node)
        if instance.group.role == "control-plane":
            for app in self.static_pods:
                pod = manifests.mirror_pod(app, node)
                self._client.create("/api/v1/namespaces/kube-system/pods", pod)

    def _run(self, pod: Json, nodes: dict[str, Json]) -> None:
        meta = pod["metadata"]
        instance = self._joined.get(pod["spec"].get("nodeName"))
        if instance is None or self._answered.get(meta["uid"]) == meta["resourceVersion"]:
            return
        path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}"
        ready = meta["name"] not in self.failing_pods
        mirror = manifests.MIRROR in meta.get("annotations", {})
        app = manifests.app_of(pod)
        usual = STATIC_POD_START_SECONDS if mirror else POD_START_SECONDS
        start_seconds = self.start_seconds.get(app, usual)
        if instance.power == "terminated":
            self._client.delete(path)
        elif not manifests.is_ready(nodes.get(instance.node_name, {})):
            return
        elif "deletionTimestamp" in meta:
            if self.hold_pods or not self._waited(f"stop {meta['uid']}", POD_STOP_SECONDS):
                return
            self._client.delete(path)
        elif reason := self.crashes.get((app, instance.image)):
            containers = pod["status"].get("containerStatuses", [])
            restarts = max((container["restartCount"] for container in containers), default=0)
            # The back-off doubles, as a real one does.
            if not self._waited(f"crash {restarts} {meta['uid']}", RESTART_SECONDS * 2**restarts):
                return
            status = manifests.crashed_status(pod, reason, restarts + 1)
            self._client.patch(f"{path}/status", {"status": status})
        elif manifests.is_ready(pod) != ready and self._waited(meta["uid"], start_seconds):
            if ready:
                self._timeline.record("pod_ready", instance.id, meta["name"])
            self._client.patch(f"{path}/status", {"status": manifests.pod_status(pod, ready=ready)})
        else:
            return
        self._answered[meta["uid"]] = meta["resourceVersion"]
