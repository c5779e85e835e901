"""Gathers everything that a decision reads."""

from pathlib import Path

from msgspec.structs import replace

from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import Cluster
from nodetide.model import keys
from nodetide.model.errors import BadInput, Refused
from nodetide.model.groups import Fleet, Group
from nodetide.model.world import Picture, World
from nodetide.runtime import limits
from nodetide.runtime.sources import read_only_key
from nodetide.runtime.state_store import StateStore
from nodetide.settings import Settings
from nodetide.settings.prices import parse_price_list, read_price_list

IN_CONFIG_MAP = "configmap:"
PRICE_WAIT = 2.0


def read_price_file(path: str) -> dict[str, float]:
    try:
        return read_price_list(Path(path).read_bytes(), path)
    except OSError as error:
        raise BadInput(f"--prices: cannot read {path}: {error.strerror}") from None


def unlisted(fleet: Fleet, price_list: dict[str, float]) -> list[Group]:
    """The groups whose prices must come from the cloud."""
    return [
        group
        for group in fleet.groups
        if any(f"{m.instance_type}/{group.capacity_type}" not in price_list for m in group.machines)
    ]


class Observer:
    def __init__(self, cluster: Cluster, cloud: Cloud, settings: Settings) -> None:
        self._cluster, self._cloud, self._settings = cluster, cloud, settings
        in_file = settings.prices and not settings.prices.startswith(IN_CONFIG_MAP)
        self._price_file = read_price_file(settings.prices) if in_file else {}

    def world(self, picture: Picture, store: StateStore, price_wait: float = 0.0) -> World:
        fleet = self._cloud.read_fleet()
        warnings = [store.fault] if store.fault else []
        warnings += limits.warnings_of(picture)
        try:
            price_list = self._price_list()
        except (BadInput, Refused) as error:
            # Someone's edit of a ConfigMap must not stop a running autoscaler.
            price_list = {}
            warnings.append(f"--prices is skipped: {error}")
        return World(
            picture,
            replace(fleet, warnings=(*fleet.warnings, *warnings)),
            self._cloud.quote(unlisted(fleet, price_list), store.state.prices, price_wait),
            price_list,
            self._priorities(),
        )

    def _price_list(self) -> dict[str, float]:
        if not self._settings.prices.startswith(IN_CONFIG_MAP):
            return self._price_file
        name = self._settings.prices.removeprefix(IN_CONFIG_MAP)
        return parse_price_list(*read_only_key(self._cluster, self._settings.namespace, name))

    def _priorities(self) -> str | None:
        if "priority" not in self._settings.expander:
            return None
        found = self._cluster.read_config_map(self._settings.namespace, keys.PRIORITY_CONFIG_MAP)
        return found.data.get("priorities") if found else None
