"""The samples in the manual: the `console` blocks, whose `$` lines are run as they stand."""

import fcntl
import os
import re
import shlex
import socket
from collections.abc import Callable
from pathlib import Path

from testbed.binary import Binary, Run

UPDATE = "NODEROLL_UPDATE_SAMPLES"
SAMPLE = re.compile(r"^\$ (noderoll .*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)
# What differs from one run to the next.
VARYING = re.compile(
    r"\d{4}-\d\d-\d\d [\d:]+|\b\d{8}-\d{6}-\w+|\(pid \d+\)|\b(\d+(\.\d+)?(ms|s|m|h))+\b"
    r"|\bi-0\w{16}|\bip-[\d-]+\.|(?<=pod default/)[\w-]+|(?<=restarts: )\d+"
)


def _essence(text: str) -> list[str]:
    """Its words, since a longer name or time moves the line breaks."""
    return VARYING.sub("_", " ".join(text.split())).split()


def excerpt(text: str, start: str = "", end: str | None = None) -> str:
    """From the last line that begins with `start` until one that begins with `end`."""
    first = f"\n{text}".rindex(f"\n{start}") if start else 0
    last = text.index(f"\n{end}", first) if end else len(text)
    return "...\n" * (first > 0) + text[first:last].rstrip() + "\n..." * bool(end) + "\n"


class Samples:
    """Those under one heading of a page, in their order."""

    def __init__(self, noderoll: Binary, page: Path, heading: str) -> None:
        self._noderoll, self._page, self._heading = noderoll, page, heading
        self._done = 0

    def _next(self, text: str) -> re.Match[str]:
        start = text.index(f"# {self._heading}\n")
        return list(SAMPLE.finditer(text, start))[self._done]

    def start(self, terminal: bool = False) -> Run:
        arguments = shlex.split(self._next(self._page.read_text())[1])[1:]
        return self._noderoll.start(*arguments, env={"USER": "sre"}, terminal=terminal)

    def check(self, output: str) -> None:
        output = output.replace(f"@{socket.gethostname()}", "@laptop")
        assert max(map(len, output.splitlines())) <= 80
        # Tests that share a page run side by side.
        with self._page.open("r+" if UPDATE in os.environ else "r") as page:
            fcntl.flock(page, fcntl.LOCK_EX)
            text = page.read()
            sample = self._next(text)
            self._done += 1
            if UPDATE in os.environ:
                page.seek(0)
                page.write(text[: sample.start(2)] + output + text[sample.end(2) :])
                page.truncate()
            else:
                assert _essence(sample[2]) == _essence(output), f"set {UPDATE}=1 to rewrite it"

    def run(self, code: int = 0, shown: Callable[[str], str] = str) -> None:
        self.check(shown(self.start().expect(code).output))
