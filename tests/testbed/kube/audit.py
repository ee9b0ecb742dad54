"""What the binary asked of the API server, from the server's audit log."""

import json
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


@dataclass(frozen=True)
class Request:
    at: float
    verb: str
    uri: str
    forbidden: bool


class Audit:
    """The requests made since this object was."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._since = time.time()

    def forget(self) -> None:
        """Leaves out the requests so far, for a test that has judged them itself."""
        self._since = time.time()

    def requests(self) -> list[Request]:
        # The last piece is empty, or a line still being written.
        lines = self._log.read_text().split("\n")[:-1]
        return [request for request in map(_parse, lines) if request.at >= self._since]

    def writes(self) -> list[Request]:
        # An access review is a question, though it is asked with a POST.
        changes = [r for r in self.requests() if r.verb not in ("get", "list", "watch")]
        return [r for r in changes if "/selfsubjectaccessreviews" not in r.uri]

    def evictions(self) -> list[Request]:
        return [r for r in self.writes() if "/eviction" in r.uri]


def _parse(line: str) -> Request:
    entry = json.loads(line)
    received = datetime.fromisoformat(entry["requestReceivedTimestamp"].replace("Z", "+00:00"))
    decision = entry.get("annotations", {}).get("authorization.k8s.io/decision")
    return Request(received.timestamp(), entry["verb"], entry["requestURI"], decision == "forbid")
