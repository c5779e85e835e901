"""What the simulated instances of AWS and of OCI have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nodetide.model.selectors import Taint
from nodetide.sandbox.gpu_driver import GpuDriver
from nodetide.sandbox.objects import Json

ImageFault = Literal["never-joins", "never-ready", "daemons-unready", "workloads-unready"]
"""With the last two the node turns Ready, and its DaemonSet pods, or all its others, never do."""


@dataclass(frozen=True)
class NodeProfile:
    """What a group's image and user data make of an instance. No AWS API shows any of it."""

    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Taint] = ()
    allocatable: Mapping[str, str] = field(default_factory=dict)
    """Quantities that replace, or add to, what the instance type would offer."""
    eks_bootstrap: bool = True
    """Without it, the kubelet has its own defaults: 110 pods, and nothing reserved."""
    reserved: Mapping[str, str] = field(default_factory=dict)
    """CPU and memory that the kubelet is told to reserve, in place of its bootstrap's."""
    pod_eni: bool = False
    """Security groups for pods are on. Branch interfaces are advertised when GPUs would be."""
    volume_limit: int | None = None
    joins: bool = True
    join_seconds: float = 20
    """From the instance entering service until its Node appears."""
    not_ready_seconds: float = 10
    startup_taints: Sequence[Taint] = ()
    startup_seconds: float = 60
    """From Ready until the start-up taints go."""
    gpu_seconds: float = 0
    """From Ready until the GPUs are advertised."""
    gpu_driver: GpuDriver | None = None
    fault: ImageFault | None = None


class Registration(NamedTuple):
    """What an instance's kubelet reports when it registers the Node."""

    provider_id: str
    labels: dict[str, str]
    annotations: dict[str, str]
    capacity: Json
    allocatable: Json
    nvidia_gpus: int
    csi_driver: Json
    """One entry of its CSINode."""


@dataclass(frozen=True)
class Termination:
    at: float
    group: str
    instance_id: str
    cause: str
    """It was "requested" by its id; or Auto Scaling's choice: "scale-in", "rebalance" (of zones),
    "capacity-rebalance", "refresh", "unhealthy" or "abandoned" (by a launch hook); or EC2's doing:
    "interruption", "scheduled-termination", "maintenance" or "stopped". Only an instance's first
    cause is recorded. A stop that its group leaves alone is none, nor is a return to a warm pool.
    """
