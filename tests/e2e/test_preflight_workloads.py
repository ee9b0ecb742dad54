"""What a roll would do to the workloads is said before the first change."""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from testbed import checks, clusters
from testbed.bed import CLUSTER, DOCS
from testbed.kube import manifests
from testbed.kube.audit import Audit
from testbed.kube.client import Json, KubeError
from testbed.kube.manifests import budget, deployment
from testbed.waiting import wait_for

PODS = "/api/v1/namespaces/default/pods"
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"
FIRST_ROLES = Path(__file__).parent / "fixtures" / "rbac-0.1.0.yaml"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def findings(plan, kind):
    """By check, the words of all its findings."""
    found = {}
    for finding in plan[kind]:
        found[finding["check"]] = found.get(finding["check"], "") + " ".join(finding.values())
    return found


def refused(bed, check, *flags):
    """The words of the only check that blocks, which can be ignored by its name."""
    plan = bed.noderoll("plan", CLUSTER, "-o", "json", *flags, code=4).json()
    ((name, words),) = findings(plan, "blockers").items()
    assert name == check
    assert f"--ignore-preflight {check}" in bed.roll(*flags).expect(4).stderr
    checks.assert_untouched(bed)
    assert check in findings(bed.plan(*flags, "--ignore-preflight", check), "warnings")
    return words


def rehearsed(bed, *flags, code=0):
    return bed.noderoll("rehearse", CLUSTER, "-o", "json", *flags, code=code).json()["runs"][0]


def stale_nodes(bed, size=2):
    workers = clusters.idle_workers(bed, size=size)
    clusters.outdate(workers)
    return bed.old(workers)


def with_pod(controller, **fields):
    controller["spec"]["template"]["spec"].update(fields)
    return controller


def act_as(bed, suffix, *roles):
    token = bed.control_plane.grant_apart(suffix, *roles)
    bed.control_plane.write_kubeconfig(bed.folder / "kubeconfig", bed.api.port, token)


def among(key, operator, *values):
    return {"nodeSelectorTerms": [{"matchExpressions": [expression(key, operator, values)]}]}


def expression(key, operator, values):
    return {"key": key, "operator": operator, "values": list(values)}


@contextlib.contextmanager
def bound_claim(bed, name, mode="ReadWriteOnce", **volume):
    """No controller binds or releases volumes here, so this does."""
    size = {"storage": "1Gi"}
    if "local" not in volume:
        volume["csi"] = {"driver": "example.com", "volumeHandle": name}
    volume |= {"capacity": size, "claimRef": {"namespace": "default", "name": name}}
    claim = {"accessModes": [mode], "volumeName": name, "resources": {"requests": size}}
    bound = {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    bed.kube.create(VOLUMES, {"metadata": {"name": name}, "spec": volume | {"accessModes": [mode]}})
    bed.kube.create(CLAIMS, {"metadata": bound, "spec": claim})
    bed.kube.patch(f"{CLAIMS}/{name}/status", {"status": {"phase": "Bound"}})
    try:
        yield [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
    finally:
        for path in (f"{CLAIMS}/{name}", f"{VOLUMES}/{name}"):
            bed.kube.patch(path, {"metadata": {"finalizers": None}})
            bed.kube.delete(path)


def container(name="main", cpu="0", memory="0", **fields):
    resources = {"requests": {"cpu": cpu, "memory": memory}}
    return {"name": name, "image": "example.invalid/none", "resources": resources, **fields}


def asking(**fields):
    return {"containers": [container(**fields)]}


def port(protocol="TCP", address=""):
    ports = [{"containerPort": 80, "hostPort": 80, "protocol": protocol, "hostIP": address}]
    return asking(ports=ports)


def on_nodes(*requirement):
    return {"affinity": {"nodeAffinity": {REQUIRED: among(*requirement)}}}


def apart_by(key):
    term = {"labelSelector": {"matchExpressions": [expression("app", "Exists", [])]}}
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term | {"topologyKey": key}]}}}


