"""The Helm chart, with the values that it requires."""

from typing import Any

import yaml

from testbed.aws.model import REGION
from testbed.aws.s3 import BUCKET
from testbed.bed import CLUSTER, DOCS
from testbed.kube.servers import ControlPlane

CHART = str(DOCS.parent / "deploy/chart")
VALUES = (
    "--set=image=example.invalid/noderoll:1",
    f"--set=journalUrl=s3://{BUCKET}/journals",
    f"--set=cluster.name={CLUSTER},cluster.region={REGION},cluster.settle=500ms",
)


def rendered(servers: ControlPlane, kind: str, *values: str) -> list[Any]:
    objects = yaml.safe_load_all(servers.helm("template", CHART, *VALUES, *values))
    return [found for found in objects if found and found["kind"] == kind]
