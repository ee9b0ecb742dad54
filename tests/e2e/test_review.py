"""Reviewing what a roll would change, and applying exactly that."""

import base64
import json
import shutil

from testbed import checks, clusters
from testbed.aws.model import IMAGE, USER_DATA
from testbed.bed import CLUSTER
from testbed.waiting import wait_for

NEW_IMAGE = "ami-0b2b2b2b2b2b2b2b2"


def save(bed, *flags, code=0):
    return bed.noderoll("plan", CLUSTER, "--settle", "500ms", "--out", "p.json", *flags, code=code)


def apply(bed, *flags, code=0):
    arguments = ("roll", CLUSTER, "--plan", "p.json", "--yes", "-o", "json", *flags)
    return bed.noderoll(*arguments, code=code, timeout=180).json()


def test_the_plan_and_the_history_say_what_changes_and_never_show_user_data(bed):
    workers = clusters.idle_workers(bed)
    bed.cloud.image_names = {IMAGE: "ubuntu-may", NEW_IMAGE: "ubuntu-june"}

    def data(size, instance_type):
        volumes = [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": size}}]
        secret = base64.b64encode(f"{USER_DATA} {size}".encode()).decode()
        return {"InstanceType": instance_type, "BlockDeviceMappings": volumes, "UserData": secret}

    workers.template.data[1] = data(64, "m5.large")
    more = {"MetadataOptions": {"HttpTokens": "required"}}
    workers.template.publish(image=NEW_IMAGE, data=data(128, "m6i.large") | more)

    text = save(bed, "--detailed-exit-code", code=6).stdout
    bed.roll("--reason", "June's patches").expect(0)

    history, page = (bed.noderoll("history", *flags).stdout for flags in ([], ["--html"]))
    for told in (text, history, page.replace("&gt;", ">")):
        for change in (
            f"image: {IMAGE} (ubuntu-may) -> {NEW_IMAGE} (ubuntu-june)",
            "instance type: m5.large -> m6i.large",
            "user data: changed",
            "volume /dev/xvda ebs volumeSize: 64 -> 128",
            "metadataOptions httpTokens: (none) -> required",
        ):
            assert change in " ".join(told.split())
    assert max(map(len, text.splitlines())) <= 80
    assert "June's patches" in history
    everything = "".join(run.output for run in bed.noderoll.runs) + json.dumps(bed.history())
    everything += (bed.folder / "p.json").read_text()
    assert "s3cret" not in everything
    assert data(64, "")["UserData"][:16] not in everything
    assert f"1 node on {NEW_IMAGE} (ubuntu-june)" in bed.noderoll("status").stdout
    bed.noderoll("plan", CLUSTER, "--detailed-exit-code")


def test_an_identical_version_is_said_to_be_so_and_can_be_skipped(bed):
    workers = clusters.idle_workers(bed)
    workers.template.publish(data=workers.template.data_of(1))

    assert "identical" in bed.noderoll("plan", CLUSTER, "--detailed-exit-code", code=6).stdout
    bed.noderoll("plan", CLUSTER, "--detailed-exit-code", "--skip-identical")
    run = bed.roll("--skip-identical", "-o", "json").expect(0)

    assert run.json()["outcome"] == "nothing_to_do"
    checks.assert_untouched(bed)


def test_workers_ahead_of_a_stale_control_plane_get_a_warning(bed):
    (member,) = clusters.control_plane(bed, members=1)
    workers = clusters.kops_group(bed, "nodes")
    bed.boot()
    clusters.outdate(member, workers)

    def warns(*flags):
        return any("ahead of it" in it["message"] for it in bed.plan(*flags)["warnings"])

    assert warns("--instance-group", "nodes")
    assert not warns()


def test_a_saved_plan_is_refused_once_a_target_or_a_setting_has_moved(bed):
    workers = clusters.stale_workers(bed, size=1)
    save(bed)

    changed = apply(bed, "--max-surge", "3", code=4)
    narrowed = apply(bed, "--instance-group", "nodes", code=4)
    workers.template.publish()
    moved = apply(bed, code=4)

    assert {it["outcome"] for it in (changed, narrowed, moved)} == {"refused"}
    assert (
        "it has --max-surge 1, and this command has --max-surge 3." in changed["error"]["message"]
    )
    assert "version 2 to" in moved["error"]["message"]
    good = (bed.folder / "p.json").read_text()
    for bad in ("", "{}", good[:200], good.replace('"settle"', '"limit_of_a_newer_one"')):
        (bed.folder / "p.json").write_text(bad)
        assert "cannot use p.json as a plan" in apply(bed, code=2)["error"]["message"]
    checks.assert_untouched(bed)


def test_a_saved_plan_takes_the_node_names_that_made_it(bed):
    workers = clusters.stale_workers(bed, size=2)
    flags = ("--exclude", bed.old(workers)[0].node_name)
    save(bed, *flags)

    apply(bed, "--exclude", bed.old(workers)[1].node_name, code=4)
    apply(bed, *flags)

    assert bed.timeline.instances("terminate") == [bed.old(workers)[1].id]


def test_a_forced_plan_allows_for_the_autoscaler_and_is_carried_out_only_once(bed):
    workers = clusters.idle_workers(bed, size=2)
    hook = f": hunter2; echo ran >> {bed.folder}/hook"
    save(bed, "--force", "--instance-group", "nodes", "--before-drain", hook)
    gone, planned = bed.old(workers)
    with bed.cloud.lock:
        bed.cloud.terminate(gone, by="ec2")
    wait_for(
        "a new node",
        lambda: [new for new in bed.new(workers) if bed.timeline.of("joined", instance=new.id)],
    )

    assert apply(bed)["outcome"] == "completed"
    assert apply(bed, "--force")["outcome"] == "nothing_to_do"
    shutil.rmtree(bed.noderoll.journal)
    assert "pass the flags" in apply(bed, code=2)["error"]["message"]
    assert apply(bed, "--before-drain", hook)["outcome"] == "nothing_to_do"

    assert bed.timeline.instances("terminate") == [gone.id, planned.id]
    assert (bed.folder / "hook").read_text() == "ran\n"
    assert "hunter2" not in (bed.folder / "p.json").read_text()


def test_clusters_are_listed_with_their_drift_and_a_wrong_name_gets_the_nearest(bed):
    clusters.stale_workers(bed)
    clusters.kops_group(bed, "nodes", cluster="staging.example.com")

    listed = bed.noderoll("clusters", "-o", "json").json()["clusters"]

    drift = [(it["name"], it["stale"], it["instances"]) for it in listed]
    assert drift == [(CLUSTER, 2, 3), ("staging.example.com", 0, 1)]
    assert "2 of 3" in bed.noderoll("clusters").stdout
    for wrong, near in (("stagign.example.com", "staging.example.com"), ("prod", CLUSTER)):
        assert f"nearest name there is {near}" in bed.noderoll("plan", wrong, code=1).stderr


def test_an_upgrade_is_one_command_that_survives_kills_on_both_sides_of_its_hook(bed):
    (member,) = clusters.control_plane(bed, members=1)
    workers = clusters.kops_group(bed, "nodes")
    bed.boot()
    before, log, gate = checks.settings(bed), bed.folder / "roles", bed.folder / "gate"
    log.touch()
    hook = f"echo $NODEROLL_ROLE >> {log}; until rm {gate} 2>/dev/null; do sleep 0.1; done"

    def reaches(run, *roles):
        run.until(f"the command for {roles[-1]}", lambda: log.read_text().split() == list(roles))

    def has_prepared():
        return any(event["event"] == "role_prepared" for event in bed.history())

    run = bed.roll("--before-role", hook)
    reaches(run, "control-plane")
    clusters.outdate(member)
    run.kill()
    gate.touch()
    wait_for("the orphaned command to end", lambda: not gate.exists())
    run = bed.roll("--before-role", hook)
    reaches(run, "control-plane", "control-plane")
    gate.touch()
    run.until("the new plan", has_prepared)
    run.kill()
    assert "has yet to finish for: node" in " ".join(bed.noderoll("status").stdout.split())
    run = bed.resume()
    reaches(run, "control-plane", "control-plane", "node")
    assert bed.timeline.instances("terminate") == [bed.old(member)[0].id]
    clusters.outdate(workers)
    gate.touch()

    run.expect(0)
    checks.assert_rolled(bed, before, member, workers)
