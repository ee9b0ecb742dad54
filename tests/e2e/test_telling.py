"""What people and scripts are told of a roll: status, outcomes, history and notices."""

import json
import signal

from testbed import clusters
from testbed.aws.s3 import BUCKET
from testbed.bed import CLUSTER

JSON = ("-o", "json")


def words(run):
    return " ".join(run.output.split())


def test_every_result_and_every_error_has_one_outcome(bed):
    clusters.stale_workers(bed, size=1)

    def outcome(*arguments, code):
        return bed.noderoll(*arguments, *JSON, code=code).json()["outcome"]

    assert outcome("resume", CLUSTER, code=1) == "error"
    assert outcome("roll", CLUSTER, "--no-such-flag", code=2) == "refused"
    assert outcome("roll", CLUSTER, code=0) == "planned"
    run = bed.roll_into_a_drain(*JSON)
    assert outcome("roll", CLUSTER, "--yes", code=5) == "refused"
    run.signal(signal.SIGTERM)
    assert run.expect(3).json()["outcome"] == "interrupted"
    bed.noderoll("pause", "--reason", "lunch")
    assert "lunch" in bed.noderoll("status").stdout
    assert outcome("roll", CLUSTER, "--yes", code=3) == "paused"
    assert outcome("resume", "--drain-timeout", "1s", "--reason", "back", code=3) == "halted"
    bed.kubelet.hold_pods = False
    assert outcome("abort", "--drain-timeout", "1m", "--reason", "too late", code=0) == "aborted"
    assert outcome("abort", code=0) == "nothing_to_do"
    assert bed.roll(*JSON).expect(0).json()["outcome"] == "completed"
    assert outcome("resume", code=0) == outcome("roll", CLUSTER, "--yes", code=0) == "nothing_to_do"

    first, second = bed.noderoll("history", "--list", *JSON).json()
    assert (first["status"], second["status"]) == ("Aborted", "Completed")
    assert "1 put back" in bed.noderoll("history", "--list").stdout
    assert bed.noderoll("status", "--roll", first["roll"], *JSON).json()["status"] == "Aborted"
    events = bed.noderoll("history", "--roll", first["roll"], *JSON).json_lines()
    assert {event["roll"] for event in events} == {first["roll"]}
    reasons = [event["reason"] for event in events if "by" in event and "reason" in event]
    assert reasons == ["lunch", "back", "too late"]
    assert second["roll"] in bed.noderoll("status", "--roll", second["roll"][:-1], code=2).stderr
    page = bed.noderoll(
        "history", "--html", "--roll", first["roll"], env={"TZ": "Asia/Tokyo"}
    ).stdout
    for told in ("tester@", "too late", "halted:", "paused the roll", "put back", " UTC", " JST"):
        assert told in page
    assert "<script" not in page


def test_a_failed_hooks_last_lines_are_in_status_and_its_command_reaches_the_journal(bed):
    clusters.stale_workers(bed, size=1)
    elsewhere = ("--journal", str(bed.folder / "other"))

    bed.roll(*elsewhere, "--before-drain", "seq 5000; echo no such $((6 * 7)) >&2; exit 7").expect(
        3
    )

    status = bed.noderoll("status", *elsewhere).stdout
    assert status.startswith(f"{CLUSTER}: Halted at ")
    assert "  5000\n" in status
    assert "no such 42" in (next((bed.folder / "other" / CLUSTER / "output").iterdir())).read_text()
    assert "no such 42" not in bed.noderoll("journal", "export", *elsewhere).stdout
    steps = bed.noderoll("status", *elsewhere, *JSON).json()["next"]
    bed.noderoll(*steps[1]["command"].split()[1:], timeout=180)


def test_status_on_another_machine_tells_a_live_runner_from_a_dead_one(bed, s3):
    clusters.stale_workers(bed, size=1)
    shared = ("--journal-url", f"s3://{BUCKET}")

    def status(*flags, code=0):
        other = str(bed.folder / "other")
        return words(bed.noderoll("status", CLUSTER, "--journal", other, *flags, code=code))

    assert "shows no roll either" in status(code=1)
    run = bed.roll_into_a_drain(*shared)
    assert "Running, by tester@" in status(*shared)
    assert "is running: tester@" in status(code=1)
    run.signal(signal.SIGSTOP)
    assert "has no runner" in status(*shared)
    run.kill()
    assert "is dead. Its marks are on" in status(code=1)
    assert "no telling" in status(*shared, "--kubeconfig", "/no/such/file")
    variable = {"NODEROLL_JOURNAL_URL": shared[1]}
    bed.noderoll("pause", CLUSTER, env=variable)
    assert (
        " ".join(shared) in bed.noderoll("status", *JSON, env=variable).json()["next"][0]["command"]
    )


def test_status_reports_a_roll_that_begins_here_while_it_asks_the_cluster(bed):
    clusters.stale_workers(bed, size=1)
    # Throttling keeps `status` asking until it is stopped.
    bed.aws.faults.throttle = {"DescribeAutoScalingGroups"}
    status = bed.noderoll.start("status", CLUSTER)
    status.until("its first question to AWS", lambda: bed.aws.throttled)
    status.signal(signal.SIGSTOP)
    bed.aws.faults.throttle = set()

    bed.roll_into_a_drain()
    status.signal(signal.SIGCONT)

    assert "Running, by tester@" in words(status.expect(0))


def test_a_roll_from_the_command_line_tells_its_nodes_and_its_webhooks(bed, receiver):
    workers = clusters.stale_workers(bed, size=1)
    (bed.folder / "s.yaml").write_text(json.dumps({"webhooks": [{"url": f"{receiver.url}/file"}]}))
    bed.noderoll.env["NODEROLL_SLACK_WEBHOOK"] = f"{receiver.url}/slack/secret"
    hook = ("--after-drain", f"test -e {bed.folder}/ok")

    bed.roll(*hook, "-f", "s.yaml", "--webhook", f"{receiver.url}/dead").expect(3)
    (bed.folder / "ok").touch()
    bed.resume("--webhook", f"{receiver.url}/file").expect(0)

    started, halted, completed = receiver.posts["/file"]
    assert "1 instance to replace" in started["message"]
    assert "user data: changed" in started["changes"][0]
    assert halted["next_command"] == f"noderoll resume {CLUSTER}"
    assert (completed["counts"]["replaced"], completed["seconds"] > 0) == (1, True)
    assert f"Next: noderoll resume {CLUSTER}" in receiver.posts["/slack/secret"][1]["text"]
    events = bed.kube.items("/api/v1/namespaces/default/events")
    (old,) = bed.old(workers)
    own = [
        e
        for e in events
        if e["involvedObject"]["name"] == old.node_name and "noderoll" in str(e["source"])
    ]
    assert {"ReplacementBegan", "Draining", "RollHalted", "Replaced"} <= {e["reason"] for e in own}
    assert "secret" not in "".join(run.output for run in bed.noderoll.runs) + str(bed.history())
