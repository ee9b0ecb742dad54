"""The account's state, and what AWS does to it over time without being asked."""

import hashlib
import itertools
import threading
import time
import uuid
from collections.abc import Callable
from datetime import timedelta

from testbed.aws.model import (
    Balancer,
    Group,
    Instance,
    Json,
    Spec,
    Target,
    Template,
    image_of,
    now,
)
from testbed.timeline import Timeline

# How long a passing state lasts: long enough for a poll to see it now and then.
STEP_SECONDS = 0.3


def _id(prefix: str, number: int) -> str:
    # Hashed, so that the order of ids says nothing about the order of launches.
    return f"{prefix}-0{hashlib.sha256(f'{prefix}{number}'.encode()).hexdigest()[:16]}"


class Cloud:
    def __init__(
        self, timeline: Timeline, workload_on: Callable[[Instance], tuple[str, ...]]
    ) -> None:
        self.lock = threading.RLock()
        self.timeline = timeline
        self.templates: list[Template] = []
        self.groups: dict[str, Group] = {}
        self.instances: dict[str, Instance] = {}
        # No group lists these: a controller keeps the nodes in them that lack the exclusion label.
        self.controlled: list[Balancer] = []
        # No group lists these either, and nothing changes their targets.
        self.loose: list[Balancer] = []
        self.deregistered_images: set[str] = set()
        # An emulator of AWS knows none.
        self.image_names: dict[str, str] = {}
        self.knows_images = True
        self.page_size = 100
        self._workload_on = workload_on
        self._templates = itertools.count()
        self._numbers = itertools.count(1)

    def add_template(self, name: str) -> Template:
        self.templates.append(Template(_id("lt", next(self._templates)), name))
        return self.templates[-1]

    def add_group(self, group: Group) -> Group:
        """Adds a group whose instances have been in service since yesterday."""
        with self.lock:
            self.groups[group.name] = group
            for _ in range(group.desired // group.weight):
                instance = self._new_instance(group)
                instance.launched_at -= timedelta(days=1)
                instance.power, instance.lifecycle = "running", "InService"
                for balancer in group.balancers:
                    balancer.targets[instance.id] = Target("healthy")
        return group

    def all(self) -> list[Instance]:
        with self.lock:
            return list(self.instances.values())

    def members(self, group: Group) -> list[Instance]:
        return [i for i in self.all() if i.group is group and i.lifecycle is not None]

    def balancers(self) -> list[Balancer]:
        attached = {b.name: b for g in self.groups.values() for b in g.balancers}
        loose = [balancer for balancer in self.loose if balancer.name not in attached]
        return [*attached.values(), *self.controlled, *loose]

    def warm_up(self, group: Group, size: int) -> list[Instance]:
        with self.lock:
            group.warm = (group.warm or []) + [self._build(group) for _ in range(size)]
            return list(group.warm)

    def terminate_warm(self, name: str) -> bool:
        for group in self.groups.values():
            if group.warm and name in [instance.id for instance in group.warm]:
                group.warm = [instance for instance in group.warm if instance.id != name]
                self.timeline.record("warm_terminated", name)
                self.warm_up(group, 1)
                return True
        return False

    def register(self, balancer: Balancer, instance: str) -> None:
        target = balancer.targets.get(instance)
        if target is None or target.state == "draining":
            balancer.targets[instance] = Target("initial")

    def deregister(self, balancer: Balancer, instance: str) -> None:
        target = balancer.targets.get(instance)
        if target is not None and target.state != "draining":
            balancer.targets[instance] = Target("draining")
            self.timeline.record("deregistering", instance, balancer.name)

    def leave_balancers(self, instance: Instance) -> None:
        for balancer in instance.group.balancers:
            self.deregister(balancer, instance.id)

    def terminate(self, instance: Instance, by: str) -> None:
        """A group drains its load balancers first. EC2 shuts the machine down at once."""
        pods = self._workload_on(instance)
        self.leave_balancers(instance)
        instance.enter("Terminating" if instance.lifecycle else None)
        if by == "ec2":
            instance.power = "shutting-down"
        self.timeline.record("terminate", instance.id, by, pods)

    def detach_as_kops_does(self, instance: Instance) -> None:
        with self.lock:
            instance.tags["kops.k8s.io/detached-from-asg"] = instance.group.name
            del instance.tags["aws:autoscaling:groupName"]
            self.leave_balancers(instance)
            instance.enter(None)

    def activity(self, group: Group, description: str, failure: str | None = None) -> Json:
        activity = {
            "ActivityId": str(uuid.uuid4()),
            "AutoScalingGroupName": group.name,
            "Description": description,
            "Cause": "The group's instances or its desired capacity changed.",
            "StartTime": now(),
            "EndTime": now(),
            "StatusCode": "Failed" if failure else "Successful",
            "StatusMessage": failure,
            "Progress": 100,
        }
        group.activities.insert(0, activity)
        return activity

    def tick(self) -> None:
        with self.lock:
            for balancer in self.balancers():
                self._advance_targets(balancer)
            for instance in self.all():
                self._advance(instance)
            for group in list(self.groups.values()):
                self._check_health(group)
                self._scale(group)
                if group.is_being_deleted and not self.members(group):
                    del self.groups[group.name]

    def _advance_targets(self, balancer: Balancer) -> None:
        for instance, target in list(balancer.targets.items()):
            age = time.monotonic() - target.since
            if target.state == "draining" and age > balancer.draining_seconds:
                del balancer.targets[instance]
                self.timeline.record("deregistered", instance, balancer.name)
            elif target.state == "initial" and age > 1 and not self.instances[instance].broken:
                is_served = self.instances[instance].zone not in balancer.unserved_zones
                target.state = "healthy" if is_served else "unused"
                if is_served:
                    self.timeline.record("target_healthy", instance, balancer.name)

    def _advance(self, instance: Instance) -> None:
        age = time.monotonic() - instance.since
        if age < STEP_SECONDS:
            return
        group = instance.group
        drained = not any(instance.id in balancer.targets for balancer in group.balancers)
        if instance.power == "shutting-down":
            instance.power = "terminated"
            instance.enter(None)
            self.timeline.record("gone", instance.id)
        elif instance.lifecycle == "Terminating" and drained and group.hook:
            instance.enter("Terminating:Wait")
        elif instance.lifecycle == "Terminating:Wait" and (
            not group.hook or age > group.hook.seconds
        ):
            retains = group.hook and group.hook.retains
            instance.enter("Terminating:Retained" if retains else "Terminating:Proceed")
        elif instance.lifecycle in ("Terminating", "Terminating:Proceed") and drained:
            instance.power, instance.since = "shutting-down", time.monotonic()
        elif instance.lifecycle == "EnteringStandby" and drained:
            instance.enter("Standby")
        elif instance.lifecycle == "Pending" and age > group.boot_seconds:
            instance.power = "running"
            instance.enter("InService")
            for balancer in group.balancers:
                self.register(balancer, instance.id)
            self.timeline.record("in_service", instance.id)

    def _capacity(self, group: Group) -> list[Instance]:
        return [i for i in self.members(group) if i.lifecycle in ("Pending", "InService")]

    def _check_health(self, group: Group) -> None:
        if not group.obeys_balancer_health or "HealthCheck" in group.suspended:
            return
        for instance in self.members(group):
            is_out = any(instance.id not in balancer.targets for balancer in group.balancers)
            if instance.lifecycle == "InService" and is_out:
                self.terminate(instance, by="scale-in")

    def _scale(self, group: Group) -> None:
        capacity = self._capacity(group)
        spare = len(capacity) * group.weight - group.desired
        if spare >= group.weight and "Terminate" not in group.suspended:
            self.terminate(capacity[0], by="scale-in")
        elif spare < 0 and "Launch" not in group.suspended:
            self._launch(group)

    def _why_it_cannot_launch(self, group: Group) -> str | None:
        if isinstance(group.source, Spec) and group.template not in self.templates:
            return "The specified launch template does not exist."
        if image_of(group.source) in self.deregistered_images:
            return "The image id does not exist."
        return group.launch_failure

    def _launch(self, group: Group) -> None:
        if time.monotonic() < group.next_launch:
            return
        if failure := self._why_it_cannot_launch(group):
            self.activity(group, f"Launching a new EC2 instance. Status Reason: {failure}", failure)
            group.next_launch = time.monotonic() + 2
            return
        instance = self._new_instance(group)
        self.activity(group, f"Launching a new EC2 instance: {instance.id}")
        self.timeline.record("launched", instance.id, group.name)

    def _new_instance(self, group: Group) -> Instance:
        if group.warm:
            instance = group.warm.pop(0)
            instance.enter("Pending")
            self.warm_up(group, 1)
        else:
            instance = self._build(group)
        self.instances[instance.id] = instance
        return instance

    def _build(self, group: Group) -> Instance:
        peers = self._capacity(group)
        types = list(group.overrides) or ["m5.large"]
        instance_type = min(types, key=lambda name: sum(i.type == name for i in peers))
        number = next(self._numbers)
        inherited = {k: v for k, v in group.tags.items() if not k.startswith("noderoll.io/")}
        return Instance(
            id=_id("i", number),
            group=group,
            zone=min(group.zones, key=lambda zone: sum(i.zone == zone for i in peers)),
            type=instance_type,
            source=group.target(instance_type),
            image=image_of(group.target(instance_type)),
            address=f"10.0.{number // 100}.{100 + number % 100}",
            tags={**inherited, "aws:autoscaling:groupName": group.name},
        )