@dataclass
class Case:
    """Pods on a stale node, and one other node that they might go to."""

    name: str
    pod: Json
    # How many of the pods preflight says fit nowhere.
    homeless: int
    replicas: int = 1
    # How many the scheduler leaves Pending, where that is more than preflight can be sure of.
    pending: int | None = None
    tenant: Json | None = None
    taint: Json | None = None
    has_sibling_there: bool = False
    volume_on: list[str] = field(default_factory=list)


TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}
TWO_CPUS = asking(cpu="2")
SIDECAR = container("sidecar", cpu="600m", restartPolicy="Always")
SET_UP = container("set-up", cpu="1500m")
CASES = [
    Case("cpu to the last millicore", asking(cpu="1"), 0, replicas=2, tenant=TWO_CPUS),
    Case("a millicore more", asking(cpu="1001m"), 1, replicas=2, tenant=TWO_CPUS),
    Case("memory to the last byte", asking(memory="8Gi"), 0, tenant=asking(memory="8192Mi")),
    Case("a byte more", asking(memory="8589934593"), 1, tenant=asking(memory="8Gi")),
    Case("a sidecar first", {"initContainers": [SIDECAR, SET_UP]}, 1, tenant=TWO_CPUS),
    Case("a sidecar last", {"initContainers": [SET_UP, SIDECAR]}, 0, tenant=TWO_CPUS),
    Case(
        "a tenant that can be preempted",
        asking(cpu="3") | {"priorityClassName": "system-cluster-critical"},
        0,
        tenant=TWO_CPUS,
    ),
    Case(
        "a tenant that will finish",
        asking(cpu="3"),
        0,
        pending=1,
        tenant=TWO_CPUS | {"restartPolicy": "Never"},
    ),
    Case("a selector for this pool", {"nodeSelector": {"pool": "old"}}, 1),
    Case("affinity for either pool", on_nodes("pool", "In", "old", "kept"), 0),
    Case("affinity against the other", on_nodes("pool", "NotIn", "kept"), 1),
    Case("affinity against an absent label", on_nodes("gpu", "NotIn", "yes"), 0),
    Case("affinity that is not judged", on_nodes("rank", "Gt", "1"), 0, pending=1),
    Case("a taint", {}, 1, taint=TAINT),
    Case("a soft taint", {}, 0, taint=TAINT | {"effect": "PreferNoSchedule"}),
    Case("a toleration", {"tolerations": [{"key": "team", "operator": "Exists"}]}, 0, taint=TAINT),
    Case("another value", {"tolerations": [{"key": "team", "value": "b"}]}, 1, taint=TAINT),
    Case("a host port that is taken", port(), 1, tenant=port(address="10.0.0.1")),
    Case("another protocol", port("UDP"), 0, tenant=port()),
    Case("another address", port(address="10.0.0.2"), 0, tenant=port(address="10.0.0.1")),
    Case("a sibling on that host", apart_by(HOST), 1, has_sibling_there=True),
    Case("only itself in that zone", apart_by(ZONE), 0),
    Case("a volume of this pool", {}, 1, volume_on=["old"]),
    Case("a volume of both", {}, 0, volume_on=["old", "kept"]),
]


