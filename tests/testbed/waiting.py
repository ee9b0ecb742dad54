"""Waiting on a fact, with a deadline, and repeating a step in the background."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = 60) -> T:
    """Returns the first true value of `probe`."""
    deadline = time.monotonic() + timeout
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:.0f} s for {what}")
        time.sleep(0.05)
    return found


class Ticker:
    """Calls `step` twenty times a second until closed."""

    def __init__(self, step: Callable[[], None]) -> None:
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._repeat, args=(step,), daemon=True)
        self._thread.start()

    def _repeat(self, step: Callable[[], None]) -> None:
        while not self._closed.wait(0.05):
            step()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
