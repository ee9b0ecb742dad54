"""Credentials that run out in mid-roll, and secrets that must stay out of the output."""

import hashlib
import json

import pytest
import yaml

from testbed import checks, clusters
from testbed.aws.s3 import BUCKET
from testbed.bed import CLUSTER

SECRETS = "/api/v1/namespaces/kube-system/secrets"


def use_plugin(bed, script):
    """Makes the kubeconfig get its token from a shell script."""
    path = bed.folder / "kubeconfig"
    config = yaml.safe_load(path.read_text())
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "/bin/sh",
        "args": ["-c", script],
        "env": [{"name": "PASSWORD", "value": "secret-in-the-environment"}],
        "interactiveMode": "Never",
    }
    config["users"][0]["user"] = {"exec": plugin}
    path.write_text(yaml.safe_dump(config))


def issue(path, token):
    kind = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    path.write_text(json.dumps({**kind, "status": {"token": token}}))


def test_credentials_that_expire_stop_the_roll_resumably(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    run = bed.roll_into_a_drain()

    bed.aws.faults.credentials_expired = True

    run.expect(3, timeout=60)
    assert "expired" in run.stderr.lower()
    bed.aws.faults.credentials_expired = False
    bed.kubelet.hold_pods = False
    bed.resume().expect(0)
    checks.assert_rolled(bed, before, workers)


def test_a_credentials_file_that_is_renewed_is_read_again(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    file = bed.folder / "credentials"
    profile = "[default]\naws_access_key_id = {}\naws_secret_access_key = very-secret\n"
    file.write_text(profile.format("FIRST"))
    bed.kubelet.hold_pods = True
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
    run = bed.roll(env={**keys, "AWS_SHARED_CREDENTIALS_FILE": str(file), "NODEROLL_LOG": "trace"})
    run.until("a drain", lambda: bed.timeline.of("evicted"))

    file.write_text(profile.format("SECOND"))
    bed.aws.faults.expired_keys.add("FIRST")
    bed.kubelet.hold_pods = False

    run.expect(0)
    checks.assert_rolled(bed, before, workers)
    assert "very-secret" not in run.output + json.dumps(bed.history())


def test_a_revoked_plugin_token_is_replaced_by_running_the_plugin_again(bed, token):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    bed.kube.create(SECRETS, {"metadata": {"name": "anchor"}})
    anchor = {"apiVersion": "v1", "kind": "Secret", "name": "anchor"}
    account = "/api/v1/namespaces/kube-system/serviceaccounts/noderoll/token"
    revocable = bed.kube.create(account, {"spec": {"boundObjectRef": anchor}})["status"]["token"]
    credential, runs = bed.folder / "credential", bed.folder / "plugin-runs"
    issue(credential, revocable)
    use_plugin(bed, f"echo >> {runs}; cat {credential}")
    run = bed.roll_into_a_drain()
    runs_at_first = runs.read_text()

    issue(credential, token)
    bed.kube.delete(f"{SECRETS}/anchor")
    run.until("the plugin to run again", lambda: runs.read_text() != runs_at_first)
    bed.kubelet.hold_pods = False

    run.expect(0)
    checks.assert_rolled(bed, before, workers)


def test_a_failing_plugin_is_quoted_without_its_secrets(bed):
    clusters.stale_workers(bed)
    use_plugin(bed, "echo secret-on-stdout; echo log in first >&2; exit 1")

    run = bed.noderoll("roll", CLUSTER, "--yes", code=2)

    assert "log in first" in run.stderr
    assert "secret-" not in run.output
    checks.assert_untouched(bed)


def test_a_kubeconfig_that_does_not_parse_is_not_quoted(bed):
    clusters.stale_workers(bed)
    (bed.folder / "kubeconfig").write_text("users:\n- user: {token: secret-token}\n  name: [\n")

    run = bed.noderoll("plan", CLUSTER, code=2)

    assert "kubeconfig" in run.stderr
    assert "secret-token" not in run.output


def test_a_named_profile_outranks_keys_in_the_environment(bed):
    clusters.stale_workers(bed)
    file = bed.folder / "credentials"
    file.write_text("[prod]\naws_access_key_id = PROD\naws_secret_access_key = x\n")
    env = {"AWS_SHARED_CREDENTIALS_FILE": str(file)}

    assert "prdo" in bed.noderoll("plan", CLUSTER, "--profile", "prdo", env=env, code=1).stderr
    bed.aws.faults.expired_keys.add("test")
    bed.noderoll("plan", CLUSTER, "--profile", "prod", env=env)


NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
ROLE = "arn:aws-us-gov:iam::123456789012:role/noderoll"


def write_aws_file(bed, name, text):
    path = bed.folder / "home/.aws" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_profile_of_aws_login_works(bed):
    clusters.kops_group(bed, "nodes")
    session = "arn:aws:iam::123456789012:user/tester"
    write_aws_file(bed, "config", f"[profile work]\nlogin_session = {session}\n")
    keys = {"accessKeyId": "login", "secretAccessKey": "s", "sessionToken": "t"}
    token = {**keys, "accountId": "123456789012", "expiresAt": "2999-01-01T00:00:00Z"}
    cached = {"accessToken": token, "clientId": "c", "refreshToken": "r", "dpopKey": "k"}
    name = hashlib.sha256(session.encode()).hexdigest()
    write_aws_file(bed, f"login/cache/{name}.json", json.dumps(cached))

    for how, env in (("--profile=work",), NO_KEYS), ((), {**NO_KEYS, "AWS_PROFILE": "work"}):
        assert "nodes" in bed.noderoll("plan", CLUSTER, "--cloudonly", *how, env=env).stdout


@pytest.mark.parametrize("reads_a_store", [False, True])
def test_a_throttled_sts_is_waited_for(bed, s3, reads_a_store):
    clusters.kops_group(bed, "nodes")
    cluster = {
        "apiVersion": "kops.k8s.io/v1alpha2",
        "kind": "Cluster",
        "metadata": {"name": CLUSTER},
    }
    s3.put(f"{CLUSTER}/config", json.dumps(cluster))
    bed.aws.faults.throttle = {"AssumeRole"}

    store = ("--state", f"s3://{BUCKET}") if reads_a_store else ()
    run = bed.noderoll.start("plan", CLUSTER, "--cloudonly", "--role-arn", ROLE, *store)

    run.until("many tries", lambda: bed.aws.calls.count("AssumeRole") > 9)
    bed.aws.faults.throttle = set()
    run.expect(0)


def test_what_the_sdk_ignores_is_named_with_the_way_round(bed):
    profiles = f"[profile admin]\nrole_arn = {ROLE}\nsource_profile = me\nmfa_serial = serial\n"
    write_aws_file(bed, "config", profiles)
    write_aws_file(bed, "credentials", "[me]\naws_access_key_id = a\naws_secret_access_key = b\n")
    bed.aws.faults.withheld = {"sts:AssumeRole"}

    run = bed.noderoll("plan", CLUSTER, "--cloudonly", "--profile", "admin", code=1)

    assert "aws configure export-credentials --profile admin" in run.stderr
    # The API server's certificate is from an authority that the SDK does not know.
    env = {"AWS_ENDPOINT_URL": f"https://127.0.0.1:{bed.api.port}", "AWS_CA_BUNDLE": "company.pem"}
    assert "SSL_CERT_FILE" in bed.noderoll("plan", CLUSTER, "--cloudonly", code=1, env=env).stderr
