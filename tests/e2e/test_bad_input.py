"""Each mistake gets a clear error within seconds, and changes nothing."""

import socket

import pytest

from testbed import checks, clusters
from testbed.bed import CLUSTER


@pytest.fixture(autouse=True)
def stale_cluster(bed):
    clusters.control_plane(bed, members=1)
    workers = clusters.kops_group(bed, "nodes")
    bed.boot()
    clusters.outdate(workers)


def refused(bed, code, word, *flags, cluster=CLUSTER, env=None):
    run = bed.noderoll("roll", cluster, "--yes", *flags, code=code, timeout=20, env=env)
    assert word.lower() in run.stderr.lower()
    checks.assert_untouched(bed)


def test_wrong_cluster_name(bed):
    refused(bed, 1, "prod.example.org", cluster="prod.example.org")


def test_unknown_group(bed):
    refused(bed, 2, "ndoes", "--instance-group", "ndoes")


def test_unknown_role(bed):
    refused(bed, 2, "captain", "--instance-group-roles", "captain")


def test_zero_budget(bed):
    refused(bed, 2, "surge", "--max-surge", "0", "--max-unavailable", "0")


def test_malformed_duration(bed):
    refused(bed, 2, "--drain-timeout", "--drain-timeout", "soon")


def test_no_region(bed):
    refused(bed, 2, "region", env={"AWS_REGION": None})


def test_missing_credentials(bed):
    refused(bed, 1, "credentials", env={"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None})


def test_expired_credentials(bed):
    bed.aws.faults.credentials_expired = True
    refused(bed, 1, "expired")


def test_unreachable_aws_endpoint(bed):
    # Bound and not listening: the port is ours, and refuses every connection.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        refused(bed, 1, "connect", env={"AWS_ENDPOINT_URL": url})


def test_unreachable_kubernetes_api(bed):
    bed.api.cut()
    refused(bed, 1, "--cloudonly")


def test_kubeconfig_for_another_cluster(bed):
    other = "staging.example.com"
    clusters.outdate(clusters.kops_group(bed, "nodes", cluster=other))
    refused(bed, 4, "context", cluster=other)


def test_unwritable_journal(bed):
    # Permissions would not stop root.
    file = bed.folder / "a-file"
    file.touch()
    refused(bed, 1, str(file), "--journal", str(file / "journal"))