class TwoNodes:
    def __init__(self, bed):
        clusters.control_plane(bed, members=1)
        groups = [clusters.kops_group(bed, n, zones=clusters.ZONES[:1]) for n in ("old", "kept")]
        bed.boot()
        clusters.outdate(groups[0])
        self.bed = bed
        self.old, self.kept = (bed.old(group)[0] for group in groups)
        bed.patch_node(self.old, {"metadata": {"labels": {"pool": "old", "rank": "2"}}})
        bed.patch_node(self.kept, {"metadata": {"labels": {"pool": "kept", "rank": "1"}}})

    def cordon(self, instance, *, on=True):
        """Returns once the scheduler knows, which shows in what it does with a pod."""
        self.bed.patch_node(instance, {"spec": {"unschedulable": on}})

        def is_known():
            spec = asking() | {"nodeSelector": {HOST: instance.node_name}}
            spec["tolerations"] = [{"key": "team", "operator": "Exists"}]
            pod = self.bed.kube.create(PODS, {"metadata": {"generateName": "probe-"}, "spec": spec})
            path = f"{PODS}/{pod['metadata']['name']}"
            wait_for("a verdict", lambda: self.bed.kube.get(path)["status"].get("conditions"))
            is_bound = "nodeName" in self.bed.kube.get(path)["spec"]
            self.bed.kube.delete(path)
            return is_bound != on

        wait_for("the scheduler to see the cordon", is_known)

    def set_up(self, case, app, volumes):
        bed, kube = self.bed, self.bed.kube
        self.cordon(self.old, on=False)
        self.cordon(self.kept)
        controller = with_pod(manifests.app(app, case.replicas), volumes=volumes, **case.pod)
        bed.control_plane.apply(controller)
        bed.control_plane.apply(budget(app, 1))
        self.await_ready(app, case.replicas)
        self.cordon(self.kept, on=False)
        if case.has_sibling_there:
            kube.patch(f"{REPLICA_SETS}/{app}", {"spec": {"replicas": case.replicas + 1}})
            self.await_ready(app, case.replicas + 1)
        if case.tenant:
            spec = case.tenant | {"nodeName": self.kept.node_name}
            kube.create(PODS, {"metadata": {"name": "tenant"}, "spec": spec})
        if case.taint:
            bed.patch_node(self.kept, {"spec": {"taints": [case.taint]}})

    def await_ready(self, app, count):
        path = f"{BUDGETS}/{app}-budget"
        wait_for(app, lambda: self.bed.kube.get(path)["status"]["currentHealthy"] == count)

    def said_homeless(self):
        plan = self.bed.plan("--max-surge", "0", "--ignore-preflight", "all")
        said = re.search(r"can take (\d+) of", findings(plan, "warnings").get("no-room", ""))
        return int(said[1]) if said else 0

    def left_pending(self, app):
        """Drains the old node, and asks the scheduler."""
        bed, before = self.bed, self.bed.pods_of(app)
        self.cordon(self.old)
        bed.kube.delete(f"{PODS}?fieldSelector=spec.nodeName={self.old.node_name}")

        def is_placed(pod):
            return "nodeName" in pod["spec"] or "nominatedNodeName" in pod["status"]

        def verdicts():
            pods = bed.pods_of(app)
            is_judged = all(pod["status"].get("conditions") for pod in pods)
            return pods if is_judged and len(pods) == len(before) else None

        return sum(not is_placed(pod) for pod in wait_for("the scheduler", verdicts))

    def clear(self):
        self.bed.kube.delete(REPLICA_SETS)
        self.bed.kube.delete(BUDGETS)
        self.bed.patch_node(self.kept, {"spec": {"taints": None}})
        wait_for("no pods", lambda: self.bed.kube.delete(PODS) or not self.bed.kube.items(PODS))


def test_where_preflight_says_that_a_pod_fits_nowhere_the_scheduler_agrees(bed):
    nodes, found = TwoNodes(bed), {}
    for number, case in enumerate(CASES):
        app = f"case{number}"
        with contextlib.ExitStack() as stack:
            volumes = []
            if case.volume_on:
                affinity = {"required": among("pool", "In", *case.volume_on)}
                volumes = stack.enter_context(bound_claim(bed, app, nodeAffinity=affinity))
            nodes.set_up(case, app, volumes)
            found[case.name] = (nodes.said_homeless(), nodes.left_pending(app))
            nodes.clear()

    assert found == {case.name: (case.homeless, case.pending or case.homeless) for case in CASES}


