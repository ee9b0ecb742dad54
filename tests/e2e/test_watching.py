"""What a person or a program sees of a roll."""

import json
import signal

from testbed import checks, clusters
from testbed.bed import CLUSTER

ESCAPE = "\x1b["
DEMO = "noderoll-demo"


def test_status_and_history_answer_while_another_process_rolls(bed):
    workers = clusters.stale_workers(bed)
    run = bed.roll_into_a_drain()
    evicted = bed.timeline.of("evicted")[0]

    def draining():
        updates = {update["instance"]: update for update in bed.status()["updates"]}
        return evicted.detail in str(updates[evicted.instance]["waiting_for"]) and updates

    updates = run.until("status to name the pod", draining, timeout=15)
    assert sorted(update["state"] for update in updates.values()) == ["Pending", "Terminating"]
    status = bed.status()
    assert (status["cluster"], status["status"], status["halt"]) == (CLUSTER, "Running", None)
    assert status["runner"] is not None
    assert "AZRebalance" in workers.suspended
    assert any("AZRebalance" in mark for mark in status["marks"])
    assert bed.timeline.instances("cordoned") == [evicted.instance]
    marks = checks.node_marks(bed)
    for instance in bed.old(workers):
        assert "taint noderoll.io/scheduled-for-update:PreferNoSchedule" in marks[instance.id]

    history = bed.history()
    first = history[0]["seq"]
    assert [event["seq"] for event in history] == list(range(first, first + len(history)))
    (started,) = (event for event in history if event["event"] == "roll_started")
    assert started["roll"] == status["roll"]
    assert started["by"]
    # With one journal, the cluster need not be named.
    assert evicted.instance in bed.noderoll("status").stdout
    assert evicted.instance in bed.noderoll("history").stdout

    bed.kubelet.hold_pods = False
    run.expect(0)
    assert bed.history()[: len(history)] == history
    assert ESCAPE not in run.output


def test_status_answers_from_a_journal_deeper_than_a_socket_path_may_be(bed):
    clusters.stale_workers(bed, size=1)
    journal = ("--journal", str(bed.folder / ("deep" * 30)))
    bed.roll_into_a_drain(*journal)

    assert bed.noderoll("status", "-o", "json", *journal).json()["runner"] is not None


def test_json_logs_are_one_object_a_line(bed):
    workers = clusters.stale_workers(bed, size=1)

    run = bed.roll("--log-format", "json").expect(0)

    lines = [json.loads(line) for line in run.stderr.splitlines()]
    (old,) = bed.old(workers)
    assert [(line["instance"], line["from"], line["to"]) for line in lines if "to" in line] == [
        (old.id, "Pending", "Terminating"),
        (old.id, "Terminating", "AwaitingReplacement"),
        (old.id, "AwaitingReplacement", "Validating"),
        (old.id, "Validating", "Done"),
    ]


def test_a_terminal_gets_a_live_view(bed):
    workers = clusters.stale_workers(bed, size=1)
    bed.kubelet.hold_pods = True

    run = bed.roll(terminal=True)
    evicted = run.until("an eviction", lambda: bed.timeline.of("evicted"))[0]
    shown = len(run.stdout)

    # Nothing is happening now, so only a view that redraws can say all this again.
    expected = (ESCAPE, "nodes", bed.old(workers)[0].node_name, evicted.detail)
    run.until("a redraw", lambda: all(text in run.stdout[shown:] for text in expected), timeout=15)
    bed.kubelet.hold_pods = False
    run.expect(0)


def test_the_demo_says_it_is_simulated_and_calls_nothing(bed):
    run = bed.noderoll("demo", timeout=60)

    assert "simulated" in run.output.lower()
    assert (bed.aws.calls, bed.audit.requests()) == ([], [])
    assert bed.noderoll("status", DEMO, "-o", "json").json()["status"] == "Completed"


def test_the_demo_can_be_interrupted_and_resumed(bed):
    nothing = dict.fromkeys(
        ["AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "KUBECONFIG"]
    )

    def states():
        status = bed.noderoll("status", DEMO, "-o", "json", env=nothing).json()
        return {update["state"] for update in status["updates"]}

    run = bed.noderoll.start("demo", env=nothing)
    run.until("the first update to finish", lambda: "Done" in run.stderr)
    run.signal(signal.SIGINT)
    run.expect(3, timeout=5)
    assert {"Done", "Pending"} <= states()

    bed.noderoll("resume", DEMO, env=nothing)

    assert states() == {"Done"}


def test_a_tag_cannot_steer_the_terminal(bed):
    workers = clusters.stale_workers(bed)
    workers.tags["kops.k8s.io/instancegroup"] = "nodes\x9b2J\nforged"

    outputs = [bed.roll().expect(0).output, bed.noderoll("status", CLUSTER).output]

    for output in outputs:
        assert "forged" in output
        assert "\x9b" not in output
        assert "\nforged" not in output
