"""Forwarders between the binary and the API server, which a test can cut or stall."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testbed.kube.client import Client


def _hang_up(*sockets: socket.socket) -> None:
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(source, sink)


class Forwarder(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, upstream_port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self._upstream = ("127.0.0.1", upstream_port)
        self._lock = threading.Lock()
        self._clients: list[socket.socket] = []
        self._cut = False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def cut(self) -> None:
        """Drops every connection, and each new one until `restore`."""
        with self._lock:
            self._cut = True
            _hang_up(*self._clients)
            self._clients.clear()

    def restore(self) -> None:
        self._cut = False

    def close(self) -> None:
        self.cut()
        self.shutdown()
        self.server_close()

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        with self._lock:
            if self._cut:
                return
            self._clients.append(request)
        with socket.create_connection(self._upstream) as upstream:
            replies = threading.Thread(target=_copy, args=(upstream, request), daemon=True)
            replies.start()
            _copy(request, upstream)
            replies.join()


@dataclass
class Trap:
    """Runs `action` at the first request that fits, which then gets no reply."""

    method: str
    path_part: str
    # Whether the API server gets the request, and carries it out, before the action.
    lands: bool
    action: Callable[[], object]


class WatchForwarder(ThreadingHTTPServer):
    """Holds back watches while `flowing` is clear, and springs `trap`. It serves plain HTTP, to
    see which request is which."""

    request_queue_size = 64

    def __init__(self, upstream: Client) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.upstream = upstream
        self.flowing = threading.Event()
        self.trap: Trap | None = None
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def take_trap(self, method: str, path: str) -> Trap | None:
        with self._lock:
            trap = self.trap
            if trap is None or trap.method != method or trap.path_part not in path:
                return None
            self.trap = None
            return trap

    def close(self) -> None:
        self.flowing.set()
        self.shutdown()
        self.server_close()


class _Relay(BaseHTTPRequestHandler):
    server: WatchForwarder

    def log_message(self, *_: object) -> None:
        pass

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        trap = self.server.take_trap(self.command, self.path)
        if trap and not trap.lands:
            trap.action()
            return
        upstream = self.server.upstream.connect(timeout=None)
        with contextlib.closing(upstream), contextlib.suppress(OSError, HTTPException):
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            if trap:
                trap.action()
                return
            self.send_response(reply.status)
            self.end_headers()
            while True:
                data = reply.read1()
                if "watch=true" in self.path:
                    self.server.flowing.wait()
                if not data:
                    return
                self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay  # noqa: N815
