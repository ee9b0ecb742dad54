"""A release build, a test bed for it, and the printing of figures."""

import contextlib
import functools
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from testbed.bed import DOCS, Bed
from testbed.kube.servers import ControlPlane

ROOT = DOCS.parent


def built(*arguments: str) -> Path:
    flags = ("--release", "--locked", "--bin=noderoll", "--message-format=json-render-diagnostics")
    done = subprocess.run(
        ["cargo", *arguments, *flags], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True
    )
    return Path(re.findall(r'"executable":"([^"]+)"', done.stdout)[-1])


@functools.cache
def binary() -> Path:
    """`NODEROLL` names another, to try a benchmark without a release build."""
    return Path(os.environ.get("NODEROLL") or built("build"))


def report(part: str, **figures: Any) -> None:
    rounded = {k: round(v, 3) if isinstance(v, float) else v for k, v in figures.items()}
    print(json.dumps({"part": part, **rounded}), flush=True)


@contextlib.contextmanager
def release_bed() -> Iterator[Bed]:
    program, programs = binary(), Path(os.environ["NODEROLL_TEST_SERVERS"])
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(ControlPlane(programs, Path(folder))) as servers,
        contextlib.closing(Bed(servers, servers.grant(DOCS / "rbac.yaml"), program)) as bed,
    ):
        yield bed
