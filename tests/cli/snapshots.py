"""Reads an embedded world, and saves it as a snapshot."""

import msgspec

from nodetide.cluster.kinds import KINDS
from nodetide.runtime.snapshots.snapshot import Snapshot


def read(world):
    return world.new_autoscaler(world.settings).read()


def save(world, path, *arguments):
    seen = read(world)
    taken = Snapshot(
        at=seen.at,
        arguments=list(arguments),
        fleet=seen.world.fleet,
        quotes=seen.world.quotes,
        cluster={kind: list(world.api.list(kind)) for kind in KINDS},
    )
    path.write_bytes(msgspec.json.encode(taken))
    return path
