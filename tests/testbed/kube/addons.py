"""The add-ons of a default kOps cluster without IRSA, as far as a drain can tell them apart."""

from testbed.kube import manifests
from testbed.kube.client import Json

STATIC_PODS = (*manifests.STATIC_PODS, "etcd-manager-events")
CLUSTER, NODE = "system-cluster-critical", "system-node-critical"
EVERYTHING: list[Json] = [{"operator": "Exists"}]
CRITICAL: list[Json] = [{"key": "CriticalAddonsOnly", "operator": "Exists"}]
MEMBER: list[Json] = [
    {"key": key, "operator": "Exists"}
    for key in (
        manifests.CONTROL_PLANE,
        "node.kubernetes.io/not-ready",
        "node.cloudprovider.kubernetes.io/uninitialized",
    )
]


def _pod(priority: str, tolerations: list[Json], *, on_a_member: bool = False) -> Json:
    selector = {manifests.CONTROL_PLANE: ""} if on_a_member else {}
    return manifests.pod_spec(
        priorityClassName=priority, tolerations=tolerations, nodeSelector=selector
    )


def _daemon(name: str, pod: Json) -> Json:
    return manifests.controller("DaemonSet", "kube-system", name, pod)


def _deployment(name: str, pod: Json, replicas: int = 1, **fields: object) -> Json:
    return manifests.controller("Deployment", "kube-system", name, pod, replicas=replicas, **fields)


def _budget(name: str, max_unavailable: int | str) -> Json:
    budget = manifests.budget(name)
    budget["metadata"]["namespace"] = "kube-system"
    budget["spec"]["maxUnavailable"] = max_unavailable
    return budget


def everything() -> list[Json]:
    """The network's DaemonSet is not among them, since every test cluster has that."""
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "coredns"}},
    }
    on_a_member = _pod(CLUSTER, MEMBER, on_a_member=True)
    # These two tolerate a cordon too, so each comes straight back to the node that it has left.
    clinging = _pod(CLUSTER, EVERYTHING, on_a_member=True)
    return [
        _daemon("kops-controller", on_a_member),
        _daemon("aws-cloud-controller-manager", on_a_member),
        _daemon("ebs-csi-node", _pod(NODE, EVERYTHING)),
        _deployment("dns-controller", on_a_member, strategy={"type": "Recreate"}),
        _deployment("aws-node-termination-handler", on_a_member),
        _budget("aws-node-termination-handler", 1),
        _deployment("ebs-csi-controller", clinging),
        _budget("ebs-csi-controller", 1),
        _deployment("cilium-operator", clinging),
        _budget("cilium-operator", 1),
        _deployment(
            "coredns", {**_pod(CLUSTER, CRITICAL), "topologySpreadConstraints": [spread]}, 2
        ),
        _budget("coredns", "50%"),
        _deployment("coredns-autoscaler", _pod(CLUSTER, CRITICAL)),
    ]
