"""The Helm chart, and its daemons serving RollingUpgrades under its own service account.

No container runs here: the binary is started with the chart's settings and its account's token.
"""

import signal

import pytest
import yaml

from testbed import checks, clusters
from testbed.aws.s3 import BUCKET
from testbed.bed import DOCS
from testbed.chart import CHART, VALUES, rendered
from testbed.daemon import OWN, Daemon
from testbed.waiting import wait_for

UPGRADES = "/apis/upgrademgr.keikoproj.io/v1alpha1/namespaces/default/rollingupgrades"
LABEL = "rollingupgrade.keikoproj.io/current-status"


@pytest.fixture(scope="session")
def installed(servers):
    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    metadata = {"name": "noderoll", "labels": labels}
    servers.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    # Pods of the chart's Deployment would be a workload in every later test.
    idle = "--set=replicas=0"
    return servers.helm("install", "noderoll", CHART, "--namespace=noderoll", *VALUES, idle)


@pytest.fixture
def replica(bed, s3, installed):
    bed.kube.delete(UPGRADES)
    kubeconfig = bed.folder / "service-account"
    token = bed.control_plane.token_in("noderoll")
    bed.control_plane.write_kubeconfig(kubeconfig, bed.api.port, token)
    data = bed.kube.get("/api/v1/namespaces/noderoll/configmaps/noderoll")["data"]
    bed.noderoll.env["NODEROLL_JOURNAL_URL"] = f"s3://{BUCKET}/journals"

    def start(node="elsewhere", cluster=(), **upgrades):
        settings = {**yaml.safe_load(data["daemon.yaml"]), "listen": "127.0.0.1:0"}
        settings["clusters"][0]["rollingUpgrades"].update(upgrades)
        settings["clusters"][0].update(cluster)
        disk = str(bed.folder / f"disk-{len(bed.noderoll.runs)}")
        env = {"KUBECONFIG": str(kubeconfig), "NODE_NAME": node, "NODEROLL_JOURNAL": disk}
        return Daemon(bed, settings, {**env, "NODEROLL_JOURNAL_URL": None})

    return start


def create(bed, name, group, **spec):
    spec = {"asgName": group, "strategy": {"mode": "eager", "maxUnavailable": 1}, **spec}
    kind = {"apiVersion": "upgrademgr.keikoproj.io/v1alpha1", "kind": "RollingUpgrade"}
    bed.kube.create(UPGRADES, {**kind, "metadata": {"name": name}, "spec": spec})


def until(bed, name, status):
    def probe():
        upgrade = bed.kube.get(f"{UPGRADES}/{name}")
        return upgrade if upgrade.get("status", {}).get("currentStatus") == status else None

    return wait_for(f"{name} to be {status}", probe, 180)


def test_the_chart_lints_and_installs_as_a_restricted_workload(bed, installed):
    bed.control_plane.helm("lint", "--strict", CHART, *VALUES)
    assert "PodSecurity" not in installed
    (spec,) = (found["spec"] for found in rendered(bed.control_plane, "Deployment"))
    (container,) = spec["template"]["spec"]["containers"]
    assert (spec["replicas"], container["securityContext"]["readOnlyRootFilesystem"]) == (2, True)
    with pytest.raises(AssertionError, match="set journalUrl"):
        bed.control_plane.helm("template", CHART, VALUES[0], VALUES[2])
    narrow = "--set=rollingUpgrades.namespace=ops,tokenSecret=token,daemon.driftInterval=5m"
    assert len(rendered(bed.control_plane, "ClusterRole", narrow)) == 1


def test_the_chart_grants_the_patching_of_pods_only_when_asked(bed):
    def rules(*values):
        return [
            rule
            for role in rendered(bed.control_plane, "ClusterRole", *values)
            for rule in role["rules"]
        ]

    usual, asked = rules(), "--set=rbac.surgePods=true"
    role, _ = yaml.safe_load_all((DOCS / "rbac-surge-pods.yaml").read_text())

    assert [rule for rule in rules(asked) if rule not in usual] == role["rules"]
    on_pods = [rule["verbs"] for rule in usual if "pods" in rule.get("resources", [])]
    assert on_pods == [["list", "watch"]]
    bound = {
        binding["roleRef"]["name"]
        for binding in rendered(bed.control_plane, "ClusterRoleBinding", asked)
    }
    assert bound == {
        role["metadata"]["name"] for role in rendered(bed.control_plane, "ClusterRole", asked)
    }


def test_an_upgrade_completes_though_its_leader_is_killed_in_mid_roll(bed, replica):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    leader, follower = replica(allowScripts=True), replica(allowScripts=True)
    assert leader.get()["leader"] is None
    assert follower.get()["leader"]
    assert follower.ask("POST", f"{OWN}/roll")[0] == 409
    bed.timeline.on(("terminate",), leader.run.kill)
    log = bed.folder / "hook.log"

    create(bed, "nodes", workers.name, preDrain={"script": f"echo $INSTANCE_ID >> {log}"})

    leader.run.expect(-signal.SIGKILL)
    upgrade = until(bed, "nodes", "completed")
    checks.assert_rolled(bed, before, workers)
    status = upgrade["status"]
    assert upgrade["metadata"]["labels"][LABEL] == "completed"
    assert [status[key] for key in ("totalNodes", "nodesProcessed")] == [2, 2]
    assert status["completePercentage"] == "100%"
    assert status["conditions"] == [{"type": "Complete", "status": "True"}]
    assert status["startTime"] < status["endTime"]
    assert set(log.read_text().split()) == {instance.id for instance in bed.old(workers)}


