"""Checks that the cluster and the node groups belong together."""

from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import Cluster
from nodetide.model.clock import Clock
from nodetide.model.errors import BadInput
from nodetide.model.groups import Fleet
from nodetide.model.state import State
from nodetide.model.world import Picture
from nodetide.settings import Settings


class WrongCluster(BadInput):
    """The groups are shown to be another cluster's: stop, having written nothing."""


class ClusterCheck:
    def __init__(self, cluster: Cluster, cloud: Cloud, settings: Settings, clock: Clock) -> None:
        self._cluster, self._cloud, self._settings, self._clock = cluster, cloud, settings, clock

    def require(self, picture: Picture, fleet: Fleet, state: State) -> None:
        """Raises WrongCluster."""
