"""What `status` and a start cost after one roll and after many, on a disk and from S3."""

import contextlib
import hashlib
import json
import resource
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

from bench.harness import binary, release_bed, report
from testbed import clusters
from testbed.aws.s3 import BUCKET, S3
from testbed.bed import CLUSTER, Bed
from testbed.daemon import Daemon, daemon_settings

ROLLS = (1, 1000)
TRIES = 7


def copies(roll: list[dict[str, Any]], count: int) -> list[list[str]]:
    """The records of that many rolls like this one, chained as docs/journal.md describes."""
    seq, last = 0, ""
    rolls: list[list[str]] = [[] for _ in range(count)]
    for nth, lines in enumerate(rolls):
        for record in roll:
            seq += 1
            fields = record | {"seq": seq, "roll": f"roll-{nth}"}
            fields |= {"previous": last} if "previous" in record else {}
            del fields["hash"]
            hashed = json.dumps(fields, separators=(",", ":"))[:-1]
            last = hashlib.sha256((last + hashed).encode()).hexdigest()
            lines.append(f'{hashed},"hash":"{last}"}}')
    return rolls


def store_on_disk(bed: Bed, rolls: list[list[str]]) -> None:
    lines, export = [line for roll in rolls for line in roll], bed.folder / "export.jsonl"
    export.write_text("".join(f'{line[:-1]},"of":{len(lines)}}}\n' for line in lines))
    bed.noderoll("journal", "import", CLUSTER, str(export))


def store_in_s3(s3: S3, prefix: str, rolls: list[list[str]]) -> None:
    """The latest roll has an object for each event. Earlier ones have one each, for moto's sake."""

    def put(name: str, lines: list[str]) -> None:
        text = "".join(f"{line}\n" for line in ['{"writer":"bench"}', *lines])
        s3.put(f"{prefix}/{CLUSTER}.noderoll/{name}", text)

    for lines in [*rolls[:-1], *([line] for line in rolls[-1])]:
        first = json.loads(lines[0])
        put(f"{first['seq']:020}.jsonl", lines)
        if first.get("previous"):
            put(f".rolls/{2**64 - 1 - first['seq']:020}", lines)


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(bed: Bed, s3: S3, is_shared: bool) -> dict[str, float]:
    program = binary()

    def command(name: str) -> Callable[[], object]:
        env = bed.noderoll.env | {"AWS_EC2_METADATA_DISABLED": "true"}
        words = [str(program), name, CLUSTER]
        return lambda: subprocess.run(words, env=env, capture_output=True, check=True)

    def daemon() -> None:
        Daemon(bed, daemon_settings()).run.kill()

    figures: dict[str, float] = {}
    # `resume` opens the journal as a roll does, and finds nothing to do.
    runs = {"status": command("status"), "start": command("resume"), "daemon": daemon}
    for name, run in runs.items():
        times, cpu_before = [], children_cpu_seconds()
        for _ in range(TRIES):
            if is_shared:
                shutil.rmtree(bed.noderoll.journal, ignore_errors=True)
            s3.requests.clear()
            began = time.perf_counter()
            run()
            times.append(time.perf_counter() - began)
        figures[f"{name}_ms"] = round(1000 * statistics.median(times))
        figures[f"{name}_cpu_ms"] = round(1000 * (children_cpu_seconds() - cpu_before) / TRIES)
        figures[f"{name}_s3_requests"] = len(s3.requests)
    return figures


def rolls() -> None:
    with release_bed() as bed, contextlib.closing(S3()) as s3:
        clusters.stale_workers(bed, size=3)
        bed.roll().expect(0)
        roll = bed.history()
        bed.noderoll.env["AWS_ENDPOINT_URL_S3"] = s3.url
        for is_shared in (False, True):
            for count in ROLLS:
                journal = copies(roll, count)
                shutil.rmtree(bed.noderoll.journal, ignore_errors=True)
                if is_shared:
                    store_in_s3(s3, str(count), journal)
                    bed.noderoll.env["NODEROLL_JOURNAL_URL"] = f"s3://{BUCKET}/{count}"
                else:
                    store_on_disk(bed, journal)
                assert bed.status()["roll"] == f"roll-{count - 1}"
                report(
                    "rolls",
                    journal="s3, empty disk" if is_shared else "disk",
                    rolls=count,
                    events=len(roll) * count,
                    bytes_per_roll=sum(len(line) + 1 for line in journal[-1]),
                    **measure(bed, s3, is_shared),
                )
