"""What really happened, in order, as seen by the servers and never by the binary."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "write",  # An AWS call that changed something, not yet answered; `detail` is action and tags.
    "refused",  # An AWS call that was invalid; `detail` is the action and the error.
    "launched",
    "in_service",
    "standby",
    "terminate",  # `detail` is who asked: "api", "ec2" or "scale-in".
    "gone",
    "warm_terminated",
    "deregistering",  # `detail` is the load balancer, here and in the next two.
    "deregistered",
    "target_healthy",
    "joined",
    "pod_ready",  # `detail` is the pod, here and in the next.
    "evicted",
    "cordoned",
]


@dataclass(frozen=True)
class Event:
    at: float
    kind: Kind
    instance: str
    detail: str
    # For "terminate": the pods that a drain should have removed and that were still there.
    pods: tuple[str, ...]


class Timeline:
    def __init__(self) -> None:
        self._began = time.time()
        self._events: list[Event] = []
        self._listeners: list[Callable[[Event], None]] = []

    def record(
        self, kind: Kind, instance: str = "", detail: str = "", pods: tuple[str, ...] = ()
    ) -> None:
        event = Event(time.time(), kind, instance, detail, pods)
        self._events.append(event)
        for listener in list(self._listeners):
            listener(event)

    def on(
        self,
        kinds: tuple[Kind, ...],
        action: Callable[[], object],
        nth: int = 1,
        unless: str | None = None,
    ) -> None:
        """Calls `action` once, at the nth such event from now, before its AWS call is answered.

        An event whose detail contains `unless` does not count.
        """
        seen = 0

        def count(event: Event) -> None:
            nonlocal seen
            if event.kind in kinds and not (unless and unless in event.detail):
                seen += 1
                if seen == nth:
                    action()

        self._listeners.append(count)

    def of(self, *kinds: Kind, instance: str | None = None) -> list[Event]:
        return [e for e in self._events if e.kind in kinds and instance in (None, e.instance)]

    def instances(self, *kinds: Kind) -> list[str]:
        return [event.instance for event in self.of(*kinds)]

    def first(self, *kinds: Kind, instance: str | None = None) -> float:
        events = self.of(*kinds, instance=instance)
        assert events, f"no {' or '.join(kinds)} event for {instance or 'any instance'}"
        return events[0].at

    def __str__(self) -> str:
        return "\n".join(
            f"{time.strftime('%M:%S', time.gmtime(e.at))} {e.at - self._began:7.2f} "
            f"{e.kind:14} {e.instance} {e.detail} {' '.join(e.pods)}".rstrip()
            for e in self._events
        )
