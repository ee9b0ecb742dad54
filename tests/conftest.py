import contextlib
import os
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("testbed.checks")

from testbed.aws.cloudwatch import CloudWatch  # noqa: E402
from testbed.aws.s3 import S3  # noqa: E402
from testbed.bed import DOCS, OTHER_REGION, Bed  # noqa: E402
from testbed.daemon import Receiver  # noqa: E402
from testbed.kube.servers import ControlPlane  # noqa: E402
from testbed.prometheus import Prometheus  # noqa: E402


def pytest_configure():
    # So that a CI timeout stops the servers too, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def path_from(variable):
    if variable not in os.environ:
        pytest.exit(f"{variable} is not set; start these tests with tests/run e2e", returncode=2)
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    started = ControlPlane(path_from("NODEROLL_TEST_SERVERS"), tmp_path_factory.mktemp("servers"))
    yield started
    started.close()


@pytest.fixture(scope="session")
def token(servers):
    return servers.grant(DOCS / "rbac.yaml")


@pytest.fixture
def bed(servers, token):
    bed = Bed(servers, token, path_from("NODEROLL"))
    yield bed
    bed.close()
    assert bed.aws.denied == [], "docs/iam-policy.json lacks an action"
    assert [r for r in bed.audit.requests() if r.forbidden] == [], "docs/rbac.yaml lacks a rule"


@pytest.fixture
def s3(bed):
    s3 = S3()
    bed.noderoll.env["AWS_ENDPOINT_URL_S3"] = s3.url
    yield s3
    s3.close()


@pytest.fixture
def staging(bed, tmp_path):
    """A second cluster, which a daemon in `bed` reaches in another region."""
    with contextlib.closing(ControlPlane(path_from("NODEROLL_TEST_SERVERS"), tmp_path)) as own:
        token = own.grant(DOCS / "rbac.yaml")
        with contextlib.closing(
            Bed(own, token, path_from("NODEROLL"), "staging.example.com")
        ) as staging:
            bed.aws.other_regions[OTHER_REGION] = staging.aws
            yield staging
    assert staging.aws.denied == [], "docs/iam-policy.json lacks an action"


@pytest.fixture
def prometheus(tmp_path):
    with contextlib.closing(Prometheus(path_from("NODEROLL_TEST_PROMETHEUS"), tmp_path)) as started:
        yield started


@pytest.fixture
def cloudwatch(bed):
    with contextlib.closing(CloudWatch()) as started:
        bed.noderoll.env["AWS_ENDPOINT_URL_CLOUDWATCH"] = started.url
        yield started


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    receiver.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    bed = getattr(item, "funcargs", {}).get("bed")
    if bed and report.failed and call.when == "call":
        report.sections.append(("timeline", str(bed.timeline)))
        runs = [run for run in bed.noderoll.runs if not run.command.startswith("noderoll status")]
        report.sections.append(("last runs", "\n".join(map(str, runs[-5:]))))
    return report
