"""Gating on a real Prometheus, and on moto's CloudWatch."""

import json
import signal

from testbed import checks, clusters
from testbed.bed import CLUSTER
from testbed.daemon import OWN, Daemon, daemon_settings
from testbed.prometheus import PASSWORD, QUERY


def assert_password_is_nowhere(bed):
    written = [path for path in bed.folder.rglob("*") if path.is_file() and path.suffix != ".yaml"]
    assert any(path.name == "head.json" for path in written)
    assert [path for path in written if PASSWORD.encode() in path.read_bytes()] == []


def test_an_alert_refuses_a_roll_and_during_the_soak_makes_it_retreat(bed, prometheus):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    prometheus.set_firing(True)
    assert 'alertname="CheckoutErrors"' in bed.roll(*prometheus.flags).expect(4).stderr
    for flags, cause in (
        ((*prometheus.flags[:3], "up{"), "parse error"),
        (("--prometheus-url", f"http://{prometheus.address}", "--prometheus-query", "up"), "401"),
    ):
        assert cause in bed.roll(*flags).expect(4).stderr
    assert "go together" in bed.roll("--prometheus-query", "up").expect(2).stderr
    checks.assert_untouched(bed)
    prometheus.set_firing(False)

    run = bed.roll(*prometheus.flags, "--soak", "5m")
    run.until("the canary's eviction", lambda: bed.timeline.of("evicted"))
    prometheus.set_firing(True)
    run.expect(3)

    halt = bed.status()["halt"]
    assert (halt["cause"], "CheckoutErrors" in halt["message"]) == ("alert_firing", True)
    checks.assert_restored(bed, before, workers)
    assert "pass --prometheus-url with them again" in bed.resume().expect(2).stderr
    bed.noderoll.start("abort", CLUSTER).expect(0)
    assert bed.status()["status"] == "Aborted"
    assert_password_is_nowhere(bed)


def test_the_daemon_waits_for_a_prometheus_that_its_drain_took_away(bed, prometheus):
    workers = clusters.stale_workers(bed)
    before = checks.settings(bed)
    gate = {"prometheusUrl": prometheus.flags[1], "prometheusQuery": QUERY, "soak": "4s"}
    settings = daemon_settings({"auto": True, **gate})
    bed.timeline.on(("evicted",), prometheus.stop)
    daemon = Daemon(bed, settings)

    def is_held():
        status, text = daemon.ask("GET", f"{OWN}/status")
        return status == 200 and "the alerts to be read: Prometheus at http://127.0.0.1" in text

    daemon.run.until("the hold", is_held)
    daemon.run.kill()
    daemon.run.expect(-signal.SIGKILL)
    daemon = Daemon(bed, settings)
    daemon.run.until("the hold", is_held)
    assert bed.timeline.of("terminate") == []
    for key in ("prometheusUrl", "prometheusTokenFile"):
        status, text = daemon.ask("POST", f"{OWN}/resume", json.dumps({key: daemon.url}))
        assert (status, f"can set {key}" in text) == (400, True)

    prometheus.start()

    daemon.until_status("Completed")
    checks.assert_rolled(bed, before, workers)
    assert daemon.metric("retreats_total") == 0
    assert_password_is_nowhere(bed)


def test_a_token_file_is_sent_as_a_bearer_token(bed, receiver):
    clusters.stale_workers(bed, size=1)
    (bed.folder / "token").write_text("the-token\n")
    file = bed.folder / "settings.yaml"
    gate = {"prometheusUrl": f"{receiver.url}/base/", "prometheusQuery": ["a", "b{c='d',e='f'}"]}
    file.write_text(json.dumps({**gate, "prometheusTokenFile": "token"}))

    bed.noderoll.start("plan", CLUSTER, "-f", str(file)).expect(4)

    assert sorted(receiver.gets) == [
        ("/base/api/v1/query?query=a", "Bearer the-token"),
        ("/base/api/v1/query?query=b{c='d',e='f'}", "Bearer the-token"),
    ]


def test_alarms_refuse_a_roll_and_after_the_canary_halt_it(bed, cloudwatch):
    workers = clusters.stale_workers(bed, size=3)
    before = checks.settings(bed)
    alarms = ("--alarm", "latency,checkout")
    assert 'no alarm named "latncy"' in bed.roll("--alarm", "latncy").expect(4).stderr
    cloudwatch.set_state("latency", "ALARM")
    assert "CloudWatch alarm latency: it is firing" in bed.roll(*alarms).expect(4).stderr
    assert b"CompositeAlarm" in cloudwatch.requests[-1]
    cloudwatch.set_state("latency", "INSUFFICIENT_DATA")

    bed.timeline.on(("terminate",), lambda: cloudwatch.set_state("checkout", "ALARM"))
    bed.roll(*alarms, "--post-drain-delay", "4s").expect(3)

    status = bed.status()
    assert status["halt"]["message"] == "an alert is firing: CloudWatch alarm checkout"
    assert (status["has_retreated"], len(bed.timeline.of("terminate"))) == (False, 1)
    cloudwatch.set_state("checkout", "OK")
    bed.resume("--post-drain-delay", "0").expect(0)
    checks.assert_rolled(bed, before, workers)
