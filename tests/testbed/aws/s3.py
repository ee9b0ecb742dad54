"""moto's own S3, on a port of its own."""

import io
import logging
import threading
from collections.abc import Callable, Iterable
from typing import Any

import boto3
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server

from testbed.aws.model import REGION

BUCKET = "state-store"
CODES = {
    400: "InvalidRequest",
    403: "AccessDenied",
    409: "ConditionalRequestConflict",
    500: "InternalError",
    503: "SlowDown",
}


class S3:
    def __init__(self) -> None:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        s3_backends.reset()
        # The method and path of each request.
        self.requests: list[tuple[str, str]] = []
        # What goes wrong with the next PUTs: a status to answer with, and whether it lands anyway.
        self.failures: list[tuple[int, bool]] = []
        self.is_away = False
        # With a retention period, S3 takes no object without a checksum.
        self.has_object_lock = False
        # Called with each object that is written, before the reply.
        self.on_write: Callable[[bytes], object] = lambda _: None
        self._app = create_backend_app("s3")
        self._lock = threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self.client = boto3.client(
            "s3", REGION, endpoint_url=self.url, aws_access_key_id="t", aws_secret_access_key="t"
        )
        self.client.create_bucket(Bucket=BUCKET)

    def _serve(self, request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        # moto checks a condition and then writes, where S3 does both at once.
        with self._lock:
            self.requests.append((request["REQUEST_METHOD"], request["PATH_INFO"]))
            body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            request["wsgi.input"] = io.BytesIO(body)
            writes = request["REQUEST_METHOD"] == "PUT"
            if failure := self._failure(request):
                status, lands = failure
                if lands:
                    list(self._app(request, lambda *_: None))
                respond(f"{status} Failed", [("Content-Type", "application/xml")])
                return [f"<Error><Code>{CODES[status]}</Code></Error>".encode()]
            reply = list(self._app(request, respond))
            if writes:
                self.on_write(body)
            return reply

    def _failure(self, request: dict[str, Any]) -> tuple[int, bool] | None:
        if self.is_away:
            return 503, False
        if request["REQUEST_METHOD"] != "PUT":
            return None
        sums = ("HTTP_X_AMZ_CHECKSUM_", "HTTP_X_AMZ_TRAILER", "HTTP_CONTENT_MD5")
        if self.has_object_lock and not any(header.startswith(sums) for header in request):
            return 400, False
        return self.failures.pop(0) if self.failures else None

    def names(self) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def put(self, key: str, text: str) -> None:
        self.client.put_object(Bucket=BUCKET, Key=key, Body=text.encode())

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
