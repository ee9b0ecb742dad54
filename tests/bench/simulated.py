"""Runs the benchmarks that are written as ignored Rust tests."""

import json
import os
import re
import subprocess

from bench.harness import built, report

# Nodes, --max-surge and --parallel-groups.
ROLLS = [(500, "1", 1), (5000, "1", 1), (500, "10%", 10), (2000, "10%", 40)]


def simulate(name: str, nodes: int, surge: str, parallel: int) -> None:
    settings = {"NODES": nodes, "SURGE": surge, "PARALLEL": parallel}
    environment = os.environ | {f"NODEROLL_BENCH_{k}": str(v) for k, v in settings.items()}
    command = [str(built("test", "--no-run")), "--ignored", "--nocapture", name]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    (line,) = re.findall(r"^\{.*\}$", done.stdout, re.MULTILINE)
    report(name, nodes=nodes, max_surge=surge, parallel_groups=parallel, **json.loads(line))


def scale() -> None:
    for roll in ROLLS:
        simulate("whole_roll", *roll)


def start() -> None:
    simulate("start_on_a_long_journal", 5000, "10%", 10)


def preflight() -> None:
    simulate("preflight_of_a_full_cluster", 5000, "0", 1)