def test_a_drain_that_would_deadlock_for_lack_of_room_is_refused_and_does_deadlock(bed):
    (node,) = stale_nodes(bed, size=1)
    bed.run_apps(deployment("reports", 2), budget("reports", 1))
    no_surge = ("--max-surge", "0")

    words = refused(bed, "no-room", *no_surge)

    assert "reports-budget" in words
    assert node.node_name in words
    assert bed.plan()["blockers"] == []
    bed.roll(*no_surge, "--ignore-preflight", "no-room", "--drain-timeout", "8s").expect(3)
    assert bed.status()["halt"]["cause"] == "drain_timeout"
    assert bed.timeline.of("terminate") == []


def test_data_on_a_local_volume(bed):
    first, second = stale_nodes(bed)
    affinity = {"required": among(HOST, "In", first.node_name)}
    with bound_claim(bed, "nvme", local={"path": "/mnt"}, nodeAffinity=affinity) as volumes:
        bed.run_apps(with_pod(manifests.stateful_set("search", 1), volumes=volumes))

        words = refused(bed, "local-volume")

        assert all(name in words for name in ("nvme", "default/search-0", first.node_name))
        assert bed.plan("--instance", second.id)["blockers"] == []


def test_a_critical_pod_that_cannot_be_scheduled(bed):
    stale_nodes(bed)
    critical = {"priorityClassName": "system-cluster-critical", **asking(cpu="5")}
    bed.control_plane.apply(with_pod(manifests.app("dns", 1), **critical))
    wait_for("a verdict", lambda: "Unschedulable" in str(bed.pods_of("dns")))

    words = refused(bed, "critical-pod")

    assert "default/dns-" in words
    assert "Insufficient cpu" in words
    checked = bed.noderoll("validate", CLUSTER, "-o", "json", code=1).json()["checked"]
    assert "Insufficient cpu" in checked["cluster_critical_pods"]["not_ready"][0]


def test_what_else_keeps_the_cluster_from_validating_is_a_warning(bed):
    stale_nodes(bed)
    names = (pod["metadata"]["name"] for pod in bed.kubelet.pods())
    (etcd,) = (name for name in names if name.startswith("etcd"))
    bed.kubelet.failing_pods.add(etcd)
    path = f"/api/v1/namespaces/kube-system/pods/{etcd}"
    bed.kube.patch(path, {"metadata": {"labels": {"sick": "yes"}}})
    wait_for("etcd to fail", lambda: not manifests.is_ready(bed.kube.get(path)))

    assert "etcd-manager-main" in findings(bed.plan(), "warnings")["validation"]


