"""The values of --nodes and --node-group-auto-discovery, which choose the managed groups."""

import re

from msgspec import Struct, field

from nodetide.settings.values import (
    Bounds,
    FlagType,
    append_new,
    join_items,
    parse_bounds,
    split_fields,
    split_items,
)


class StaticGroup(Struct, frozen=True):
    minimum: int
    maximum: int
    id: str


class PoolRule(Struct, frozen=True):
    """Which of OCI's pools to manage: a cluster's node pools, or without one, instance pools."""

    cluster: str
    compartment: str
    tags: tuple[tuple[str, str], ...]
    bounds: Bounds


class Discovery(Struct, frozen=True):
    tags: dict[str, str] = field(default_factory=dict)
    """An Auto Scaling group must have all of these."""
    pools: tuple[PoolRule, ...] = ()
    """A pool must match any one."""


def _static_group(text: str) -> tuple[StaticGroup]:
    low, high, name = split_fields(text, "MIN:MAX:NAME")
    bounds = parse_bounds(low, high)
    return (StaticGroup(bounds.minimum, bounds.maximum, name),)


def _discovery_tags(text: str) -> dict[str, str]:
    listed = text.removeprefix("asg:tag=")
    pairs = [item.partition("=") for item in split_items(listed)]
    tags = {key.strip(): value.strip() for key, _, value in pairs}
    if listed == text or not tags or "" in tags:
        raise ValueError(f"{text!r} is not of the form asg:tag=KEY,KEY=VALUE")
    return tags


def _pool_rule(text: str) -> PoolRule:
    pairs = [item.partition(":") for item in split_items(text)]
    given = {key.strip(): value.strip() for key, _, value in pairs}
    for_instances = "instancepoolTags" in given
    own = ["instancepoolTags"] if for_instances else ["nodepoolTags", "clusterId"]
    names = [*own, "compartmentId", "min", "max"]
    if len(given) < len(pairs):
        raise ValueError(f"{text!r} names a key twice: give each rule a flag of its own")
    if unknown := [key for key in given if key not in (*names, "clusterId")]:
        raise ValueError(f"{unknown[0]!r} is not one of {', '.join(names)} (join tags with &)")
    if missing := [key for key in names if not given.get(key)]:
        raise ValueError(f"{text!r} lacks {' and '.join(missing)}")
    for key, kinds in (("clusterId", "cluster"), ("compartmentId", "compartment|tenancy")):
        if key in names and not re.fullmatch(rf"ocid1\.({kinds})\.[\w.-]+", given[key]):
            raise ValueError(f"{given[key]!r} is not the OCID of a {key.removesuffix('Id')}")
    tags = [item.partition("=") for item in given[own[0]].split("&")]
    if not all(key.strip() and equals for key, equals, _ in tags):
        raise ValueError(f"{given[own[0]]!r} is not of the form KEY=VALUE&KEY=VALUE")
    return PoolRule(
        "" if for_instances else given["clusterId"],
        given["compartmentId"],
        tuple((key.strip(), value.strip()) for key, _, value in tags),
        parse_bounds(given["min"], given["max"]),
    )


def _discovery(text: str) -> Discovery:
    if not text.startswith("asg:") and re.search(r"(clusterId|compartmentId|poolTags):", text):
        return Discovery(pools=(_pool_rule(text),))
    return Discovery(_discovery_tags(text))


def _spell_discovery(discovery: Discovery) -> list[str]:
    items = [f"{key}={value}" if value else key for key, value in discovery.tags.items()]
    return [*(f"asg:tag={text}" for text in join_items(items)), *map(_spell_rule, discovery.pools)]


def _spell_rule(rule: PoolRule) -> str:
    tags = "&".join(f"{key}={value}" for key, value in rule.tags)
    kind = f"clusterId:{rule.cluster},nodepoolTags" if rule.cluster else "instancepoolTags"
    bounds = f"min:{rule.bounds.minimum},max:{rule.bounds.maximum}"
    return f"compartmentId:{rule.compartment},{kind}:{tags},{bounds}"


STATIC_GROUPS = FlagType(
    "MIN:MAX:NAME",
    _static_group,
    lambda groups: [f"{group.minimum}:{group.maximum}:{group.id}" for group in groups],
    lambda earlier, later: tuple({group.id: group for group in earlier + later}.values()),
)
DISCOVERY = FlagType(
    "RULE",
    _discovery,
    _spell_discovery,
    lambda earlier, later: Discovery(
        earlier.tags | later.tags, append_new(earlier.pools, later.pools)
    ),
)
