"""The daemon at work: drift, rolls, restarts, reloads and notices."""

import json
import re
import signal

import pytest
import yaml

from testbed import checks, clusters
from testbed.bed import CLUSTER, DOCS
from testbed.daemon import OWN, TOKEN, Daemon, daemon_settings
from testbed.waiting import wait_for

AUTO = {"auto": True}


def test_a_new_template_is_rolled_unasked_and_through_a_kill(bed):
    clusters.control_plane(bed, members=1)
    workers = clusters.kops_group(bed, "nodes", size=2)
    bed.boot()
    bed.deploy("web", replicas=2, min_available=1)
    before = checks.settings(bed)
    daemon = Daemon(bed, daemon_settings(AUTO))
    assert daemon.run.until("a look", lambda: daemon.get()["drift"])["stale"] == 0

    bed.timeline.on(("terminate",), daemon.run.kill)
    clusters.outdate(workers)
    daemon.run.expect(-signal.SIGKILL)
    daemon = Daemon(bed, daemon_settings(AUTO))
    daemon.until_status("Completed")

    checks.assert_rolled(bed, before, workers)
    daemon.run.until("a look", lambda: (daemon.get()["drift"] or {}).get("stale") == 0)
    status = daemon.get(f"{OWN}/status")
    assert status["updates"] == bed.status()["updates"]
    assert {u["replacement"] for u in status["updates"]} == {i.id for i in bed.new(workers)}
    assert daemon.metric("updates", state="Done") == daemon.metric("updates") == 2
    assert daemon.metric("roll_status", status="Completed") == daemon.metric("roll_status") == 1
    assert daemon.metric("stale_instances") == 0
    assert daemon.metric("state_duration_seconds_count", state="Validating") == 2
    assert 0 < daemon.metric("aws_calls_total") < len(bed.aws.calls)
    assert [event["event"] for event in bed.history()].count("roll_started") == 1
    for old in bed.old(workers):
        about = f"/api/v1/events?fieldSelector=involvedObject.name={old.node_name}"
        assert "Replaced" in [event["reason"] for event in bed.kube.items(about)]


