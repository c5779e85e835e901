"""The two autoscalers as processes of their own, whose CPU and memory Linux accounts for."""

import argparse
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from benchmarks.harness.measuring import Failed
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from tools.artifacts import build
from tools.paths import ROOT
from tools.sandbox.control_plane import ControlPlane, free_ports

SCHEDULE_SECONDS = 60
_TIMEOUT_SECONDS = 150


def program(path: str) -> Path:
    """As the type of a command-line option."""
    if not (Path(path).is_file() and os.access(path, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{path} is not a program")
    return Path(path).resolve()


class Artifact(NamedTuple):
    python: Path
    folders: tuple[Path, ...]

    @classmethod
    def built_in(cls, folder: Path) -> Self:
        """What `make build` makes, but for this machine's processor."""
        build.build_layer(folder / "layer", os.uname().machine)
        build.build_function("reconcile", folder / "function")
        return cls(build.target_python(), (folder / "function", folder / "layer" / "python"))

    @classmethod
    def from_source(cls) -> Self:
        return cls(Path(sys.executable), (ROOT / "functions" / "reconcile",))


class Report(msgspec.Struct):
    """Of one invocation. The first one's CPU time counts from the start of the process."""

    summary: dict[str, object]
    seconds: float
    cpu: float
    first_call_cpu: float
    kubernetes_calls: int = 0
    kubernetes_bytes: int = 0
    list_pages: int = 0
    cloud_calls: int = 0
    cloud_bytes: int = 0


class AutoscalerProcess:
    def __init__(
        self, command: Sequence[str | Path], environment: Mapping[str, str], log: Path
    ) -> None:
        self._log = log
        with log.open("wb") as errors:
            self._process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._process:
            self._process.kill()

    def cpu_seconds(self) -> float:
        fields = self._account("stat").rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", self._account("status"))[0]) / 1024

    def wait_for(self, done: Callable[[], object], seconds: float) -> bool:
        until = time.monotonic() + seconds
        while not (finished := done()) and time.monotonic() < until:
            self.check()
            time.sleep(0.02)
        return bool(finished)

    def failure(self, what: str) -> Failed:
        tail = self._log.read_text(errors="replace")[-3000:]
        return Failed(f"{self._log.stem} {what}. Its log ends:\n{tail}")

    def _account(self, name: str) -> str:
        self.check()
        return Path(f"/proc/{self._process.pid}/{name}").read_text()

    def check(self) -> None:
        if self._process.poll() is not None:
            raise self.failure(f"exited with status {self._process.returncode}")


class Function(AutoscalerProcess):
    """The reconcile handler in one warm process."""

    def __init__(
        self, artifact: Artifact, environment: Mapping[str, str], folder: Path, *flags: str
    ) -> None:
        own = {
            "PYTHONPATH": os.pathsep.join(map(str, artifact.folders)),
            "PYTHONDONTWRITEBYTECODE": "1",
            "NODETIDE_ARGS": " ".join((DISCOVERY_FLAG, *flags)),
        }
        command = [str(artifact.python), "-sP", str(Path(__file__).with_name("host.py"))]
        super().__init__(command, {**environment, **own}, folder / "nodetide.log")

    def invoke(self, timeout: int = _TIMEOUT_SECONDS) -> Report:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"%d\n" % timeout)
        if not (line := self._process.stdout.readline()):
            raise self.failure("gave no result")
        return msgspec.json.decode(line, type=Report)

    @contextmanager
    def on_schedule(self) -> Iterator[Self]:
        """Invokes it now and once a minute, and ends the process afterwards."""
        stopping = threading.Event()

        def invoke_each_minute() -> None:
            due = time.monotonic()
            # Whoever waits for the process finds out that it has gone.
            with suppress(Failed):
                while not stopping.wait(due - time.monotonic()):
                    self.invoke()
                    due += SCHEDULE_SECONDS

        scheduler = threading.Thread(target=invoke_each_minute)
        with self:
            scheduler.start()
            try:
                yield self
            finally:
                stopping.set()
                self._process.kill()
                scheduler.join()


class ClusterAutoscaler(AutoscalerProcess):
    """With its default flags, but for those that keep it on loopback.

    The published figures are of version 1.31.5, built from its source for AWS alone, with the
    generated EC2 client of aws-sdk-go 1.44.133 in place of its own.
    """

    def __init__(
        self, binary: Path, plane: ControlPlane, aws: Mapping[str, str], folder: Path, *flags: str
    ) -> None:
        # Its SDK knows nothing of AWS_ENDPOINT_URL.
        overrides = folder / "cloud.conf"
        overrides.write_text(
            "".join(
                f'[ServiceOverride "{service}"]\nService={service}\nURL={aws["AWS_ENDPOINT_URL"]}\n'
                f"Region={aws['AWS_REGION']}\nSigningRegion={aws['AWS_REGION']}\n"
                for service in ("autoscaling", "ec2", "eks", "sts")
            )
        )
        command = [
            str(binary),
            "--cloud-provider=aws",
            f"--cloud-config={overrides}",
            "--aws-use-static-instance-list",
            f"--kubeconfig={plane.admin_kubeconfig}",
            f"--address=127.0.0.1:{free_ports(1)[0]}",
            DISCOVERY_FLAG,
            *flags,
        ]
        super().__init__(command, aws, folder / "cluster-autoscaler.log")
