"""Runs the benchmarks that are written as ignored Rust tests."""

import json
import os
import re
import subprocess
from dataclasses import asdict, dataclass
from typing import Any

from bench import chart
from bench.harness import ROOT, built, report


@dataclass(frozen=True)
class Roll:
    nodes: int
    surge: str
    parallel: int
    # 0 for no limit.
    draining: int = 0


# Twenty nodes drain at once in each. The second has what `plan` recommends for the first.
NARROW = Roll(2000, "2", 10)
AHEAD = Roll(2000, "3", 40, draining=20)
WIDE = [Roll(500, "10%", 10), Roll(5000, "10%", 100)]


def simulate(name: str, roll: Roll) -> dict[str, Any]:
    settings = {f"NODEROLL_BENCH_{key.upper()}": str(value) for key, value in asdict(roll).items()}
    command = [str(built("test", "--no-run")), "--ignored", "--nocapture", name]
    done = subprocess.run(
        command, env=os.environ | settings, stdout=subprocess.PIPE, text=True, check=True
    )
    (line,) = re.findall(r"^\{.*\}$", done.stdout, re.MULTILINE)
    figures: dict[str, Any] = json.loads(line)
    report(name, **asdict(roll), **{k: v for k, v in figures.items() if k != "progress"})
    return figures


def headline() -> None:
    curves = {
        "noderoll, booting ahead": simulate("whole_roll", AHEAD)["progress"],
        "noderoll, not ahead": simulate("whole_roll", NARROW)["progress"],
        "batches": simulate("roll_in_batches", NARROW)["progress"],
    }
    title = f"{AHEAD.nodes:,} simulated nodes, {AHEAD.draining} draining at once"
    (ROOT / "docs/speed.svg").write_text(chart.progress(title, curves))


def scale() -> None:
    for roll in WIDE:
        simulate("whole_roll", roll)
        simulate("roll_in_batches", roll)


def start() -> None:
    simulate("start_on_a_long_journal", Roll(5000, "10%", 10))


def preflight() -> None:
    simulate("preflight_of_a_full_cluster", Roll(5000, "0", 1))
