"""A burst that the scheduler strands unless it is steered, and the holds on its nodes."""

from nodetide.model import keys

FLAGS = ("--steer-placement", "--watch-seconds=55")
BURST = {"small": (4, "700m"), "large": (4, "2700m")}
"""Replicas and CPUs. One of each, and a DaemonSet's 400m, fill a node of four CPUs."""


def deploy_burst(world, **pod):
    for app, (replicas, cpu) in BURST.items():
        world.deploy(app, replicas, cpu=cpu, **pod)


def held(world):
    nodes = world.api.store.view().nodes
    return [n for n in nodes if n.taint(keys.HOLD_TAINT) or keys.HOLD_CORDON in n.annotations]


def longest_hold(world):
    """In seconds past Ready, of those that are on a node now."""
    now = world.clock.now()
    return max((now - node.ready_since for node in held(world) if node.ready_since), default=0)
