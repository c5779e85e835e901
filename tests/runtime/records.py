"""The Lease and the state of an embedded world, as other processes see and change them."""

from pathlib import Path

from msgspec.structs import replace

from nodetide.cluster.protocol import ConfigMap, Lease
from nodetide.runtime.state_store import decode_state

FIXTURES = Path(__file__).parent / "fixtures"
LEASE = ("kube-system", "cluster-autoscaler")
STATE = ("kube-system", "nodetide-state")
GROW, TERMINATE = "SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup"
DESCRIBE = "DescribeAutoScalingGroups"
OTHER_HOLDER, SIBLING = "autoscaler-7d9c", "nodetide-0123456789abcdef"


def lease(world):
    return world.cluster.leases[LEASE]


def set_lease(world, holder, *, age=0, **fields):
    before = world.cluster.leases.get(LEASE, Lease(*LEASE))
    world.cluster.leases[LEASE] = replace(
        before,
        holder=holder,
        duration_seconds=15,
        renewed_at=world.clock.now() - age,
        resource_version=_next_version(before),
        **fields,
    )


def keep_holding(world, holder, age=0):
    set_lease(world, holder, age=age)
    world.clock.after(2, lambda: keep_holding(world, holder, age))


def set_config_map(world, place, data):
    before = world.cluster.config_maps.get(place, ConfigMap(*place))
    changed = replace(before, data=data, resource_version=_next_version(before))
    world.cluster.config_maps[place] = changed


def state(world):
    return decode_state(world.cluster.config_maps[STATE].data["state.json"])


def invoke(world, seconds=None):
    """A cold invocation that may last so long. Returns its summary."""
    world.settle()
    deadline = seconds and world.clock.now() + seconds
    return world.new_autoscaler(world.settings).invoke(deadline, world.results.append)


def statuses(world):
    return [result.status for result in world.results[-1].results]


def start_cluster_autoscaler(world, **pod):
    image = "registry.example.com/autoscaling/cluster-autoscaler:v1.34.0"
    world.deploy("ca", namespace="kube-system", image=image, **pod)


def holds(whole, part):
    """Whether one JSON value has all that another has. Objects may have gained fields."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], each) for key, each in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def _next_version(record):
    return str(int(record.resource_version or 0) + 1)