def test_drift_is_only_reported_until_someone_asks_for_a_roll(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    bed.aws.faults.throttle_every = 5
    daemon = Daemon(bed, daemon_settings())
    daemon.run.until("several looks", lambda: len(bed.aws.calls) > 15)
    assert daemon.metric("stale_instances", group=workers.name) == 2
    assert daemon.metric("aws_throttles_total") > 0
    checks.assert_untouched(bed)

    run = bed.roll("-o", "json").expect(0)

    assert "The daemon is at work" in run.stderr
    assert (run.json()["status"], run.json()["started_by"][:7]) == ("Completed", "tester@")
    checks.assert_rolled(bed, before, workers)


@pytest.mark.parametrize("where", ["this machine", "elsewhere"])
def test_the_commands_reach_the_daemon_and_what_they_do_outlasts_it(bed, where):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    bed.kubelet.hold_pods = True
    daemon = Daemon(bed, daemon_settings(AUTO))
    daemon.run.until("a drain", lambda: bed.timeline.of("evicted"))

    def noderoll(*words, code=0):
        if where == "this machine":
            return bed.noderoll(*words, code=code)
        bare = dict.fromkeys(("KUBECONFIG", "AWS_ACCESS_KEY_ID"))
        env = {**bare, "NODEROLL_TOKEN": TOKEN, "NODEROLL_JOURNAL": str(bed.folder / "none")}
        return bed.noderoll(*words, "--server", daemon.url, code=code, env=env)

    assert noderoll("status", "-o", "json").json()["runner"]
    noderoll("roll", CLUSTER, "--yes", code=5)
    noderoll("pause")
    daemon.run.signal(signal.SIGTERM)
    daemon.run.expect(0, timeout=10)
    daemon = Daemon(bed, daemon_settings(AUTO))
    calls = len(bed.aws.calls)
    daemon.run.until("several looks", lambda: len(bed.aws.calls) > calls + 8)
    assert noderoll("status", "-o", "json").json()["status"] == "Paused"

    assert "halted after" in noderoll("resume", "--drain-timeout", "1s", code=3).stderr
    assert daemon.metric("halts_total", reason="drain_timeout") == 1
    bed.kubelet.hold_pods = False
    noderoll("abort", "--drain-timeout", "1m")

    assert "aborted" in daemon.run.until("its reason", lambda: daemon.get()["held_back"])
    checks.assert_restored(bed, before, workers)
    history = noderoll("history", "-o", "json").json_lines()
    assert [event["by"][:7] for event in history if event["event"] == "paused"] == ["tester@"]
    assert history[-1]["event"] == "aborted"


def test_sigterm_stops_it_at_once_and_the_next_start_goes_on(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    bed.kubelet.hold_pods = True
    daemon = Daemon(bed, daemon_settings())
    assert daemon.ask("POST", f"{OWN}/roll")[0] == 200
    daemon.run.until("a drain", lambda: bed.timeline.of("evicted"))

    daemon.run.signal(signal.SIGTERM)

    daemon.run.expect(0, timeout=5)
    bed.kubelet.hold_pods = False
    Daemon(bed, daemon_settings()).until_status("Completed")
    checks.assert_rolled(bed, before, workers)


def test_a_reload_takes_good_settings_and_keeps_the_old_ones_over_bad(bed):
    workers = clusters.stale_workers(bed, size=1)
    before = checks.settings(bed)
    daemon = Daemon(bed, daemon_settings())

    daemon.file.write_text(yaml.safe_dump(daemon_settings({"auto": True, "maxSurgee": 2})))
    daemon.run.signal(signal.SIGHUP)

    daemon.run.until("the refusal", lambda: "the old settings stay" in daemon.run.stderr)
    assert (daemon.get()["auto"], daemon.metric("settings_valid")) == (False, 0)
    refusal = bed.noderoll("daemon", "--config", str(daemon.file), "--check", code=2).stderr
    assert re.search(r"maxSurgee.*maxSurge\b", refusal)
    daemon.file.write_text(yaml.safe_dump(daemon_settings(AUTO)))
    bed.noderoll("daemon", "--config", str(daemon.file), "--check")
    daemon.run.signal(signal.SIGHUP)
    daemon.until_status("Completed")
    assert daemon.metric("settings_valid") == 1
    checks.assert_rolled(bed, before, workers)


def test_neither_a_broken_cluster_nor_a_dead_webhook_holds_a_roll_up(bed, receiver):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    hooks = [
        {"url": f"{receiver.url}/dead/secret"},
        {"url": f"{receiver.url}/json"},
        {"urlEnv": "SLACK", "format": "slack"},
    ]
    settings = daemon_settings({**AUTO, "pauseAfter": "canary"}, webhooks=hooks)
    settings["clusters"].insert(0, {"name": "missing", "auto": True})
    daemon = Daemon(bed, settings, env={"SLACK": f"{receiver.url}/slack"})
    daemon.until_status("Paused")
    assert daemon.ask("POST", f"{OWN}/resume")[0] == 200
    daemon.until_status("Completed")

    checks.assert_rolled(bed, before, workers)
    assert "no Auto Scaling group" in daemon.get("/v1/clusters/missing")["error"]
    assert daemon.metric("cluster_up", cluster="missing") == 0
    wait_for("notices", lambda: len(receiver.posts["/json"]) == len(receiver.posts["/slack"]) == 3)
    assert [post["event"] for post in receiver.posts["/json"]] == ["started", "held", "completed"]
    assert all(CLUSTER in post["text"] for post in receiver.posts["/slack"])
    assert "secret" not in daemon.run.output
    assert TOKEN not in daemon.run.output + json.dumps(bed.history())


def test_webhooks_go_through_the_proxy_that_the_environment_names(bed, receiver):
    clusters.stale_workers(bed, size=1)
    proxied = f"localhost:{receiver.server_port}"
    urls = [f"http://{proxied}/plain", f"https://{proxied}/tls", f"{receiver.url}/exempt"]
    settings = daemon_settings({**AUTO, "cloudonly": True}, webhooks=[{"url": u} for u in urls])
    proxy = {"HTTP_PROXY": receiver.url, "HTTPS_PROXY": receiver.url, "NO_PROXY": "127.0.0.1"}

    daemon = Daemon(bed, settings, env=proxy)

    daemon.run.until("three notices", lambda: len(receiver.posts) == 2 and receiver.tunnels)
    assert (set(receiver.posts), set(receiver.tunnels)) == ({urls[0], "/exempt"}, {proxied})


def test_the_shipped_settings_are_sound_and_the_alerts_name_real_metrics(bed):
    deploy = DOCS.parent / "deploy"
    example = yaml.safe_load((deploy / "daemon.yaml").read_text())
    (bed.folder / example["tokenFile"]).write_text(TOKEN)
    (bed.folder / "daemon.yaml").write_text((deploy / "daemon.yaml").read_text())
    variables = {hook["urlEnv"]: "http://127.0.0.1/" for hook in example["webhooks"]}
    bed.noderoll("daemon", "--config", "daemon.yaml", "--check", env=variables)

    clusters.stale_workers(bed, size=1)
    daemon = Daemon(bed, daemon_settings(AUTO))
    daemon.until_status("Completed")
    named = set(re.findall(r"noderoll_\w+", (deploy / "alerts.yaml").read_text()))
    served = set(re.findall(r"^noderoll_\w+", daemon.ask("GET", "/metrics")[1], re.MULTILINE))
    assert named
    assert named <= served


def test_a_roll_from_the_command_line_keeps_its_hooks_and_not_a_passing_cloudonly(bed):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    hook = f"test -e {bed.folder}/mended"
    bed.roll("--before-terminate", hook).expect(3)
    daemon = Daemon(bed, daemon_settings())

    bed.resume().expect(3)

    assert bed.timeline.of("terminate") == []
    daemon.run.kill()
    bed.aws.faults.withheld.add("autoscaling:TerminateInstanceInAutoScalingGroup")
    (bed.folder / "mended").touch()
    run = bed.resume("--cloudonly")
    run.until("its first try", lambda: "refused" in run.stderr)
    run.kill()
    bed.aws.faults.withheld.clear()
    Daemon(bed, daemon_settings()).until_status("Completed")
    checks.assert_rolled(bed, before, workers)


def test_a_reload_in_mid_roll_takes_effect_when_the_roll_stops(bed):
    clusters.stale_workers(bed, size=1)
    bed.kubelet.hold_pods = True
    daemon = Daemon(bed, daemon_settings(AUTO))
    daemon.run.until("a drain", lambda: bed.timeline.of("evicted"))
    daemon.file.write_text(yaml.safe_dump(daemon_settings({"profile": "missing"})))
    daemon.run.signal(signal.SIGHUP)
    daemon.run.until("the reload", lambda: "reloaded" in daemon.run.stderr)

    bed.noderoll("pause")

    assert "credentials" in daemon.run.until("the new profile's use", lambda: daemon.get()["error"])
