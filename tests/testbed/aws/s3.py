"""moto's own S3, on a port of its own."""

import logging
import threading
from collections.abc import Iterable
from typing import Any

import boto3
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server

from testbed.aws.model import REGION

BUCKET = "state-store"


class S3:
    def __init__(self) -> None:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        s3_backends.reset()
        # The method and path of each request.
        self.requests: list[tuple[str, str]] = []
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
            return list(self._app(request, respond))

    def put(self, key: str, text: str) -> None:
        self.client.put_object(Bucket=BUCKET, Key=key, Body=text.encode())

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
