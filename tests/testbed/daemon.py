"""A running daemon, and a webhook receiver for it."""

import json
import re
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

import yaml

from testbed.bed import CLUSTER, Bed
from testbed.binary import Environment

TOKEN = "a-token-for-the-tests"
OWN = f"/v1/clusters/{CLUSTER}"


def daemon_settings(cluster: dict[str, Any] | None = None, **others: Any) -> dict[str, Any]:
    entry = {"name": CLUSTER, "settle": "500ms", **(cluster or {})}
    return {"listen": "127.0.0.1:0", "driftInterval": "500ms", "clusters": [entry], **others}


class Daemon:
    def __init__(self, bed: Bed, settings: dict[str, Any], env: Environment | None = None) -> None:
        self.file = bed.folder / f"daemon-{len(bed.noderoll.runs)}.yaml"
        self.file.write_text(yaml.safe_dump(settings))
        variables: Environment = {"NODEROLL_TOKEN": TOKEN, **(env or {})}
        self.run = bed.noderoll.start("daemon", "--config", str(self.file), env=variables)
        found = self.run.until(
            "a port", lambda: re.search(r"listening on http://\S+:(\d+)", self.run.stderr)
        )
        self.port = int(found[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.run.until("readiness", lambda: self.ask("GET", "/readyz")[0] == 200)

    def connect(self) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self.port, timeout=60)

    def ask(
        self, method: str, path: str, body: str = "", headers: dict[str, str] | None = None
    ) -> tuple[int, str]:
        """With the token, unless `headers` are given."""
        connection = self.connect()
        try:
            signed = {"Authorization": f"Bearer {TOKEN}"}
            connection.request(method, path, body or None, signed if headers is None else headers)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        finally:
            connection.close()

    def get(self, path: str = OWN) -> Any:
        status, text = self.ask("GET", path)
        assert status == 200, f"{path} answered {status}: {text}"
        return json.loads(text)

    def until_status(self, status: str, timeout: float = 180) -> None:
        self.run.until(status, lambda: (self.get()["roll"] or {}).get("status") == status, timeout)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series that have these labels."""
        lines = self.ask("GET", "/metrics")[1].splitlines()
        series = [line for line in lines if re.match(rf"noderoll_{name}[ {{]", line)]
        assert series, f"there is no metric {name}"
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(s.split()[-1]) for s in series if all(label in s for label in wanted))


class Receiver(ThreadingHTTPServer):
    """Keeps what is posted to it, by path, or by URL if it is used as a proxy. It never answers
    on /dead, and refuses every tunnel."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.posts: dict[str, list[Any]] = {}
        self.tunnels: list[str] = []
        # The path of each GET, with its Authorization. None is answered with a result.
        self.gets: list[tuple[str, str]] = []
        self.closed = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_CONNECT(self) -> None:
        self.server.tunnels.append(self.path)
        self.send_response_only(403)
        self.end_headers()

    def do_GET(self) -> None:
        self.server.gets.append((unquote(self.path), self.headers["Authorization"]))
        self.send_response_only(404)
        self.end_headers()

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.setdefault(self.path, []).append(body)
        if self.path.startswith("/dead"):
            self.server.closed.wait()
        else:
            self.send_response_only(204)
            self.end_headers()
