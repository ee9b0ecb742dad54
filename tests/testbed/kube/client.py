"""Just enough of a Kubernetes client, acting as the administrator."""

import contextlib
import json
import socket
import ssl
import threading
import time
from collections.abc import Callable
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# The API server closes a connection that has been idle for 90 s.
IDLE_SECONDS = 30


class KubeError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class Client:
    def __init__(self, port: int, authority: Path, token: str) -> None:
        self._port = port
        self._tls = ssl.create_default_context(cafile=authority)
        self.headers = {"Authorization": f"Bearer {token}"}
        self._local = threading.local()

    def connect(self, timeout: float | None = 30) -> HTTPSConnection:
        return HTTPSConnection("127.0.0.1", self._port, context=self._tls, timeout=timeout)

    def send(self, method: str, path: str, body: Json | None = None) -> bytes:
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {**self.headers, "Content-Type": f"application/{kind}"}
        # Taken while in use and kept only after a whole exchange, so a broken one is never reused.
        connection, last_used = vars(self._local).pop("idle", (None, 0))
        if connection is None or time.monotonic() - last_used > IDLE_SECONDS:
            connection = self.connect()
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        data: bytes = response.read()
        self._local.idle = connection, time.monotonic()
        if response.status >= 300:
            raise KubeError(response.status, f"{method} {path}: {data.decode()}")
        return data

    def get(self, path: str) -> Json:
        return dict(json.loads(self.send("GET", path)))

    def items(self, path: str) -> list[Json]:
        return list(self.get(path)["items"])

    def create(self, path: str, body: Json) -> Json:
        return dict(json.loads(self.send("POST", path, body)))

    def patch(self, path: str, body: Json) -> None:
        self.send("PATCH", path, body)

    def delete(self, path: str) -> None:
        """Deletes at once, and does not mind if there is nothing to delete."""
        try:
            self.send("DELETE", path, {"gracePeriodSeconds": 0})
        except KubeError as error:
            if error.status != 404:
                raise


class Watch:
    """A live copy of one collection. `changed` gets each object before and after, and
    `reached` every state of the whole collection, from the first."""

    def __init__(
        self,
        client: Client,
        path: str,
        changed: Callable[[Json, Json], None] = lambda *_: None,
        reached: Callable[[list[Json]], None] | None = None,
    ) -> None:
        self._changed, self._reached = changed, reached
        self._closed = False
        listed = client.get(path)
        self._objects = {item["metadata"]["uid"]: item for item in listed["items"]}
        self._report()
        self._connection = client.connect(timeout=None)
        since = listed["metadata"]["resourceVersion"]
        query = f"{path}?watch=true&resourceVersion={since}"
        self._connection.request("GET", query, headers=client.headers)
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def objects(self) -> list[Json]:
        return list(self._objects.copy().values())

    def _follow(self) -> None:
        with contextlib.suppress(OSError, HTTPException):
            for line in self._connection.getresponse():
                if line.endswith(b"\n"):
                    self._apply(json.loads(line))
        assert self._closed, "a watch ended early, so the timeline is incomplete"

    def _apply(self, event: Json) -> None:
        after: Json = event["object"]
        uid = after["metadata"]["uid"]
        self._changed(self._objects.get(uid, after), after)
        if event["type"] == "DELETED":
            self._objects.pop(uid, None)
        else:
            self._objects[uid] = after
        self._report()

    def _report(self) -> None:
        if self._reached:
            self._reached(self.objects())

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        with contextlib.suppress(OSError):
            self._connection.sock.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._connection.close()