def test_the_leader_hands_over_before_its_own_node_is_drained(bed, replica):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    own, other = bed.old(workers)
    leader, follower = replica(own.node_name), replica()

    create(bed, "nodes", workers.name)

    until(bed, "nodes", "completed")
    checks.assert_rolled(bed, before, workers)
    assert bed.timeline.instances("terminate") == [other.id, own.id]
    drained = [
        [line for line in daemon.run.stderr.splitlines() if "evict" in line and own.id in line]
        for daemon in (leader, follower)
    ]
    assert drained[1]
    assert not drained[0]


def test_upgrades_go_one_at_a_time_and_deleting_one_aborts_it(bed, replica):
    clusters.control_plane(bed, members=1)
    first, second = (clusters.kops_group(bed, name) for name in ("first", "second"))
    bed.boot()
    bed.deploy("web", replicas=4, min_available=1)
    clusters.outdate(first, second)
    before = checks.settings(bed)
    bed.kubelet.hold_pods = True
    daemon = replica()
    create(bed, "script", first.name, preDrain={"script": f"touch {bed.folder}/ran"})
    assert "allowScripts" in until(bed, "script", "error")["status"]["message"]
    events = "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=script"
    (event,) = wait_for("an Event", lambda: bed.kube.items(events))
    assert "allowScripts" in event["message"]
    daemon.run.until("the log", lambda: "allowScripts" in daemon.run.stderr)
    create(bed, "typo", "no-such-group")
    assert "no-such-group" in until(bed, "typo", "error")["status"]["message"]
    create(bed, "first", first.name)
    daemon.run.until("a drain", lambda: bed.timeline.of("evicted"))
    create(bed, "second", second.name)
    until(bed, "second", "init")

    bed.kube.delete(f"{UPGRADES}/first")
    daemon.run.until("the abort", lambda: "the deletion of" in daemon.run.stderr)
    bed.kubelet.hold_pods = False

    until(bed, "second", "completed")
    assert checks.serving(bed, first, second) == bed.old(first) + bed.new(second)
    assert checks.settings(bed) == before
    assert not (bed.folder / "ran").exists()


def test_a_blank_script_removes_no_hook_and_an_aborted_upgrade_is_not_run_again(bed, replica):
    clusters.control_plane(bed, members=1)
    first, second = (clusters.kops_group(bed, name) for name in ("first", "second"))
    bed.boot()
    clusters.outdate(first, second)
    daemon = replica(cluster={"beforeTerminate": "exit 1"})
    create(bed, "first", first.name, postDrain={"postWaitScript": " "})
    assert "before-terminate" in until(bed, "first", "error")["status"]["message"]
    daemon.run.signal(signal.SIGTERM)
    daemon.run.expect(0)
    bed.noderoll("abort")
    bed.roll("--asg", second.name).expect(0)
    # As a daemon that died before the halt would have left it.
    stale = {**bed.kube.get(f"{UPGRADES}/first"), "status": {"currentStatus": "running"}}
    bed.kube.send("PUT", f"{UPGRADES}/first/status", stale)

    replica()

    assert until(bed, "first", "error")["status"]["message"] == "aborted"
    assert checks.serving(bed, first) == bed.old(first)


def test_an_operators_cloudonly_runner_is_left_alone_and_the_daemon_says_why(bed, replica):
    clusters.stale_workers(bed, size=1)
    go_on = bed.folder / "go-on"
    run = bed.roll("--cloudonly", "--before-terminate", f"until test -e {go_on}; do sleep 1; done")
    run.until("the hook", lambda: "before-terminate" in run.stderr)
    daemon = replica()

    why = daemon.run.until("its reason", lambda: daemon.get()["held_back"])

    assert "--cloudonly" in why
    assert "`noderoll resume`" in why
    go_on.touch()
    run.expect(0)
    daemon.run.until("the roll's end", lambda: daemon.get()["held_back"] is None)


def test_a_roll_from_the_command_line_is_taken_over_only_once_its_runner_is_dead(bed, replica):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    run = bed.roll_into_a_drain()
    daemon = replica()

    assert "tester@" in daemon.run.until("a look at the Lease", lambda: daemon.get()["held_back"])

    assert run.alive
    run.kill()
    bed.kubelet.hold_pods = False
    daemon.until_status("Completed")
    checks.assert_rolled(bed, before, workers)


def test_a_resource_waits_out_a_freeze_that_a_follower_has_taken(bed, replica):
    workers = clusters.stale_workers(bed, size=1)
    leader = replica()
    leader.run.until("the lead", lambda: leader.get()["drift"])
    follower = replica()
    assert follower.ask("POST", f"{OWN}/freeze", '{"reason": "the sale"}')[0] == 200

    create(bed, "nodes", workers.name)

    assert "the sale" in until(bed, "nodes", "init")["status"]["message"]
    assert bed.timeline.of("write") == []
    assert leader.ask("POST", f"{OWN}/unfreeze")[0] == 200
    until(bed, "nodes", "completed")
