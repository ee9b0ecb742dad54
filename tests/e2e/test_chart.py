"""The chart's values, and what it ships for monitoring. test_in_cluster.py runs its daemons."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from testbed import clusters
from testbed.chart import CHART, VALUES, rendered
from testbed.daemon import Daemon, daemon_settings

EVERYTHING = """
x-anchors: {}
cluster:
  auto: "yes"
  maxSurge: 25%
  windows: {cron: "0 22 * * *", duration: 2h}
  freezes: [{from: 2027-12-24, until: 2027-12-26, reason: the holidays}]
  groups: {gpu: {drainTimeout: 4h}}
  alarm: [latency]
daemon: {webhooks: [{url: "https://hooks.example.invalid", format: slack}]}
podAnnotations: {prometheus.io/scrape: false, example.com/owner: ops}
podLabels: {tier: 1, app.kubernetes.io/name: other}
env: [{name: A, value: b}]
envFrom: [{secretRef: {name: hooks}}]
extraVolumes: [{name: hooks, configMap: {name: hooks}}]
extraVolumeMounts: [{name: hooks, mountPath: /hooks}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]
topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}
podMonitor: {enabled: true, interval: 15s, labels: {release: prometheus}}
prometheusRule: {enabled: true}
grafanaDashboard: {enabled: true}
"""


def test_every_value_reaches_an_object_that_kubernetes_and_the_daemon_accept(bed, servers):
    (bed.folder / "values.yaml").write_text(EVERYTHING)
    values = f"--values={bed.folder / 'values.yaml'}"

    (deployment,) = rendered(servers, "Deployment", values)
    path = "/apis/apps/v1/namespaces/default/deployments?dryRun=All&fieldValidation=Strict"
    template = bed.kube.create(path, deployment)["spec"]["template"]

    pod, (container,) = template["spec"], template["spec"]["containers"]
    labels, annotations = (template["metadata"][key] for key in ("labels", "annotations"))
    assert (labels["tier"], labels["app.kubernetes.io/name"]) == ("1", "noderoll")
    assert (annotations["prometheus.io/scrape"], annotations["example.com/owner"]) == (
        "false",
        "ops",
    )
    assert container["envFrom"] == [{"secretRef": {"name": "hooks"}}]
    assert container["volumeMounts"][-1]["name"] == pod["volumes"][-1]["name"] == "hooks"
    assert sorted(pod["affinity"]) == ["nodeAffinity", "podAntiAffinity"]
    assert len(pod["topologySpreadConstraints"]) == 1

    (monitor,), (rule,) = (rendered(servers, k, values) for k in ("PodMonitor", "PrometheusRule"))
    assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == container["ports"][0]["name"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert rule["spec"] == yaml.safe_load(Path(CHART, "alerts.yaml").read_text())
    files = {k: v for it in rendered(servers, "ConfigMap", values) for k, v in it["data"].items()}
    assert files["noderoll.json"] == Path(CHART, "dashboard.json").read_text()
    (bed.folder / "daemon.yaml").write_text(files["daemon.yaml"])
    bed.noderoll("daemon", "--check", "--config", str(bed.folder / "daemon.yaml"))


@pytest.mark.parametrize(
    "slip",
    [
        "replicaCount=3",
        "cluster.maxSurg=2",
        "cluster.groups.gpu.drainTimout=4h",
        "cluster.windows[0].timezone=UTC",
        "daemon.driftIntervall=5m",
        "podMonitor.enable=true",
    ],
)
def test_a_mistyped_value_is_refused_by_name(servers, slip):
    with pytest.raises(AssertionError, match=re.search(r"(\w+)=", slip)[1]):
        servers.helm("template", CHART, *VALUES, f"--set={slip}")


def test_an_upgrade_that_reuses_the_first_releases_values_renders_the_same(servers, tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(Path(__file__).parent / "fixtures/values-0.1.0.yaml", chart / "values.yaml")

    assert servers.helm("template", str(chart), *VALUES) == servers.helm("template", CHART, *VALUES)


def test_the_dashboard_asks_only_what_prometheus_understands_and_the_daemon_has(bed, prometheus):
    clusters.stale_workers(bed, size=1)
    daemon = Daemon(bed, daemon_settings({"auto": True}))
    daemon.until_status("Completed")
    panels = json.loads(Path(CHART, "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]

    failing = [q for q in queries if prometheus.has_series(q.replace("$cluster", ".*")) is None]

    assert (failing, prometheus.has_series("sum(")) == ([], None)
    offered = set(re.findall(r"noderoll_\w+", daemon.ask("GET", "/metrics")[1]))
    # This counter has no sample until a roll halts.
    assert set(re.findall(r"noderoll_\w+", str(queries))) - offered == {"noderoll_halts_total"}
