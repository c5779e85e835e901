"""The options, folders and processes of one run of the benchmarks."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.harness.autoscalers import Artifact, AutoscalerProcess, ClusterAutoscaler, Function
from tools.paths import ROOT
from tools.sandbox.control_plane import ControlPlane

# As kubeadm sets it. Every kind's version then moves, which makes catching up harder.
PROGRESS_SECONDS = 5
_PROGRESS = f"--experimental-watch-progress-notify-interval={PROGRESS_SECONDS}s"


@dataclass
class Bench:
    seed: int
    folder: Path
    cluster_autoscaler: Path | None = None
    patience: float = 120
    """How long an autoscaler may take to its first resize."""
    prices: Path | None = None
    trace: Path | None = None
    seeds: int = 5
    jobs: int = 4
    not_ready_seconds: float = 5
    bursts: Sequence[str] = ()
    phases: Sequence[str] = ()
    flags: Sequence[str] = ()
    checkout: Path = ROOT
    """The fields from `seeds` on are for the bill alone."""

    @cached_property
    def artifact(self) -> Artifact:
        return Artifact.built_in(self.new_folder())

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    @contextmanager
    def control_plane(self, *api_server_flags: str, schedules: bool) -> Iterator[ControlPlane]:
        with ControlPlane(
            self.new_folder(),
            scheduler=schedules,
            controllers=schedules,
            etcd_flags=[_PROGRESS],
            api_server_flags=api_server_flags,
        ) as plane:
            plane.apply_rbac()
            yield plane

    def function(self, environment: Mapping[str, str], *flags: str) -> Function:
        return Function(self.artifact, environment, self.new_folder(), *flags)

    @contextmanager
    def autoscaler(
        self, plane: ControlPlane, aws: Mapping[str, str], *, baseline: bool
    ) -> Iterator[AutoscalerProcess]:
        """Runs nodetide, or with `baseline` Cluster Autoscaler, with its default settings."""
        if baseline:
            assert self.cluster_autoscaler
            with ClusterAutoscaler(self.cluster_autoscaler, plane, aws, self.new_folder()) as it:
                yield it
        else:
            with self.function({**aws, "KUBECONFIG": str(plane.kubeconfig)}).on_schedule() as ours:
                yield ours
