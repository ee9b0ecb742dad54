"""Runs the binary as a user would, in an environment that holds nothing of the caller's."""

import contextlib
import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import termios
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from testbed.waiting import wait_for

T = TypeVar("T")
Environment = dict[str, str | None]


class Run:
    """One process. Its output goes to files, so it never blocks and can be read at any time."""

    def __init__(
        self, command: list[str], env: dict[str, str], log: Path, terminal: bool, typed: str
    ) -> None:
        self.command = " ".join(["noderoll", *command[1:]])
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        self._screen: threading.Thread | None = None
        log.with_suffix(".in").write_text(typed)
        with (
            log.with_suffix(".in").open("rb") as keys,
            self._out.open("wb") as out,
            self._err.open("wb") as err,
        ):
            tty = self._open_terminal() if terminal else None
            self._process = subprocess.Popen(
                command,
                env=env,
                cwd=log.parent,
                stdin=tty or keys,
                stdout=tty or out,
                stderr=tty or err,
                # Permissive, so that a file is private only if the binary made it so.
                umask=0o022,
            )
        if tty:
            os.close(tty)

    def _open_terminal(self) -> int:
        screen, tty = pty.openpty()
        fcntl.ioctl(tty, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 80, 0, 0))

        def copy() -> None:
            # Linux reports the other side's closing as an error.
            with self._out.open("ab", buffering=0) as out, contextlib.suppress(OSError):
                while data := os.read(screen, 65536):
                    out.write(data)
            os.close(screen)

        self._screen = threading.Thread(target=copy, daemon=True)
        self._screen.start()
        return tty

    @property
    def stdout(self) -> str:
        return self._out.read_bytes().decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self._err.read_bytes().decode(errors="replace")

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def json(self) -> Any:
        return json.loads(self.stdout)

    def json_lines(self) -> list[Any]:
        return [json.loads(line) for line in self.stdout.splitlines()]

    def kilobytes(self) -> dict[str, int]:
        """Its memory, by the names that /proc has."""
        lines = Path(f"/proc/{self._process.pid}/status").read_text().splitlines()
        return {line.split(":")[0]: int(line.split()[1]) for line in lines if line.endswith(" kB")}

    def signal(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def ended_within(self, seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return not self.alive

    def wait(self, timeout: float = 180) -> int:
        assert self.ended_within(timeout), f"`{self.command}` is still running after {timeout} s"
        if self._screen:
            self._screen.join()
        assert "panicked at" not in self.output, f"`{self.command}` panicked:\n{self.stderr}"
        return self._process.returncode

    def expect(self, code: int, timeout: float = 180) -> "Run":
        got = self.wait(timeout)
        assert got == code, f"`{self.command}` exited {got}, not {code}:\n{self.output[-1500:]}"
        return self

    def until(self, what: str, probe: Callable[[], T | None], timeout: float = 90) -> T:
        """Waits for something that should happen while this process runs."""

        def checked() -> T | None:
            was_alive = self.alive
            found = probe()
            assert found or was_alive, f"`{self.command}` ended before {what}:\n{self.output}"
            return found

        return wait_for(what, checked, timeout)

    def __str__(self) -> str:
        return f"$ {self.command}  [{self._process.poll()}]\n{self.output[-8000:]}"


class Binary:
    def __init__(self, path: Path, folder: Path, env: dict[str, str]) -> None:
        self.journal = folder / "journal"
        self.runs: list[Run] = []
        self._path, self._folder = path, folder
        (folder / "home").mkdir()
        self.env = {
            "PATH": os.defpath,
            "HOME": str(folder / "home"),
            "USER": "tester",
            "TERM": "xterm-256color",
            "NODEROLL_JOURNAL": str(self.journal),
            **env,
        }

    def start(
        self,
        *arguments: str,
        env: Environment | None = None,
        terminal: bool = False,
        typed: str = "",
        under: tuple[str, ...] = (),
    ) -> Run:
        """`env` adds variables, or removes those it sets to None. `under` is such as nohup."""
        merged = {k: v for k, v in {**self.env, **(env or {})}.items() if v is not None}
        # Whatever a test takes away, the SDK must not go looking for a metadata service.
        merged["AWS_EC2_METADATA_DISABLED"] = "true"
        log = self._folder / f"run-{len(self.runs)}"
        self.runs.append(Run([*under, str(self._path), *arguments], merged, log, terminal, typed))
        return self.runs[-1]

    def __call__(
        self, *arguments: str, code: int = 0, timeout: float = 90, env: Environment | None = None
    ) -> Run:
        return self.start(*arguments, env=env).expect(code, timeout)

    def close(self) -> None:
        for run in self.runs:
            run.kill()
