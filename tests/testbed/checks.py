"""Judges a roll by the servers' own state and timeline."""

from collections import Counter
from itertools import pairwise

from testbed.aws.model import Group, Instance
from testbed.bed import Bed
from testbed.clusters import Whole
from testbed.kube import manifests
from testbed.kube.client import Json
from testbed.kube.serving import PODS, count_serving
from testbed.waiting import wait_for

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
RELEASED = "noderoll.io/released"


def _marks(node: Json) -> set[str]:
    meta, spec = node["metadata"], node["spec"]
    return {
        *(f"label {key}={value}" for key, value in meta.get("labels", {}).items()),
        *(f"annotation {key}={value}" for key, value in meta.get("annotations", {}).items()),
        # Kubernetes derives its own taints from the cordon and the conditions, a moment later.
        *(
            f"taint {taint['key']}:{taint['effect']}"
            for taint in spec.get("taints", [])
            if not taint["key"].startswith("node.kubernetes.io/")
        ),
        *(["cordon"] if spec.get("unschedulable") else []),
    }


def node_marks(bed: Bed) -> dict[str, set[str]]:
    """For each live instance whose Node differs from how it registered: what came or went."""
    nodes = {node["metadata"]["name"]: node for node in bed.kube.items("/api/v1/nodes")}
    differences = {
        instance.id: _marks(nodes[instance.node_name]) ^ _marks(manifests.node(instance))
        for instance in bed.cloud.all()
        if instance.alive and instance.node_name in nodes
    }
    return {instance: marks for instance, marks in differences.items() if marks}


def settings(bed: Bed) -> Json:
    """All that a finished roll must leave as it found it."""
    with bed.cloud.lock:
        groups = {
            name: (g.min, g.desired, g.max, sorted(g.suspended), dict(g.tags))
            for name, g in bed.cloud.groups.items()
        }
    leases = [lease["metadata"]["name"] for lease in bed.kube.items(LEASES)]
    return {"groups": groups, "node marks": node_marks(bed), "lease": "noderoll" in leases}


def serving(bed: Bed, *groups: Group) -> list[Instance]:
    """The groups' instances, once those that were told to go or come back have done so."""

    def live() -> list[Instance]:
        return [i for i in bed.cloud.all() if i.group in groups and i.power != "terminated"]

    wait_for(
        "every instance to be InService or gone",
        lambda: all(instance.lifecycle == "InService" for instance in live()),
        timeout=10,
    )
    return live()


def touched_at(bed: Bed, instance: Instance) -> float:
    """When the roll first disturbed an instance. The soft taint disturbs nothing."""
    return bed.timeline.first(
        "standby", "deregistering", "cordoned", "evicted", "terminate", instance=instance.id
    )


def healthy_at(bed: Bed, instance: Instance) -> float:
    if not instance.group.joins:
        return bed.timeline.first("in_service", instance=instance.id)
    static = manifests.STATIC_PODS if instance.group.role == "control-plane" else ()
    ready = bed.timeline.of("pod_ready", instance=instance.id)
    return max(
        min((event.at for event in ready if event.detail.startswith(app)), default=float("inf"))
        for app in ("cni", *static)
    )


def assert_untouched(bed: Bed) -> None:
    assert bed.timeline.of("write") == []
    assert [write for write in bed.audit.writes() if not write.uri.startswith(LEASES)] == []


def assert_terminations_safe(bed: Bed, *, drained: bool = True) -> None:
    terminations = bed.timeline.of("terminate")
    repeated = [i for i, count in Counter(e.instance for e in terminations).items() if count > 1]
    assert not repeated, f"terminated more than once: {repeated}"
    for event in terminations:
        assert event.detail != "scale-in", f"the group was left to pick {event.instance} itself"
        assert not (drained and event.pods), f"{event.instance} was terminated under {event.pods}"


def assert_rolled(bed: Bed, before: Json, *groups: Group, drained: bool = True) -> None:
    """Just these groups were replaced, one launch for each instance, and nothing is left over."""
    old = bed.old(*groups)
    assert_terminations_safe(bed, drained=drained)
    assert sorted(bed.timeline.instances("terminate")) == sorted(i.id for i in old)
    assert len(bed.timeline.of("launched")) == len(old)
    assert serving(bed, *groups) == bed.new(*groups)
    assert [instance.id for instance in bed.new(*groups) if instance.stale] == []
    assert settings(bed) == before


def assert_restored(bed: Bed, before: Json, group: Group) -> None:
    """The group has the very instances it began with, and nothing is left over."""
    assert_terminations_safe(bed)
    assert serving(bed, group) == bed.old(group)
    assert settings(bed) == before
    for balancer in group.balancers:
        registered = {
            i for i, target in balancer.targets.copy().items() if target.state != "draining"
        }
        assert registered == {instance.id for instance in bed.old(group)}


def assert_serving(bed: Bed, wanted: dict[str, int]) -> None:
    """Just so many pods of each app serve now, with no time given for any to start."""
    assert count_serving(bed.kube.items(PODS)) == wanted


def assert_no_orphans(bed: Bed) -> None:
    """Every pod that stays has its controller and its label, and no mark of a roll."""

    def staying() -> list[Json]:
        pods = [pod["metadata"] for pod in bed.kube.items(PODS)]
        return [meta for meta in pods if "deletionTimestamp" not in meta]

    for meta in staying():
        assert RELEASED not in meta.get("annotations", {}), f"{meta['name']} is still released"
        assert "pod-template-hash" in meta["labels"], f"{meta['name']} lacks its label"
    # A ReplicaSet takes a moment to adopt a pod that has its label again.
    wait_for(
        "every pod to have an owner",
        lambda: all(meta.get("ownerReferences") for meta in staying()),
        timeout=10,
    )


def assert_one_at_a_time(bed: Bed, *groups: Group) -> None:
    """Each single-instance group was terminated first, and was healthy before the next began."""
    turns = sorted(bed.old(*groups), key=lambda instance: touched_at(bed, instance))
    for earlier, later in pairwise(turns):
        (replacement,) = bed.new(earlier.group)
        assert healthy_at(bed, replacement) < touched_at(bed, later), (
            f"{later.id} was touched before {replacement.id} was healthy"
        )
    assert not {i.id for i in turns} & set(bed.timeline.instances("standby"))


def assert_surged(bed: Bed, group: Group) -> None:
    """The nth drain began only after the nth replacement was healthy."""
    drains = sorted(bed.timeline.first("cordoned", instance=i.id) for i in bed.old(group))
    arrivals = sorted(healthy_at(bed, instance) for instance in bed.new(group))
    for arrival, drain in zip(arrivals, drains, strict=True):
        assert arrival < drain, f"{group.name} lost capacity before it had gained any"


def assert_in_order(bed: Bed, whole: Whole) -> None:
    for earlier, later in pairwise([[whole.bastion], whole.masters, whole.workers]):
        finished = max(healthy_at(bed, instance) for instance in bed.new(*earlier))
        began = min(touched_at(bed, instance) for instance in bed.old(*later))
        assert finished < began, f"{later[0].role} began before {earlier[0].role} had finished"
    assert_one_at_a_time(bed, *whole.masters)
    for group in whole.workers:
        assert_surged(bed, group)
