"""The things in the stand-in AWS account."""

import base64
import time
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal

REGION = "us-east-1"
ACCOUNT = "123456789012"
VPC = "vpc-0123456789abcdef0"
IMAGE = "ami-0123456789abcdef0"

Json = dict[str, Any]
Role = Literal["bastion", "control-plane", "node"]
USER_DATA = "join-token=s3cret-of-the-nodes"

Lifecycle = Literal[
    "Pending",
    "InService",
    "EnteringStandby",
    "Standby",
    "Terminating",
    "Terminating:Wait",
    "Terminating:Proceed",
    "Terminating:Retained",
]
Power = Literal["pending", "running", "shutting-down", "terminated"]


class AwsError(Exception):
    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.status = code, message, status


def invalid(message: str) -> AwsError:
    return AwsError("ValidationError", message)


def now() -> datetime:
    return datetime.now(timezone.utc)


@dataclass
class Template:
    id: str
    name: str
    latest: int = 1
    default: int = 1
    # Instances of these versions run, and never join the cluster.
    broken: set[int] = field(default_factory=set)
    # If set, the template names an SSM parameter, and this is the image in it now.
    parameter: str | None = None
    # The versions that name another image than the usual one.
    images: dict[int, str] = field(default_factory=dict)
    # The rest of a version's LaunchTemplateData. One that has none differs in its user data.
    data: dict[int, Json] = field(default_factory=dict)

    def data_of(self, version: int) -> Json:
        user_data = base64.b64encode(f"{USER_DATA} {version}".encode()).decode()
        return self.data.get(version, {"UserData": user_data})

    def publish(
        self,
        *,
        broken: bool = False,
        make_default: bool = True,
        image: str | None = None,
        data: Json | None = None,
    ) -> None:
        self.latest += 1
        if data is not None:
            self.data[self.latest] = data
        if image:
            self.images[self.latest] = image
        if broken:
            self.broken.add(self.latest)
        if make_default:
            self.default = self.latest


@dataclass
class Spec:
    """A reference to a launch template: a number, `$Latest`, `$Default`, or None for absent."""

    template: Template
    version: str | None = "$Latest"

    def resolved(self) -> "Spec":
        aliases = {"$Latest": self.template.latest, "$Default": self.template.default}
        version = self.version or "$Default"
        return Spec(self.template, str(aliases.get(version, version)))


# A string is the name of a launch configuration.
Source = Spec | str


def image_of(source: Source) -> str:
    if not isinstance(source, Spec):
        return IMAGE
    version = int(source.resolved().version or 0)
    return source.template.parameter or source.template.images.get(version, IMAGE)


@dataclass
class Target:
    state: Literal["initial", "healthy", "draining", "unused"]
    since: float = field(default_factory=time.monotonic)


@dataclass
class Balancer:
    """A target group, or a classic load balancer."""

    name: str
    classic: bool = False
    draining_seconds: int = 2
    targets: dict[str, Target] = field(default_factory=dict)
    vpc: str = VPC
    cross_zone: bool = True
    # A target in one of these never gets traffic.
    unserved_zones: tuple[str, ...] = ()
    # How often a target group has been asked for its targets.
    reads: int = 0

    @property
    def arn(self) -> str:
        resource = f"targetgroup/{self.name}/73e2d6bc24d8a067"
        return f"arn:aws:elasticloadbalancing:{REGION}:{ACCOUNT}:{resource}"


@dataclass
class Hook:
    """A termination hook. Nothing here completes it, or sends it a heartbeat."""

    name: str
    seconds: float
    # When it runs out it is abandoned, and the group's policy is to keep the instance then.
    retains: bool = False


@dataclass(eq=False)
class Group:
    name: str
    tags: dict[str, str]
    source: Source
    desired: int
    min: int
    max: int
    role: Role = "node"
    # False for bastions, and for the groups of other clusters.
    joins: bool = True
    zones: tuple[str, ...] = (f"{REGION}a",)
    # A mixed instances policy: instance types, each with a template of its own or none.
    overrides: dict[str, Spec | None] = field(default_factory=dict)
    balancers: list[Balancer] = field(default_factory=list)
    # The stopped instances of its warm pool, if it has one.
    warm: "list[Instance] | None" = None
    suspended: set[str] = field(default_factory=set)
    activities: list[Json] = field(default_factory=list)
    # The status of each instance refresh, newest first.
    refreshes: list[str] = field(default_factory=list)
    hook: Hook | None = None
    # The units of capacity that each instance fills.
    weight: int = 1
    obeys_balancer_health: bool = False
    is_being_deleted: bool = False
    # More fields for its description, which change nothing of what it does.
    described: Json = field(default_factory=dict)

    boot_seconds: float = 0.3
    listed_twice: bool = False
    # While set, every launch fails with this message.
    launch_failure: str | None = None
    next_launch: float = 0

    @property
    def template(self) -> Template:
        assert isinstance(self.source, Spec), f"{self.name} has a launch configuration"
        return self.source.template

    def target(self, instance_type: str) -> Source:
        source = self.overrides.get(instance_type) or self.source
        return source.resolved() if isinstance(source, Spec) else source


@dataclass(eq=False)
class Instance:
    id: str
    group: Group
    zone: str
    type: str
    source: Source
    image: str
    address: str
    tags: dict[str, str]
    launched_at: datetime = field(default_factory=now)
    power: Power = "pending"
    protected: bool = False
    # None once it has left its group.
    lifecycle: Lifecycle | None = "Pending"
    since: float = field(default_factory=time.monotonic)

    @property
    def node_name(self) -> str:
        return f"ip-{self.address.replace('.', '-')}.ec2.internal"

    @property
    def alive(self) -> bool:
        return self.power in ("pending", "running")

    @property
    def stale(self) -> bool:
        source = self.group.target(self.type)
        return self.source != source or self.image != image_of(source)

    @property
    def broken(self) -> bool:
        source = self.source
        return isinstance(source, Spec) and int(source.version or 0) in source.template.broken

    def enter(self, lifecycle: Lifecycle | None) -> None:
        self.lifecycle, self.since = lifecycle, time.monotonic()
