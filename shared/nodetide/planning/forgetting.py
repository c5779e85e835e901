"""Drops a learned shape once no node has shown it for --node-info-cache-expire-time."""

from msgspec.structs import replace

from nodetide.planning.inventory.build import NodeGroup


def forget_shapes(roster: NodeGroup, now: float) -> None:
    seen = {h.instance.instance_type for h in roster.members if h.instance and h.status == "ready"}
    shapes = {}
    for kind, learned in roster.memory.shapes.items():
        since = None if kind in seen else learned.unseen_since or now
        if since is None or now - since <= roster.settings.node_info_cache_expire_time:
            shapes[kind] = replace(learned, unseen_since=since)
    roster.memory = replace(roster.memory, shapes=shapes)
