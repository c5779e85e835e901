"""How an instance is launched, whether a node pool or an instance configuration says so."""

from msgspec import Struct, field

from nodetide.clouds.oci.api import wire
from nodetide.model.selectors import Labels


class Launch(Struct, frozen=True, kw_only=True):
    """Everything that decides what one kind of new node is like."""

    shape: str
    config: wire.ShapeConfig
    source: wire.Source
    metadata: dict[str, str]
    labels: Labels = field(default_factory=dict)
    network: wire.PodNetwork = wire.PodNetwork()
    preemptible: bool = False
    kubernetes_version: str = ""
