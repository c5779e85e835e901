"""Finds the zones to which a pod's bound volumes restrict it."""

from collections.abc import Iterator
from typing import NamedTuple

from nodetide.model import keys
from nodetide.model.groups import Group
from nodetide.model.pods import Pod
from nodetide.model.storage import Storage, Volume

_ZONE_KEYS = ("/zone", "/zone-id")
"""A CSI driver may have its own key, such as topology.ebs.csi.aws.com/zone."""


class ZonalVolume(NamedTuple):
    claim: str
    name: str
    zones: frozenset[str]

    def __str__(self) -> str:
        zones = " or ".join(sorted(self.zones))
        return f"its claim {self.claim} is bound to volume {self.name} in {zones}"

    def is_in_reach_of(self, group: Group) -> bool:
        return any(self.zones & {zone.name, *zone.labels.values()} for zone in group.zones)


def zonal_volumes(pod: Pod, storage: Storage) -> Iterator[ZonalVolume]:
    for key in (f"{pod.shape.namespace}/{name}" for name in pod.claims):
        name = claim.volume_name if (claim := storage.claims.get(key)) and claim.bound else ""
        if (volume := storage.volumes.get(name)) and (zones := _zones_of(volume)):
            yield ZonalVolume(key, name, zones)


def _zones_of(volume: Volume) -> frozenset[str]:
    required = (each for term in volume.node_terms or () for each in term.labels)
    zonal = (each for each in required if each.operator == "In" and each.key.endswith(_ZONE_KEYS))
    label = volume.labels.get(keys.ZONE) or volume.labels.get(keys.LEGACY_ZONE, "")
    zones = [zone for each in zonal for zone in each.values] or label.split("__")
    return frozenset(filter(None, zones))
