"""A reverse proxy in front of the daemon, as nginx is one."""

import contextlib
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/noderoll"


class ReverseProxy(ThreadingHTTPServer):
    """Serves under a path of its own, and answers 502 while nothing listens on `target`."""

    def __init__(self, target: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target = target
        self.url = f"http://127.0.0.1:{self.server_port}{PREFIX}/"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ReverseProxy

    def do_GET(self) -> None:
        headers = {**dict(self.headers.items()), "X-Forwarded-For": "203.0.113.7"}
        with contextlib.closing(HTTPConnection("127.0.0.1", self.server.target)) as daemon:
            try:
                daemon.request("GET", self.path.removeprefix(PREFIX), headers=headers)
                reply = daemon.getresponse()
                status, kept, body = reply.status, reply.getheaders(), reply.read()
            except OSError:
                status, kept, body = 502, [("Content-Type", "text/html")], b"<h1>Bad Gateway</h1>"
        with contextlib.suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in kept:
                self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)
