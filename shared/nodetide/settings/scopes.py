"""A flag's scope says how --args-from may change it, and whether the function publishes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nodetide.settings.values import Bounds


@dataclass(frozen=True)
class Scope:
    label: str
    """How --args-from may change the flag, for the manual. Empty if it may not."""
    allows: Callable[[Any, Any], bool]
    """Whether --args-from may change the deployed value to the other."""
    refusal: str = "can only be changed by a deployment"
    is_published: Callable[[Any], bool] = lambda _: True
    """Whether this value is published. A command takes no other from the cluster."""


def _never(*_: object) -> bool:
    return False


def _is_no_higher(deployed: Bounds, wanted: Bounds) -> bool:
    return wanted.minimum <= deployed.minimum and wanted.maximum <= deployed.maximum


def _are_no_higher(deployed: dict[str, Bounds], wanted: dict[str, Bounds]) -> bool:
    return all(
        _is_no_higher(deployed.get(key, Bounds(0, each.maximum)), each)
        for key, each in wanted.items()
    )


_ONLY_LOWER = "cannot be raised above its deployed value"

LOCAL = Scope("", _never, is_published=_never)
"""Names a file, a server or a secret, or concerns only the process that it is given to."""
DEPLOYED = Scope("", _never)
"""Chooses what is managed or may be lost, needs a permission, or is read only at the start."""
DEPLOYED_SOURCE = Scope("", _never, is_published=lambda source: bool(source.config_map))
"""Names a file, which is local, or a ConfigMap that holds no address."""
TUNABLE = Scope("Freely", lambda *_: True)
"""Is read in each loop, and cannot override a limit or a PodDisruptionBudget, or lose data."""
TUNABLE_IF_ON = Scope(
    "Only if the deployment turns them on",
    lambda deployed, _: bool(deployed),
    "needs further permissions, so a deployment must turn it on",
)
PROTECTION = Scope(
    "Only to turn them on",
    lambda deployed, wanted: wanted or not deployed,
    "can only be lifted by a deployment",
)
CUTOFF = Scope("Only downwards", lambda deployed, wanted: wanted <= deployed, _ONLY_LOWER)
"""Pods below it lose their emptyDir volumes, and do not keep the cluster awake."""
GRACE = Scope(
    "Only upwards",
    lambda deployed, wanted: not wanted or 0 < deployed <= wanted,
    "cannot be cut below its deployed value",
)
"""A cap on grace periods, where 0 means none."""
MAXIMUM = Scope(
    "Only downwards", lambda deployed, wanted: not deployed or 0 < wanted <= deployed, _ONLY_LOWER
)
"""A limit on spending, where 0 means none."""
BOUNDS = Scope("Only downwards", _is_no_higher, _ONLY_LOWER)
BOUNDS_BY_KEY = Scope("Only downwards", _are_no_higher, _ONLY_LOWER)
