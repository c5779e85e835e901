"""Child processes that cannot outlive their parent, even one that is killed outright."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self


class ProcessDied(Exception):
    """A child exited while it was needed. The message ends with the last of its log."""


class ProcessGroup:
    """Runs programs in a process group of their own, logging to `<directory>/<name>.log`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        # The watchdog leads the group and kills it when its input ends, which the kernel sees to
        # however this process goes.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", "read -r _; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._watchdog.communicate()
        for child in self._children.values():
            child.wait()

    def start(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> None:
        with self.log(name).open("wb") as log:
            self._children[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._directory,
                env=env,
                process_group=self._watchdog.pid,
            )

    def log(self, name: str) -> Path:
        return self._directory / f"{name}.log"

    def check(self) -> None:
        """Raise ProcessDied unless every child still runs."""
        for name, child in self._children.items():
            if child.poll() is not None:
                tail = self.log(name).read_text(errors="replace")[-2000:]
                raise ProcessDied(f"{name} exited with status {child.returncode}:\n{tail}")
