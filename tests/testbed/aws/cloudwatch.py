"""moto's own CloudWatch, on a port of its own."""

import copy
import io
import logging
import threading
from collections.abc import Iterable
from typing import Any

import boto3
from moto.cloudwatch.models import cloudwatch_backends
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request

from testbed.aws.model import REGION


class CloudWatch:
    """It has a metric alarm called `latency`, and a composite one called `checkout`."""

    def __init__(self) -> None:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        cloudwatch_backends.reset()
        # moto lists composite alarms even unasked, which AWS does not, so tests read the requests.
        self.requests: list[bytes] = []
        self._app = create_backend_app("cloudwatch")
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        keys = {"aws_access_key_id": "t", "aws_secret_access_key": "t"}
        self._client = boto3.client("cloudwatch", REGION, endpoint_url=self.url, **keys)
        self._client.put_metric_alarm(
            AlarmName="latency",
            Namespace="shop",
            MetricName="Latency",
            Statistic="Average",
            Period=60,
            EvaluationPeriods=1,
            Threshold=1,
            ComparisonOperator="GreaterThanThreshold",
        )
        self._add_composite("checkout", "ALARM(latency)")

    def _add_composite(self, name: str, rule: str) -> None:
        """moto has no PutCompositeAlarm, but lists an alarm that has a rule as a composite one."""
        alarms = cloudwatch_backends["123456789012"][REGION].alarms
        alarms[name] = copy.copy(alarms["latency"])
        alarms[name].name, alarms[name].rule = name, rule

    def _serve(self, request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        self.requests.append(Request(request).get_data())
        request["wsgi.input"] = io.BytesIO(self.requests[-1])
        return list(self._app(request, respond))

    def set_state(self, name: str, state: str) -> None:
        self._client.set_alarm_state(AlarmName=name, StateValue=state, StateReason="a test")

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
