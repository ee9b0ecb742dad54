"""kOps's command line and state store, and the files that users already have."""

import json

import jsonschema
import pytest
import yaml

from testbed import checks, clusters
from testbed.aws.s3 import BUCKET
from testbed.bed import CLUSTER, DOCS

KOPS = ("rolling-update", "cluster")
STORE = {
    "config": f"""
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {{name: {CLUSTER}}}
spec:
  rollingUpdate: {{maxSurge: 2}}
  subnets: [{{name: a, zone: us-east-1a}}]
""",
    "instancegroup/db": """
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: db}
spec: {role: Node, rollingUpdate: {drainAndTerminate: false}}
""",
}


def test_the_dry_run_prints_kopss_table(bed):
    clusters.stale_workers(bed)

    run = bed.noderoll("--name", CLUSTER, *KOPS, "--instance-group-roles", "Master,NODE")

    assert [line.split() for line in run.stdout.splitlines()[:3]] == [
        ["NAME", "STATUS", "NEEDUPDATE", "READY", "MIN", "TARGET", "MAX", "NODES"],
        ["control-plane-us-east-1a", "Ready", "0", "1", "1", "1", "1", "1"],
        ["nodes", "NeedsUpdate", "2", "0", "2", "2", "2", "2"],
    ]
    assert "--yes" in run.stderr
    checks.assert_untouched(bed)


def test_a_kops_command_line_rolls_with_the_state_stores_settings(bed, s3):
    kept = clusters.kops_group(bed, "db")
    workers = clusters.stale_workers(bed)
    clusters.outdate(kept)
    before = checks.settings(bed)
    for key, text in STORE.items():
        s3.put(f"clusters/{CLUSTER}/{key}", text)
    s3.requests.clear()
    env = {
        "KOPS_STATE_STORE": f"s3://{BUCKET}/clusters/",
        "KOPS_CLUSTER_NAME": CLUSTER,
        "AWS_REGION": None,
    }
    flags = "-y --node-interval=1s --master-interval 1m --post-drain-delay 1s --validate-count 1"

    run = bed.noderoll(*KOPS, *flags.split(), "--fail-on-drain-error", "-v", "2", env=env)

    checks.assert_rolled(bed, before, workers)
    assert bed.timeline.of("standby")[1].at < bed.timeline.first("terminate")
    assert "drainAndTerminate" in run.stdout
    assert {method for method, _ in s3.requests} == {"HEAD", "GET"}


def test_a_local_state_store_and_one_without_the_cluster(bed):
    clusters.stale_workers(bed)
    store = bed.folder / "store"
    (store / CLUSTER / "instancegroup").mkdir(parents=True)
    assert "has no cluster" in bed.noderoll(*KOPS, CLUSTER, "--state", str(store), code=2).stderr
    for key, text in STORE.items():
        (store / CLUSTER / key).write_text(text)

    assert bed.plan("--state", f"file://{store}")["peak_surge"] == 2
    assert bed.plan("--state", str(store), "--max-surge", "1")["peak_surge"] == 1


@pytest.mark.parametrize(
    "flag",
    ["--admin", "--fail-on-validate-error=false", "--validate-count=0", "--use-kubeconfig=false"],
)
def test_a_flag_that_cannot_be_honoured_says_so(bed, flag):
    run = bed.noderoll(*KOPS, CLUSTER, "--yes", flag, code=2)

    assert f"cannot honour {flag.partition('=')[0]}" in run.stderr
    assert bed.aws.calls == []


def test_interactive_asks_after_each_instance(bed):
    workers = clusters.stale_workers(bed, size=4)
    before = checks.settings(bed)
    command = (*KOPS, CLUSTER, "--yes", "-i", "--settle", "500ms")

    bed.noderoll.start(*command, typed="y\nn\n").expect(3)
    assert len(bed.timeline.of("terminate")) == 2

    run = bed.noderoll.start(*command, typed="a\n").expect(0)
    assert run.stderr.count("Continue?") == 1
    checks.assert_rolled(bed, before, workers)


def test_api_server_replaces_the_kubeconfigs_address(bed):
    clusters.stale_workers(bed, size=1)
    path = bed.folder / "kubeconfig"
    path.write_text(path.read_text().replace(f":{bed.api.port}", f":{bed.aws.url.split(':')[2]}"))

    run = bed.noderoll(*KOPS, CLUSTER, "--api-server", f"https://127.0.0.1:{bed.api.port}")

    assert "NeedsUpdate" in run.stdout


