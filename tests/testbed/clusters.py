"""Groups named and tagged as kOps and EKS do it."""

from dataclasses import dataclass
from typing import Any

from testbed.aws.model import REGION, Group, Role, Source, Spec
from testbed.bed import CLUSTER, Bed

ZONES = tuple(f"{REGION}{letter}" for letter in "abc")


def kops_group(
    bed: Bed, name: str, role: Role = "node", size: int = 1, cluster: str = "", **fields: Any
) -> Group:
    """A group that is up to date, with no room to grow or shrink."""
    cluster = cluster or bed.cluster
    full_name = f"{name}.masters.{cluster}" if role == "control-plane" else f"{name}.{cluster}"
    tags = {
        "KubernetesCluster": cluster,
        f"kubernetes.io/cluster/{cluster}": "owned",
        "kops.k8s.io/instancegroup": name,
        f"k8s.io/role/{role}": "1",
        "Name": full_name,
    }
    if role == "control-plane":
        tags["k8s.io/role/master"] = "1"
    source = Spec(bed.cloud.add_template(full_name))
    joins = role != "bastion" and cluster == bed.cluster
    group = Group(full_name, tags, source, size, size, size, role, joins, **fields)
    return bed.cloud.add_group(group)


def eks_group(bed: Bed, name: str, source: Source, size: int = 1, **fields: Any) -> Group:
    tags = {f"kubernetes.io/cluster/{CLUSTER}": "owned"}
    return bed.cloud.add_group(Group(name, tags, source, size, 0, size + 2, **fields))


def control_plane(bed: Bed, members: int = 3, **fields: Any) -> list[Group]:
    return [
        kops_group(bed, f"control-plane-{zone}", "control-plane", zones=(zone,), **fields)
        for zone in ZONES[:members]
    ]


def outdate(*groups: Group) -> None:
    for group in groups:
        group.template.publish()


def idle_workers(bed: Bed, size: int = 1) -> Group:
    """One control-plane node, and workers that are up to date and run no app."""
    control_plane(bed, members=1)
    workers = kops_group(bed, "nodes", size=size)
    bed.boot()
    return workers


def stale_workers(bed: Bed, size: int = 2, **fields: Any) -> Group:
    """The least cluster worth rolling: one current control-plane node, and workers with an app."""
    control_plane(bed, members=1)
    workers = kops_group(bed, "nodes", size=size, zones=ZONES[:2], **fields)
    bed.boot()
    bed.deploy("web", replicas=size, min_available=size - 1)
    outdate(workers)
    return workers


@dataclass
class Whole:
    bastion: Group
    masters: list[Group]
    workers: list[Group]

    @property
    def groups(self) -> list[Group]:
        return [self.bastion, *self.masters, *self.workers]


def stale_cluster(bed: Bed) -> Whole:
    """A bastion, three control-plane nodes and two groups of workers, all stale."""
    whole = Whole(
        kops_group(bed, "bastions", "bastion"),
        control_plane(bed),
        [kops_group(bed, "apps", size=2, zones=ZONES[:2]), kops_group(bed, "batch")],
    )
    bed.boot()
    bed.deploy("web", replicas=3, min_available=2)
    bed.deploy("queue", replicas=2, min_available=1)
    outdate(*whole.groups)
    return whole
