"""Does what the README, the how-tos and the runbook say, and compares the output with theirs."""

import re

from testbed import checks, clusters
from testbed.aws.model import IMAGE
from testbed.bed import CLUSTER, DOCS
from testbed.kube import manifests
from testbed.manual import Samples, excerpt
from testbed.waiting import wait_for

NEW_IMAGE = "ami-0b2b2b2b2b2b2b2b2"


def how_to(bed, heading):
    return Samples(bed.noderoll, DOCS / "how-to.md", heading)


def ending(output):
    return excerpt(output, "Roll ")


def patch(bed, *groups):
    bed.cloud.image_names = {IMAGE: "noble-may", NEW_IMAGE: "noble-june"}
    for group in groups:
        group.template.publish(image=NEW_IMAGE, data=group.template.data_of(1))


def patched_workers(bed):
    workers = clusters.idle_workers(bed, size=2)
    bed.deploy("web", replicas=2, min_available=1)
    patch(bed, workers)
    return workers


def test_the_readme_shows_a_roll(bed):
    readme = Samples(bed.noderoll, DOCS.parent / "README.md", "noderoll")
    bastion = clusters.kops_group(bed, "bastions", "bastion")
    (member,) = clusters.control_plane(bed, members=1)
    workers = clusters.kops_group(bed, "nodes", size=3)
    bed.boot()
    bed.deploy("web", replicas=3, min_available=2)
    patch(bed, bastion, member, workers)
    run = readme.start(terminal=True)

    def frame_of_the_soak():
        # A frame has no line breaks: each line is filled to the terminal's width.
        text = re.sub(r"\x1b\[[\d;]*[A-Za-z]|\r", "", run.stdout)
        for frame in re.split(f"(?={CLUSTER}: Running)", text)[1:-1]:
            if re.search("waiting [4-9]s for the new pods of .* to stay", frame):
                return "".join(
                    f"{frame[at : at + 80].rstrip()}\n" for at in range(0, len(frame), 80)
                )
        return None

    readme.check("...\n" + run.until("the soak", frame_of_the_soak, 180))


def test_a_first_roll(bed):
    patched_workers(bed)
    first_roll = how_to(bed, "Do a first roll")

    first_roll.run()
    first_roll.run()
    first_roll.run(shown=ending)


def test_the_monthly_patch(bed):
    patched_workers(bed)
    samples = how_to(bed, "Apply the monthly image patch")

    samples.run(shown=lambda output: excerpt(output, "To replace"))
    samples.run(shown=lambda output: excerpt(output, "Roll ", "Images"))

    assert "OPS-1234" in bed.noderoll("history", "--html").stdout


def test_a_minor_upgrade(bed):
    (member,) = clusters.control_plane(bed, members=1)
    workers = clusters.kops_group(bed, "nodes")
    bed.boot()
    before, kops = checks.settings(bed), bed.folder / "kops"
    # This stand-in names the role in a file, and waits until the test has moved its templates.
    kops.write_text('#!/bin/sh\ntouch "$5"; while test -e "$5"; do sleep 0.1; done\n')
    kops.chmod(0o755)
    bed.noderoll.env["PATH"] += f":{bed.folder}"
    samples = how_to(bed, "Upgrade Kubernetes by a minor version")

    run = samples.start()
    for group in (member, workers):
        run.until(f"the update of the {group.role} role", (bed.folder / group.role).exists)
        clusters.outdate(group)
        (bed.folder / group.role).unlink()

    samples.check(excerpt(run.expect(0).output, "Roll ", "Images"))
    checks.assert_rolled(bed, before, member, workers)


def test_one_sick_node(bed):
    workers = clusters.idle_workers(bed, size=2)
    sick, _ = bed.old(workers)

    how_to(bed, "Replace one sick node").run(shown=lambda it: excerpt(it, "Roll ", "Images"))

    assert bed.timeline.instances("terminate") == [sick.id]


def test_a_bad_image(bed):
    workers = clusters.idle_workers(bed)
    bed.run_apps(manifests.deployment("checkout", 2))
    patch(bed, workers)
    bed.kubelet.crashes["checkout", NEW_IMAGE] = "Error"
    samples = how_to(bed, "Recover from a bad image")
    bed.roll().expect(3)

    samples.run(shown=lambda output: excerpt(output, end="Roll "))
    workers.template.publish(data=workers.template.data_of(1))
    samples.run(shown=ending)

    assert checks.serving(bed, workers) == bed.old(workers)


def test_a_page_for_a_node_that_does_not_drain(bed):
    workers = clusters.idle_workers(bed, size=2)
    stuck, _ = bed.old(workers)
    app = manifests.deployment("ledger")
    app["spec"]["template"]["spec"]["nodeSelector"] = {"ledger": "here"}
    bed.patch_node(stuck, {"metadata": {"labels": {"ledger": "here"}}})
    bed.control_plane.apply(app)
    bed.control_plane.apply(manifests.budget("ledger", 1))
    wait_for("the pod", lambda: bed.workload_on(stuck))
    patch(bed, workers)
    samples = Samples(bed.noderoll, DOCS / "runbook.md", "When you are paged")
    bed.roll("--drain-timeout", "5s", "--ignore-preflight", "all").expect(3)

    samples.run(shown=lambda output: excerpt(output, end="In flight"))
    samples.run(shown=lambda output: excerpt(output, "Roll ", "Images"))