def test_a_pod_that_must_not_be_disrupted_and_never_ends(bed):
    stale_nodes(bed)
    steady = deployment("steady")
    steady["spec"]["template"]["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
    bed.run_apps(steady)

    assert "default/steady-" in refused(bed, "do-not-disrupt")
    assert "do-not-disrupt" in findings(bed.plan("--on-drain-timeout", "force"), "warnings")


def test_a_budget_that_an_operator_keeps_only_warns(bed):
    stale_nodes(bed)
    kept = budget("orders", 1)
    owner = {"apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "name": "orders", "uid": "1"}
    kept["metadata"]["ownerReferences"] = [owner]
    bed.run_apps(manifests.stateful_set("orders", 1), kept)

    assert "postgresql.cnpg.io" in findings(bed.plan(), "warnings")["pdb"]
    assert rehearsed(bed)["stall"] is None


@pytest.mark.parametrize(("policy", "code"), [("AlwaysAllow", 0), ("IfHealthyBudget", 4)])
def test_an_unready_pod_blocks_only_if_kubernetes_would_not_evict_it(bed, policy, code):
    stale_nodes(bed)
    strict = budget("broken", 1)
    strict["spec"]["unhealthyPodEvictionPolicy"] = policy
    bed.run_apps(deployment("broken"), strict)
    name = bed.pods_of("broken")[0]["metadata"]["name"]
    bed.kubelet.failing_pods.add(name)
    bed.kube.patch(f"{PODS}/{name}", {"metadata": {"labels": {"sick": "yes"}}})
    path = f"{BUDGETS}/broken-budget"
    wait_for("it to fail", lambda: bed.kube.get(path)["status"]["currentHealthy"] == 0)

    bed.noderoll("plan", CLUSTER, code=code)

    assert (rehearsed(bed, code=code)["stall"] is None) == (code == 0)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    with pytest.raises(KubeError, match="429") if code else contextlib.nullcontext():
        bed.kube.create(f"{PODS}/{name}/eviction?dryRun=All", eviction)


def test_surge_pods_lifts_a_blocker_and_needs_its_own_role(bed):
    stale_nodes(bed)
    with bound_claim(bed, "uploads", mode="ReadWriteMany") as volumes:
        bed.run_apps(with_pod(deployment("gateway"), volumes=volumes), budget("gateway", 1))

        assert "pass --surge-pods" in refused(bed, "pdb")
        assert "docs/rbac-surge-pods.yaml" in refused(bed, "rbac", "--surge-pods")
        act_as(bed, "surge-plan", DOCS / "rbac.yaml", DOCS / "rbac-surge-pods.yaml")
        plan = bed.plan("--surge-pods")
        assert (plan["blockers"], plan["warnings"]) == ([], [])
        assert plan["workloads"]["moved"][0]["pacing"] == "surged"
        assert rehearsed(bed, "--surge-pods")["stall"] is None


def test_the_first_releases_role_only_warns_of_what_it_loses(bed):
    stale_nodes(bed)
    bed.run_apps(deployment("admin"))
    act_as(bed, "first-plan", FIRST_ROLES)

    warnings = findings(bed.plan("--surge-pods"), "warnings")

    assert warnings.keys() == {"optional-rbac", "gap"}
    for words in ("deployments", "30 s", "--surge-pods is off"):
        assert words in warnings["optional-rbac"]
    # The refusals that this test asked for are no fault of docs/rbac.yaml.
    bed.audit = Audit(bed.control_plane.audit_log)


def test_the_plan_is_short_as_text_and_whole_as_json(bed):
    stale_nodes(bed)
    singles = [deployment(f"single{number}") for number in range(12)]
    cron = deployment("cron", strategy={"type": "Recreate"})
    bed.run_apps(*singles, cron, deployment("web", 4), deployment("api", 2), budget("api", 1))

    plan, text = bed.plan(), bed.noderoll("plan", CLUSTER).stdout

    gaps = {w["object"]: w["remedy"] for w in plan["warnings"] if w["check"] == "gap"}
    assert (len(plan["workloads"]["moved"]), len(gaps)) == (15, 13)
    assert gaps["Deployment default/single11"] == "--surge-pods would close the gap"
    assert "Recreate" in gaps["Deployment default/cron"]
    assert re.search(r"paced by a budget +1 +2 +0\npaced by noderoll +14 +17 +13\n", text)
    assert (text.count("[gap] Deployment"), "[gap] and 3 more" in text) == (10, True)


def test_validate_shows_what_it_looked_at(bed):
    stale_nodes(bed)

    checked = bed.noderoll("validate", CLUSTER, "-o", "json").json()["checked"]

    groups = [(group["role"], group["healthy"], group["nodes"]) for group in checked["groups"]]
    assert groups == [("control-plane", 1, 1), ("node", 2, 2)]
    assert checked["nodes"] == checked["node_critical_pods"] == {"total": 3, "not_ready": []}
    assert (checked["api_ready"], checked["etcd"]) == (True, ["etcd-manager-main"])
    assert "system-cluster-critical pods: 4 of 4 ready" in bed.noderoll("validate", CLUSTER).stdout
