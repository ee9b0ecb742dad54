"""What a drain waits for besides its evictions."""

from testbed import checks, clusters
from testbed.kube import manifests

ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
PODS = "/api/v1/namespaces/default/pods"


def waits_for(bed, run, text):
    run.until("a drain", lambda: bed.timeline.of("evicted"))
    run.until(text, lambda: any(text in str(u["waiting_for"]) for u in bed.status()["updates"]))
    assert not run.ended_within(2)
    assert bed.timeline.of("terminate") == []


def test_an_instance_stays_until_its_volume_has_detached(bed):
    workers = clusters.stale_workers(bed, size=1)
    before = checks.settings(bed)
    spec = {
        "attacher": "ebs.csi.aws.com",
        "nodeName": bed.old(workers)[0].node_name,
        "source": {"persistentVolumeName": "pv-orders"},
    }
    bed.kube.create(ATTACHMENTS, {"metadata": {"name": "csi-1"}, "spec": spec})
    run = bed.roll()

    try:
        waits_for(bed, run, "pv-orders")
    finally:
        bed.kube.delete(f"{ATTACHMENTS}/csi-1")

    run.expect(0)
    checks.assert_rolled(bed, before, workers)


def test_a_pod_that_must_not_be_disrupted_is_waited_for(bed):
    workers = clusters.stale_workers(bed, size=1)
    before = checks.settings(bed)
    spec = manifests.app("job", 1)["spec"]["template"]["spec"]
    spec |= {"nodeName": bed.old(workers)[0].node_name, "restartPolicy": "Never"}
    metadata = {"name": "long-job", "annotations": {"karpenter.sh/do-not-disrupt": "true"}}
    bed.kube.create(PODS, {"metadata": metadata, "spec": spec})
    run = bed.roll()

    waits_for(bed, run, "default/long-job")
    bed.kube.delete(f"{PODS}/long-job")

    run.expect(0)
    assert [request for request in bed.audit.evictions() if "long-job" in request.uri] == []
    checks.assert_rolled(bed, before, workers)