def test_a_rolling_upgrade_manifest_rolls_its_group_with_its_scripts_and_gates(bed):
    clusters.control_plane(bed, members=1)
    workers, other = clusters.kops_group(bed, "nodes"), clusters.kops_group(bed, "other")
    bed.boot()
    clusters.outdate(other)
    log, file = bed.folder / "log", bed.folder / "upgrade.yaml"
    spec = {
        "asgName": workers.name,
        "forceRefresh": True,
        "strategy": {"mode": "eager", "maxUnavailable": "50%"},
        "readinessGates": [{"matchLabels": {"warmed": "true"}}],
        "preDrain": {"script": f"echo $INSTANCE_ID > {log}"},
    }
    manifest = {"apiVersion": "upgrademgr.keikoproj.io/v1alpha1", "kind": "RollingUpgrade"}
    file.write_text(yaml.safe_dump({"kind": "List", "items": [{**manifest, "spec": spec}]}))

    run = bed.roll("-f", str(file))

    run.until("the new node", lambda: bed.new(workers) and len(bed.timeline.of("joined")) == 4)
    run.until("the gate", lambda: "warmed=true" in str(bed.status()["updates"]))
    assert bed.timeline.of("cordoned") == []
    bed.patch_node(bed.new(workers)[0], {"metadata": {"labels": {"warmed": "true"}}})
    run.expect(0)
    assert bed.timeline.instances("terminate") == log.read_text().split()
    assert bed.timeline.instances("terminate") == [bed.old(workers)[0].id]


def test_the_documented_settings_fit_the_schema_and_show_in_the_plan(bed):
    clusters.stale_workers(bed)
    text = (DOCS / "settings.md").read_text().split("```yaml\n")[1].split("```")[0]
    schema = json.loads(bed.noderoll("schema").stdout)
    jsonschema.validate(yaml.safe_load(text), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"groups": {"gpu": {"settle": "1s"}}}, schema)

    run = bed.noderoll.start("plan", CLUSTER, "-f", "-", "--settle", "7s", typed=text).expect(0)

    assert "--max-surge 25%" in run.stdout
    assert "--settle 7s" in run.stdout
    assert "for ingress: " in run.stdout


def test_the_state_store_is_found_where_kops_finds_it_and_its_absence_is_told(bed):
    clusters.outdate(clusters.kops_group(bed, "db"), clusters.kops_group(bed, "nodes"))
    store, home = bed.folder / "store", bed.folder / "home"
    for folder in (store / CLUSTER / "instancegroup", home / ".kops"):
        folder.mkdir(parents=True)
    for key, text in STORE.items():
        (store / CLUSTER / key).write_text(text)

    def heeds(*flags, **env):
        out = bed.noderoll(*KOPS, CLUSTER, "--cloudonly", *flags, env=env).stdout
        is_heeded = "its drainAndTerminate is false" in out
        assert is_heeded != ("No kOps state store was read" in out)
        return is_heeded

    assert not heeds()
    (home / ".kops/config").write_text(f"KOPS_STATE_STORE: {store}\n")
    assert heeds()
    (home / ".kops.yaml").write_text("other: setting\n")
    assert not heeds()
    assert heeds("--config", str(home / ".kops/config"))
    (home / ".kops.yaml").write_text("kops_state_store: /nowhere\n")
    assert heeds(KOPS_STATE_STORE=str(store))
    assert "No kOps state store was read" in str(bed.plan("--cloudonly")["notes"])


def test_kopss_other_spellings_select_the_same(bed):
    clusters.control_plane(bed, members=1)
    clusters.outdate(clusters.kops_group(bed, "nodes"))
    spellings = ["--ig nodes", "--instance-groups nodes", "--role node", "--roles Nodes"]

    for flags in (*spellings, "--instance-group-role nodes --logtostderr --alsologtostderr=false"):
        table = bed.noderoll(*KOPS, CLUSTER, "--cloudonly", *flags.split()).stdout.split("\n\n")[0]
        assert [line.split()[0] for line in table.splitlines()] == ["NAME", "nodes"]
