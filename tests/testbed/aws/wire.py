"""Requests and replies on the wire, read and written by moto from AWS's own API models.

moto's backends are not used. They replace instances at once, report today's template version for
every instance, and ignore Standby's effect on load balancers, sizes and suspended processes, which
is nearly all that a roll depends on.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

from moto.core.exceptions import ServiceException
from moto.core.parse import PROTOCOL_PARSERS
from moto.core.serialize import get_serializer_class
from moto.core.utils import get_service_model

from testbed.aws import autoscaling, balancers, ec2, scratch, sts
from testbed.aws.model import AwsError, Json
from testbed.aws.query import Handler


@dataclass(frozen=True)
class Service:
    name: str
    iam_prefix: str
    protocol: str
    handlers: dict[str, Handler]


# They share one endpoint, and the API version tells them apart.
SERVICES = {
    "2011-01-01": Service(
        "autoscaling", "autoscaling", "query", autoscaling.HANDLERS | scratch.AUTOSCALING_HANDLERS
    ),
    "2016-11-15": Service("ec2", "ec2", "ec2", ec2.HANDLERS | scratch.EC2_HANDLERS),
    "2011-06-15": Service("sts", "sts", "query", sts.HANDLERS),
    "2012-06-01": Service(
        "elb",
        "elasticloadbalancing",
        "query",
        balancers.CLASSIC_HANDLERS | scratch.CLASSIC_HANDLERS,
    ),
    "2015-12-01": Service(
        "elbv2", "elasticloadbalancing", "query", balancers.TARGET_GROUP_HANDLERS
    ),
}


@cache
def _model(service: str) -> Any:
    return get_service_model(service)


def load_models() -> None:
    """EC2's takes about a second, which no call under test should pay."""
    for service in SERVICES.values():
        _model(service.name)


class Call:
    def __init__(self, body: bytes) -> None:
        self._form = dict(parse_qsl(body.decode(), keep_blank_values=True))
        self.service = SERVICES[self._form["Version"]]
        self.action = self._form["Action"]
        self.permission = f"{self.service.iam_prefix}:{self.action}"
        self._operation = _model(self.service.name).operation_model(self.action)

    def request(self) -> Json:
        parser = PROTOCOL_PARSERS[self.service.protocol](self._operation)
        request: Json = parser.parse({"values": self._form})
        for name in self._operation.input_shape.metadata.get("required", []):
            if name not in request:
                raise AwsError("ValidationError", f"Value null at '{name}' must not be null")
        return request

    def reply(self, result: Json | AwsError) -> tuple[int, bytes]:
        serializer = get_serializer_class(self.service.name, self.service.protocol)(self._operation)
        if isinstance(result, AwsError):
            error = ServiceException(result.code, result.message)
            return result.status, serializer.serialize(error)["body"].encode()
        return 200, serializer.serialize(result)["body"].encode()
