"""nodetide's commands, as processes that work on a burst's cluster."""

import json
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import urllib3

from benchmarks.bill.cluster import BurstCluster
from benchmarks.harness.autoscalers import AutoscalerProcess
from benchmarks.harness.measuring import Failed
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from tools.sandbox.control_plane import free_ports

_LAST_PASS = re.compile(rb"^nodetide_last_pass_timestamp_seconds\S* (\S+)", re.MULTILINE)


class Run(AutoscalerProcess):
    """`nodetide run`, whose reconcile loops are counted from its metrics."""

    def __init__(
        self, cluster: BurstCluster, checkout: Path, flags: Sequence[str], phase: str
    ) -> None:
        self._address = f"127.0.0.1:{free_ports(1)[0]}"
        command = _command("run", f"--address={self._address}", *flags)
        log = cluster.plane.directory / f"nodetide-{phase}.log"
        super().__init__(command, _environment(cluster, checkout), log)

    def __exit__(self, *exception: object) -> None:
        """It releases the Lease, so that the next need not wait for that."""
        with self._process:
            self._process.terminate()

    def last_pass(self) -> float:
        """When it was decided. 0 before the first."""
        try:
            page = urllib3.request("GET", f"http://{self._address}/metrics", retries=False).data
        except urllib3.exceptions.HTTPError:
            return 0
        return float(found[1]) if (found := _LAST_PASS.search(page)) else 0


def forecast(cluster: BurstCluster, checkout: Path, flags: Sequence[str]) -> float:
    """The dollars an hour that `nodetide savings` says the cluster would settle at."""
    command = _command("savings", "-o", "json", *flags)
    ended = subprocess.run(
        command, env=_environment(cluster, checkout), capture_output=True, text=True
    )
    if ended.returncode:
        raise Failed(f"nodetide savings failed:\n{ended.stderr[-3000:]}")
    return float(json.loads(ended.stdout)["usd_per_hour_settled"])


def _command(*words: str) -> list[str]:
    return [sys.executable, "-P", "-m", "nodetide", *words, DISCOVERY_FLAG]


def _environment(cluster: BurstCluster, checkout: Path) -> dict[str, str]:
    return cluster.environment | {"PYTHONPATH": str(checkout / "shared")}
