"""The week's scripted events: office hours, a shortage of spot capacity, and a batch job."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.objects import Json
from nodetide.sandbox.oci.oke_nodes import ON_VIRTUAL_NODES, TOLERATES_PREEMPTION
from nodetide.sandbox.world import SimulatedWorld

HOUR, DAY = 3600, 86_400
MONDAY = 1_767_571_200.0  # 2026-01-05 00:00 UTC

_WORKING_DAYS = range(5)
_MORNING_REPLICAS, _AFTERNOON_REPLICAS = 24, 12
_FLAGS = ("--balance-similar-node-groups", "--max-drain-parallelism=3")
_WINDOW = "start=50_7_*_*_mon-fri,end=30_8_*_*_*,zone=UTC"
_WINDOW_OPENS = 7 * HOUR + 50 * 60


@dataclass(frozen=True)
class Event:
    at: float
    title: str
    happen: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Script:
    world: SimulatedWorld
    flags: tuple[str, ...]
    features: tuple[str, ...]
    """The flags for sleep, the schedule and consolidation."""
    events: list[Event]
    """In order."""


def new_script(cloud_provider: str) -> Script:
    world, spot, set_shortage = {"aws": _on_aws, "oci": _on_oci}[cloud_provider]()
    on_spot: Json = {"tolerations": [TOLERATES_PREEMPTION]} if cloud_provider == "oci" else {}
    world.deploy("coredns", 2, namespace="kube-system", **on_spot)
    world.apply(manifests.budget("coredns", "kube-system", maxUnavailable=1))
    world.deploy("web", 0, cpu="1", memory="2Gi", **on_spot)
    world.apply(manifests.budget("web", maxUnavailable="25%"))

    def start_batch() -> None:
        pinned = {keys.SAFE_TO_EVICT: "false"}
        world.deploy("batch", 4, cpu="2", memory="24Gi", annotations=pinned)

    events = [
        Event(
            MONDAY + 2 * DAY + 6 * HOUR,
            "Spot capacity runs out, before the morning's 24 pods",
            partial(set_shortage, True),
        ),
        Event(MONDAY + 2 * DAY + 10 * HOUR, "Spot capacity is back", partial(set_shortage, False)),
        Event(MONDAY + 5 * DAY + 2 * HOUR, "A batch job starts", start_batch),
        Event(MONDAY + 5 * DAY + 5 * HOUR, "The batch job ends", partial(world.remove, "batch")),
    ]
    scale = partial(partial, world.scale, "web")
    for midnight in (MONDAY + day * DAY for day in _WORKING_DAYS):
        events += [
            Event(
                midnight + _WINDOW_OPENS, "A scheduled window opens, ahead of the morning's load"
            ),
            Event(
                midnight + 8 * HOUR,
                "The web Deployment scales from 0 to 24 pods",
                scale(_MORNING_REPLICAS),
            ),
            Event(midnight + 14 * HOUR, "It scales down to 12 pods", scale(_AFTERNOON_REPLICAS)),
            Event(midnight + 19 * HOUR, "It scales to 0, and only system pods are left", scale(0)),
        ]
    schedule = ",".join([f"--schedule={_WINDOW}", *(f"min={group}:2" for group in spot)])
    features = (
        "--sleep-after=15m",
        schedule,
        "--replace-with-cheaper",
        "--replace-max-disruption=50",
    )
    return Script(world, _FLAGS, features, sorted(events, key=lambda event: event.at))


_Setup = tuple[SimulatedWorld, list[str], Callable[[bool], None]]
"""With the ids of its spot groups, and what starts or ends their shortage."""


def _on_aws() -> _Setup:
    from nodetide.sandbox.aws.scaling_group import NO_CAPACITY
    from nodetide.sandbox.embedded import EmbeddedWorld

    world = EmbeddedWorld()
    world.clock.skip_to(MONDAY)
    spot = [
        world.aws.add_group(f"spot-{zone}", (0, int(zone == "a"), 10), zones=zone, spot=True)
        for zone in "abc"
    ]
    world.aws.add_group("on-demand-a", instance_type="m5a.xlarge")
    world.aws.add_group("memory-b", instance_type="r5.xlarge", zones="b")

    def set_shortage(is_short: bool) -> None:
        for group in spot:
            group.launch_error = NO_CAPACITY if is_short else None

    return world, [group.name for group in spot], set_shortage


def _on_oci() -> _Setup:
    from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
    from nodetide.sandbox.oci.pools import OUT_OF_CAPACITY

    world = EmbeddedOciWorld()
    world.clock.skip_to(MONDAY)
    spot = [
        world.oci.add_pool(f"spot-{n}", (0, int(n == "1"), 10), domains=n, preemptible=True)
        for n in "123"
    ]
    world.oci.add_pool("on-demand-1", labels={"market": "on-demand"})
    world.oci.add_pool("memory-2", kind="instancepool", memory_gb=32, domains="2")
    world.add_virtual_nodes(2)
    world.deploy("metrics", 3, namespace="kube-system", **ON_VIRTUAL_NODES)

    def set_shortage(is_short: bool) -> None:
        for pool in spot:
            pool.launch_error = OUT_OF_CAPACITY if is_short else None

    return world, [pool.id for pool in spot], set_shortage
