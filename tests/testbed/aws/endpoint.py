"""The HTTP endpoint: the documented IAM policy, then the faults, then the call."""

import contextlib
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from testbed.aws.cloud import Cloud
from testbed.aws.model import AwsError, Json
from testbed.aws.wire import Call, load_models


@dataclass
class Faults:
    # Throttles every nth call. Zero is never.
    throttle_every: int = 0
    # Every call of these actions is throttled.
    throttle: set[str] = field(default_factory=set)
    # These actions succeed and do nothing.
    ignore: set[str] = field(default_factory=set)
    # The next call of each of these actions takes effect, and its connection closes unanswered.
    lose_reply: set[str] = field(default_factory=set)
    credentials_expired: bool = False
    # Permissions that the documented policy has and this account's lacks.
    withheld: set[str] = field(default_factory=set)
    # Access keys that have expired while others still work.
    expired_keys: set[str] = field(default_factory=set)


class Bucket:
    """The quota that all calls to Elastic Load Balancing share: 40, refilled at 10 a second."""

    def __init__(self) -> None:
        self.lowest = self._tokens = 40.0
        self._filled = time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._tokens, self._filled = min(40, self._tokens + 10 * (now - self._filled)), now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        self.lowest = min(self.lowest, self._tokens)
        return True


class Endpoint:
    def __init__(self, cloud: Cloud, policy: Path) -> None:
        load_models()
        self.faults = Faults()
        self.calls: list[str] = []
        self.denied: list[str] = []
        self.throttled = 0
        self._cloud = cloud
        # A process has one endpoint, so this one passes on the calls that are for another region.
        self.other_regions: dict[str, Endpoint] = {}
        self.balancing_quota = Bucket()
        # The caller needs this beside the policy, which is the role's.
        self._allowed = {"sts:AssumeRole"}
        self.grant(policy)
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def grant(self, policy: Path) -> None:
        statements = json.loads(policy.read_text())["Statement"]
        self._allowed |= {a for s in statements if s["Effect"] == "Allow" for a in s["Action"]}

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def answer(self, call: Call, authorization: str) -> tuple[int, bytes] | None:
        for region, other in self.other_regions.items():
            if f"/{region}/" in authorization:
                return other.answer(call, authorization)
        with self._cloud.lock:
            self.calls.append(call.action)
            try:
                self._admit(call, authorization)
                result = self._perform(call)
            except AwsError as error:
                return call.reply(error)
            if call.action in self.faults.lose_reply:
                self.faults.lose_reply.remove(call.action)
                return None
        return call.reply(result)

    def _admit(self, call: Call, authorization: str) -> None:
        ec2 = call.service.name == "ec2"
        key = authorization.partition("Credential=")[2].partition("/")[0]
        if self.faults.credentials_expired or key in self.faults.expired_keys:
            if ec2:
                raise AwsError("RequestExpired", "Request has expired.")
            message = "The security token included in the request is expired"
            raise AwsError("ExpiredToken", message, 403)
        if call.permission in self.faults.withheld:
            raise AwsError("AccessDenied", f"not authorized to perform {call.permission}", 403)
        if call.permission not in self._allowed:
            self.denied.append(call.permission)
            code = "UnauthorizedOperation" if ec2 else "AccessDenied"
            raise AwsError(code, f"You are not authorized to perform: {call.permission}", 403)
        every = self.faults.throttle_every
        is_balancing = call.service.iam_prefix == "elasticloadbalancing"
        if (
            (every and len(self.calls) % every == 0)
            or call.action in self.faults.throttle
            or (is_balancing and not self.balancing_quota.take())
        ):
            self.throttled += 1
            if ec2:
                raise AwsError("RequestLimitExceeded", "Request limit exceeded.", 503)
            raise AwsError("Throttling", "Rate exceeded")

    def _perform(self, call: Call) -> Json:
        if call.action in self.faults.ignore:
            return {}
        try:
            handler = call.service.handlers.get(call.action)
            if handler is None:
                raise AwsError("InvalidAction", f"the test bed has no {call.action}")
            result = handler(self._cloud, call.request())
        except AwsError as error:
            self._cloud.timeline.record("refused", detail=f"{call.action}: {error}")
            raise
        if not call.action.startswith(("Describe", "AssumeRole")):
            tags = [tag["Key"] for tag in call.request().get("Tags", [])]
            self._cloud.timeline.record("write", detail=" ".join([call.action, *tags]))
        return result


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = endpoint


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # Tests kill the client in the middle of calls.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        signed = self.headers.get("Authorization", "")
        whole = 0 < length == len(body)
        reply = self.server.endpoint.answer(Call(body), signed) if whole else None
        if reply is None:
            self.close_connection = True
            return
        status, text = reply
        self.send_response_only(status)
        self.send_header("Content-Type", "text/xml")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)
