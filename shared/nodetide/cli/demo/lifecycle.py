"""The simulated cluster of `invoke lifecycle --demo`, in which the event has just happened."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime

from nodetide.model.notices import Notice, NoticeKind
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.sandbox.world import SimulatedWorld
from nodetide.settings import Settings

_GROUP = "workers"
_NODES = 2
_LAUNCH_SECONDS = 30


def simulate_event(
    event: object, notices: Sequence[Notice], settings: Settings
) -> tuple[Autoscaler, object]:
    """Returns an autoscaler for it, and the event with that cluster's instance, group and time."""
    set_up = {"aws": _on_aws, "oci": _on_oci}[settings.cloud_provider]
    world, group, instance = set_up({notice.kind for notice in notices})
    text = json.dumps(event)
    for notice in notices:
        for named, ours in ((notice.instance, instance), (notice.group, group)):
            text = re.sub(rf'(?<="){re.escape(named)}(?=\\*")', ours, text) if named else text
        text = text.replace(_time(notice.at), _time(world.clock.now()))
    return world.new_autoscaler(settings), json.loads(text)


def _on_aws(kinds: set[NoticeKind]) -> tuple[SimulatedWorld, str, str]:
    from nodetide.clouds.aws.groups.hooks import NAMES
    from nodetide.sandbox.aws.scaling_group import NO_CAPACITY
    from nodetide.sandbox.embedded import EmbeddedWorld

    world = EmbeddedWorld()
    group = world.aws.add_group(_GROUP, (0, _NODES, 10))
    _occupy(world)
    instance = group.instances[0]
    # For these kinds, it is the group's description that counts.
    for transition, name in NAMES.items():
        if f"{transition}-hook" in kinds:
            world.aws.add_hook(group, name, transition, heartbeat=300)
    if "terminate-hook" in kinds:
        ending = {"InstanceId": instance.id, "ShouldDecrementDesiredCapacity": False}
        world.aws.call("autoscaling", "TerminateInstanceInAutoScalingGroup", **ending)
    if "launch-failed" in kinds:
        group.launch_error = NO_CAPACITY
        world.aws.add_group("spare", zones="b")
    if kinds & {"launch-hook", "launch-failed"}:
        world.scale("web", _NODES + 1)
        grown = {"AutoScalingGroupName": _GROUP, "DesiredCapacity": _NODES + 1}
        world.aws.call("autoscaling", "SetDesiredCapacity", **grown)
        world.clock.sleep(_LAUNCH_SECONDS)
    world.settle()
    return world, _GROUP, (group.instances[-1] if "launch-hook" in kinds else instance).id


def _on_oci(kinds: set[NoticeKind]) -> tuple[SimulatedWorld, str, str]:
    from nodetide.sandbox.embedded_oci import EmbeddedOciWorld

    world = EmbeddedOciWorld()
    pool = world.oci.add_pool(_GROUP, (0, _NODES, 10))
    _occupy(world)
    return world, pool.id, pool.instances[0].id


def _occupy(world: SimulatedWorld) -> None:
    world.deploy("web", _NODES, cpu="3")


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")
