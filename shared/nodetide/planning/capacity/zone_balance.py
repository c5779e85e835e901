"""Predicts whether a removal would make the cloud rebalance a group's zones."""

from collections import Counter
from collections.abc import Iterable

from nodetide.model.groups import Group, Instance


def zones_kept_even(group: Group) -> tuple[str, ...]:
    """Returns the zones that the cloud balances. A shifted zone counts, as its shift will end."""
    names = {*(zone.name for zone in group.zones), *group.shifted_zones}
    return tuple(sorted(names)) if group.rebalances_zones else ()


class ZoneBalance:
    """One group's instances by zone."""

    def __init__(self, zones: Iterable[str], instances: Iterable[Instance]) -> None:
        self._weights: dict[str, Counter[int]] = {zone: Counter() for zone in zones}
        for each in instances:
            if each.counts and each.zone in self._weights:
                self._weights[each.zone][each.weight] += 1

    def take(self, instance: Instance) -> None:
        if instance.zone in self._weights:
            self._weights[instance.zone] -= Counter([instance.weight])

    def why_unbalanced(self, instance: Instance, group: str) -> str | None:
        """Says why removing the instance would cause a rebalance.

        The cloud acts where moving one instance would narrow the gap between two zones.
        """
        if instance.zone not in self._weights:
            return None
        left = self._units(instance.zone) - instance.weight
        for zone, weights in self._weights.items():
            if zone != instance.zone and weights and self._units(zone) - left > min(weights):
                return (
                    f"{instance.zone} would fall too far behind {zone}, and {group} would "
                    "rebalance by terminating a node of its own choice"
                )
        return None

    def _units(self, zone: str) -> int:
        return sum(weight * count for weight, count in self._weights[zone].items())
