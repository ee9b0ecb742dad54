"""A real Prometheus behind a password, with one alert that a test can set off."""

import base64
import json
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import yaml

from testbed.kube.servers import free_ports
from testbed.waiting import wait_for

PASSWORD = "hunter2-of-prometheus"
PASSWORD_HASH = "$2b$04$LhBIgokWRnp5sNZdOreiQOhhNWjNEmJzjc.cv1AtetETKbACbLH9a"
QUERY = 'ALERTS{alertstate="firing", severity="page"}'
RULE = {"alert": "CheckoutErrors", "expr": "checkout_errors > 0", "labels": {"severity": "page"}}


class Prometheus:
    def __init__(self, binary: Path, folder: Path) -> None:
        self._binary, self._folder, self._app = binary, folder, _App()
        self.address = f"127.0.0.1:{free_ports(1)[0]}"
        url = f"http://noderoll:{PASSWORD}@{self.address}"
        self.flags = ("--prometheus-url", url, "--prometheus-query", QUERY)
        targets = [{"targets": [f"127.0.0.1:{self._app.server_port}"]}]
        files = {
            "rules": {"groups": [{"name": "checkout", "rules": [RULE]}]},
            "web": {"basic_auth_users": {"noderoll": PASSWORD_HASH}},
            "prometheus": {
                "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
                "rule_files": ["rules.yaml"],
                "scrape_configs": [{"job_name": "checkout", "static_configs": targets}],
            },
        }
        for name, content in files.items():
            (folder / f"{name}.yaml").write_text(yaml.safe_dump(content))
        self.start()

    def start(self) -> None:
        flags = ["--config.file=prometheus.yaml", "--web.config.file=web.yaml"]
        flags += [f"--web.listen-address={self.address}", "--storage.tsdb.path=data"]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen([self._binary, *flags], cwd=self._folder, stderr=log)
        wait_for("Prometheus to answer", lambda: self.has_series("vector(1)"))

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.stop()
        self._app.shutdown()
        self._app.server_close()

    def set_firing(self, fires: bool) -> None:
        self._app.errors = int(fires)
        wait_for("the alert to change", lambda: self.has_series("ALERTS") == fires)

    def has_series(self, query: str) -> bool | None:
        """None if the query fails."""
        request = urllib.request.Request(f"http://{self.address}/api/v1/query?query={quote(query)}")
        secret = base64.b64encode(f"noderoll:{PASSWORD}".encode()).decode()
        request.add_header("Authorization", f"Basic {secret}")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(request, timeout=10) as reply:
                return bool(json.load(reply)["data"]["result"])
        except OSError:
            return None


class _App(ThreadingHTTPServer):
    """What Prometheus scrapes."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Metrics)
        self.errors = 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class _Metrics(BaseHTTPRequestHandler):
    server: _App

    def do_GET(self) -> None:
        self.send_response_only(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(f"checkout_errors {self.server.errors}\n".encode())
