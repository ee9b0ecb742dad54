"""The Kubernetes objects of a test cluster."""

import time

from testbed.aws.model import Instance, now
from testbed.kube.client import Json

STATIC_PODS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd-manager-main")
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"
MIRROR = "kubernetes.io/config.mirror"
VERSION = "v1.34.0"


def pod_spec(**fields: object) -> Json:
    container = {"name": "main", "image": "example.invalid/never-pulled"}
    return {"containers": [container], "terminationGracePeriodSeconds": 5, **fields}


def node(instance: Instance, room: Json | None = None) -> Json:
    labels = {
        "kubernetes.io/hostname": instance.node_name,
        "topology.kubernetes.io/zone": instance.zone,
        f"node-role.kubernetes.io/{instance.group.role}": "",
    }
    taints = []
    if instance.group.role == "control-plane":
        # kOps sets this label itself, so a roll must not take it for its own.
        labels[EXCLUDED] = ""
        taints.append({"key": CONTROL_PLANE, "effect": "NoSchedule"})
    room = {"cpu": "4", "memory": "16Gi", "pods": "110", **(room or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": instance.node_name, "labels": labels},
        "spec": {"providerID": f"aws:///{instance.zone}/{instance.id}", "taints": taints},
        "status": {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": instance.address}],
            "nodeInfo": {"kubeletVersion": VERSION},
            "conditions": [ready_condition(ready=True)],
        },
    }


def ready_condition(*, ready: bool) -> Json:
    moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return {"type": "Ready", "status": str(ready), "lastTransitionTime": moment}


def node_lease(name: str) -> Json:
    renewed = now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": renewed}
    return {"metadata": {"name": name}, "spec": spec}


def mirror_pod(app: str, owner: Json) -> Json:
    name, uid = owner["metadata"]["name"], owner["metadata"]["uid"]
    return {
        "metadata": {
            "name": f"{app}-{name}",
            "labels": {"k8s-app": app},
            "annotations": {MIRROR: uid},
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid, "controller": True}
            ],
        },
        "spec": pod_spec(nodeName=name, priorityClassName="system-cluster-critical"),
    }


def pod_status(pod: Json, *, ready: bool) -> Json:
    condition = ready_condition(ready=ready)
    containers = [
        {
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "ready": ready,
            "restartCount": 0,
            "state": {"running": {}},
        }
        for container in pod["spec"]["containers"]
    ]
    return {
        "phase": "Running",
        "conditions": [condition, {**condition, "type": "ContainersReady"}],
        "containerStatuses": containers,
    }


def crashed_status(pod: Json, reason: str, restarts: int) -> Json:
    """What a kubelet reports while it waits to start a container again."""
    status = pod_status(pod, ready=False)
    ended = {"reason": reason, "exitCode": 137 if reason == "OOMKilled" else 1}
    waiting = {"reason": "CrashLoopBackOff", "message": "back-off 10s restarting failed container"}
    for container in status["containerStatuses"]:
        container.update(
            restartCount=restarts, state={"waiting": waiting}, lastState={"terminated": ended}
        )
    return status


def controller(kind: str, namespace: str, name: str, pod: Json, **fields: object) -> Json:
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": {"matchLabels": labels}, "template": template, **fields},
    }


def network_daemon(name: str = "cni") -> Json:
    pod = pod_spec(priorityClassName="system-node-critical", tolerations=[{"operator": "Exists"}])
    return controller("DaemonSet", "kube-system", name, pod)


def app(name: str, replicas: int) -> Json:
    """Its pods avoid each other, so that every worker has some to drain."""
    term = {
        "labelSelector": {"matchLabels": {"app": name}},
        "topologyKey": "kubernetes.io/hostname",
    }
    apart = {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "podAffinityTerm": term}
        ]
    }
    pod = pod_spec(affinity={"podAntiAffinity": apart})
    return controller("ReplicaSet", "default", name, pod, replicas=replicas)


def deployment(name: str, replicas: int = 1, **fields: object) -> Json:
    pod = app(name, replicas)["spec"]["template"]["spec"]
    return controller("Deployment", "default", name, pod, replicas=replicas, **fields)


def stateful_set(name: str, replicas: int) -> Json:
    return {**deployment(name, replicas, podManagementPolicy="Parallel"), "kind": "StatefulSet"}


def asking_for(owner: Json, resources: Json) -> Json:
    (container,) = owner["spec"]["template"]["spec"]["containers"]
    container["resources"] = {"limits": resources}
    return owner


def service(name: str, selector: Json) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": "default", "labels": {"app": name}},
        "spec": {"selector": selector, "ports": [{"port": 80}]},
    }


def refusal(name: str, message: str) -> list[Json]:
    """An admission policy, and its binding, under which no pod of this app can be created."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    policy = {
        "matchConstraints": {
            "resourceRules": [{**rule, "operations": ["CREATE"]}],
            "objectSelector": {"matchLabels": {"app": name}},
        },
        "validations": [{"expression": "false", "message": message}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    return [
        {**common, "kind": "ValidatingAdmissionPolicy", "spec": policy},
        {**common, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]


def budget(name: str, min_available: int | None = None, max_unavailable: int | None = None) -> Json:
    limits = {"minAvailable": min_available, "maxUnavailable": max_unavailable}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": f"{name}-budget", "namespace": "default"},
        "spec": {**limits, "selector": {"matchLabels": {"app": name}}},
    }


def is_ready(thing: Json) -> bool:
    conditions = thing.get("status", {}).get("conditions", [])
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def app_of(pod: Json) -> str:
    return str(pod["metadata"].get("labels", {}).get("app", ""))


def is_serving(pod: Json) -> bool:
    """Whether a Service would send it requests."""
    return is_ready(pod) and "deletionTimestamp" not in pod["metadata"]


def needs_draining(pod: Json) -> bool:
    owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", [])}
    return not owners & {"DaemonSet", "Node"}
