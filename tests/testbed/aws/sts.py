"""The one STS call."""

from datetime import timedelta

from testbed.aws.cloud import Cloud
from testbed.aws.model import Json, now
from testbed.aws.query import Handler


def assume_role(cloud: Cloud, request: Json) -> Json:
    keys = {"AccessKeyId": "assumed", "SecretAccessKey": "test", "SessionToken": "test"}
    return {"Credentials": {**keys, "Expiration": now() + timedelta(hours=1)}}


HANDLERS: dict[str, Handler] = {"AssumeRole": assume_role}
