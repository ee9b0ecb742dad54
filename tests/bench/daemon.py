"""What the daemon costs at rest, over time, and with many readers."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Event

from bench.harness import release_bed, report
from testbed import clusters
from testbed.aws.model import Group
from testbed.bed import Bed
from testbed.daemon import OWN, Daemon, daemon_settings

CLUSTERS, READERS = 20, 50
IDLE_MINUTES, SOAK_MINUTES = 3, 6


def many_clusters(bed: Bed, drift_interval: str) -> Daemon:
    """The bed's own cluster, and others of three groups each."""
    settings = daemon_settings({"auto": True}, driftInterval=drift_interval)
    for name in (f"other-{nth}" for nth in range(1, CLUSTERS)):
        for group in "abc":
            clusters.kops_group(bed, group, size=3, cluster=name)
        settings["clusters"].append({"name": name, "auto": True})
    daemon = Daemon(bed, settings)
    daemon.run.until("a look at each", lambda: all(c["drift"] for c in daemon.get("/v1/clusters")))
    return daemon


def idle() -> None:
    with release_bed() as bed:
        clusters.kops_group(bed, "nodes")
        bed.boot()
        daemon = many_clusters(bed, "1m")
        time.sleep(30)
        before = len(bed.aws.calls)
        time.sleep(60 * IDLE_MINUTES)
        calls = (len(bed.aws.calls) - before) / CLUSTERS / IDLE_MINUTES
        resident = daemon.run.kilobytes()["VmRSS"] // 1024
        report("idle", clusters=CLUSTERS, aws_calls_per_cluster_minute=calls, resident_mb=resident)


def roll_again(daemon: Daemon, group: Group) -> float:
    """Returns the seconds from the roll's start to its end."""
    earlier = (daemon.get()["roll"] or {}).get("id")
    clusters.outdate(group)
    daemon.run.until("a new roll", lambda: (daemon.get()["roll"] or {}).get("id") != earlier)
    began = time.monotonic()
    daemon.until_status("Completed")
    return time.monotonic() - began


def soak() -> None:
    with release_bed() as bed:
        workers = clusters.kops_group(bed, "nodes")
        bed.boot()
        daemon, rolls, heap = many_clusters(bed, "200ms"), 0, []
        for _ in range(SOAK_MINUTES):
            end = time.monotonic() + 60
            while time.monotonic() < end:
                roll_again(daemon, workers)
                rolls += 1
            heap.append(round(daemon.run.kilobytes()["RssAnon"] / 1024, 1))
        looks = bed.aws.calls.count("DescribeAutoScalingGroups")
        report("soak", looks=looks, rolls=rolls, heap_mb_each_minute=heap)


def read_status(port: int, stop: Event, results: "Queue[list[float]]") -> None:
    """Each reader asks ten times a second. In a process of its own, to leave the test bed alone."""

    def read(_: int) -> list[float]:
        connection, times = HTTPConnection("127.0.0.1", port), []
        while not stop.is_set():
            began = time.monotonic()
            connection.request("GET", f"{OWN}/status")
            reply = connection.getresponse()
            assert reply.status == 200
            reply.read()
            times.append(time.monotonic() - began)
            time.sleep(0.1)
        return times

    with ThreadPoolExecutor(READERS) as pool:
        results.put(sorted(took for times in pool.map(read, range(READERS)) for took in times))


def readers() -> None:
    with release_bed() as bed:
        workers = clusters.kops_group(bed, "nodes", size=8)
        bed.boot()
        bed.deploy("web", replicas=8, min_available=6)
        daemon = Daemon(bed, daemon_settings({"auto": True}))
        alone, watched, times = [], [], []
        for _ in range(3):
            alone.append(round(roll_again(daemon, workers), 1))
            context = multiprocessing.get_context("spawn")
            stop, results = context.Event(), context.Queue()
            context.Process(target=read_status, args=(daemon.port, stop, results)).start()
            watched.append(round(roll_again(daemon, workers), 1))
            stop.set()
            times += results.get(timeout=60)
        report(
            "readers",
            readers=READERS,
            roll_seconds_alone=alone,
            roll_seconds_with_readers=watched,
            requests=len(times),
            reply_ms_p99=1000 * sorted(times)[len(times) * 99 // 100],
        )
