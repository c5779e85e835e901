"""Measures the roll-out of a new image to 100 nodes, in the embedded world and simulated time.

The nodes have four cores, lie in three zones, are at their group's minimum and 70% requested.
Services of 2 to 12 replicas each have a zone spread and a PodDisruptionBudget, and take 5 to 45 s
to be Ready. nodetide runs every 30 s, with the flags in `_FLAGS`.
"""

import math
from collections.abc import Iterator
from random import Random

from benchmarks.harness.measuring import Failed, Measurement
from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.sandbox.kubelets import READY_AFTER
from nodetide.sandbox.objects import Json

_NODES, _REQUESTED_CORES = 100, 280
"""The nodes have four cores each."""
_FLAGS = ("--replace-drifted", "--max-drain-parallelism=10", "--disruption-budget=nodes=10%")
_LOOP_SECONDS, _LONGEST_MINUTES = 30, 600
_MOST_EVICTIONS = 1.2


def run(seed: int) -> Iterator[Measurement]:
    with EmbeddedWorld(*_FLAGS) as world:
        group = world.aws.add_group("main", (_NODES, _NODES, 2 * _NODES), zones="abc")
        services = _deploy_services(world, Random(seed))
        world.clock.sleep(120)
        pods, old = {p.uid for p in world.pods() if not p.is_daemon}, set(world.node_names())
        if len(world.running()) < len(world.pods()):
            raise Failed("some pods were not running before the roll-out")
        seen, most_nodes, outage, down = set(pods), _NODES, 0.0, False
        started = sampled_at = world.clock.now()

        def sample(*_: object) -> None:
            """An outage begins with an eviction, and lasts until a sample finds it over."""
            nonlocal most_nodes, outage, down, sampled_at
            outage += down * (world.clock.now() - sampled_at)
            sampled_at, most_nodes = world.clock.now(), max(most_nodes, len(group.members))
            down = not services <= {pod.shape.labels["app"] for pod in world.running()}
            seen.update(pod.uid for pod in world.pods() if not pod.is_daemon)

        def is_done() -> bool:
            sample()
            return old.isdisjoint(each.node_name for each in group.members)

        world.faults.after("evict", sample, times=math.inf)
        world.aws.new_image(group)
        try:
            world.run(_LONGEST_MINUTES, every=_LOOP_SECONDS, until=is_done)
        except TimeoutError as error:
            raise Failed(f"the roll-out did not end: {error}") from None
        detail = f"{len(pods)} pods of {len(services)} services"
        yield Measurement("duration", (world.clock.now() - started) / 60, "min", None, detail)
        yield Measurement("extra nodes", most_nodes - _NODES, "")
        yield Measurement("evictions", len(seen - pods) / len(pods), "a pod", _MOST_EVICTIONS)
        yield Measurement("outage", math.ceil(outage), "", 1, "seconds")


def _deploy_services(world: EmbeddedWorld, random: Random) -> set[str]:
    world.deploy("agent", kind="DaemonSet")
    names: set[str] = set()
    items: list[Json] = []
    left = _REQUESTED_CORES * 1000
    while left > 0:
        name, replicas = f"service-{len(names)}", random.choice((2, 3, 3, 6, 12))
        millicores = random.choice((500, 750, 1000))
        workload = manifests.workload(
            name,
            replicas,
            cpu=f"{millicores}m",
            annotations={READY_AFTER: str(random.choice((5, 20, 45)))},
            topologySpreadConstraints=[manifests.spread(name, keys.ZONE)],
        )
        items += workload, manifests.budget(name, maxUnavailable=random.choice((1, "25%")))
        names.add(name)
        left -= replicas * millicores
    world.apply(*items)
    return names
