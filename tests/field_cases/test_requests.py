import math

import pytest

from nodetide.sandbox.aws.scaling_group import NO_CAPACITY
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from nodetide.sandbox.faults import Crash
from nodetide.sandbox.instances import NodeProfile
from tests.support.embedded import BIG, launches
from tests.support.provisioning import CHECK, CONSUMES, ENABLE, request, template, true_conditions

GPU = {"nvidia.com/gpu": "1"}
TOLERANT = {"limits": GPU, "tolerations": [{"operator": "Exists"}]}
FOUND = {"Provisioned": "CapacityIsFound"}
PROVISIONED = {"Provisioned": "CapacityIsProvisioned"}


def conditions_of(world, name):
    return true_conditions(world.api.get("provisioningrequests", name))


def test_booked_gpus_are_not_counted_again_once_their_pods_run(world):
    world.configure(ENABLE)
    world.aws.add_group("gpu", (0, 1, 1), instance_type="g5.48xlarge")
    world.apply(template("worker", limits=GPU), request("a", worker=4))
    world.invoke()
    assert conditions_of(world, "a") == FOUND
    world.deploy("a", 4, limits=GPU, annotations={CONSUMES: "a"})
    world.run(2)

    world.apply(request("b", worker=4))
    world.invoke()
    assert (conditions_of(world, "a"), conditions_of(world, "b")) == (FOUND, FOUND)

    world.apply(request("c", worker=1))
    world.run(5)
    assert conditions_of(world, "c") == {}


def test_a_request_that_arrives_just_before_its_template_is_not_failed(world):
    world.configure(ENABLE)
    world.aws.add_group("g", (0, 1, 1))
    world.apply(request("a", CHECK, late=1))
    world.run(1)

    world.apply(template("late"))
    world.invoke()

    assert conditions_of(world, "a") == FOUND


def test_a_request_is_provisioned_only_when_its_last_gpu_is_there(world):
    world.configure(ENABLE)
    for name, seconds in (("quick", 0), ("slow", 780)):
        node = NodeProfile(gpu_seconds=seconds)
        world.aws.add_group(name, (0, 0, 1), instance_type="g5.xlarge", node=node)
    world.apply(template("worker", limits=GPU), request("a", worker=2))

    world.run(13, every=30)
    assert (conditions_of(world, "a"), len(world.nodes())) == ({}, 2)
    world.run(2, until=lambda: conditions_of(world, "a") == PROVISIONED)
    world.run(9, every=30)
    world.deploy("job", 2, limits=GPU, annotations={CONSUMES: "a"})

    assert (len(world.running("job")), launches(world)) == (2, {"quick": 1, "slow": 1})


@pytest.mark.parametrize("fault", ["no capacity", "never joins", "no GPUs"])
def test_a_request_whose_nodes_do_not_all_arrive_fails_and_the_rest_are_removed(world, fault):
    world.configure(ENABLE)
    world.aws.add_group("sound", (0, 0, 1), instance_type="g5.xlarge")
    node = NodeProfile(joins=fault != "never joins", gpu_seconds=math.inf)
    broken = world.aws.add_group("broken", (0, 0, 1), instance_type="g5.xlarge", node=node)
    if fault == "no capacity":
        broken.launch_error = NO_CAPACITY
    world.apply(template("worker", limits=GPU), request("a", worker=2))

    world.run(20, every=30, until=lambda: conditions_of(world, "a"))
    assert conditions_of(world, "a") == {"Failed": "CapacityIsNotFound"}
    world.run(40, every=60, until=lambda: not any(world.sizes().values()))
    assert launches(world)["sound"] == 1


def test_on_oci_a_request_spans_pools_and_is_consumed(fresh):
    with EmbeddedOciWorld(ENABLE, fresh=fresh) as world:
        world.oci.add_pool("cpu")
        world.oci.add_pool("gpu", (0, 0, 2), shape="VM.GPU.A10.1")
        pods = template("leader", cpu=BIG), template("worker", **TOLERANT)
        world.apply(*pods, request("a", leader=1, worker=2), request("b", worker=3))

        world.run(20, every=60, until=lambda: conditions_of(world, "a"))
        world.deploy("leader", cpu=BIG, annotations={CONSUMES: "a"})
        world.deploy("worker", 2, annotations={CONSUMES: "a"}, **TOLERANT)
        world.invoke()

        assert (conditions_of(world, "a"), conditions_of(world, "b")) == (PROVISIONED, {})
        assert (len(world.running()), world.sizes()["gpu"]) == (3, 2)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize(
    ("operation", "number"),
    [("write_config_map", 1), ("SetDesiredCapacity", 1), ("SetDesiredCapacity", 2)]
    + [("write_request_conditions", number) for number in (1, 2, 3, 4)],
)
def test_a_kill_at_any_write_adds_no_node_twice_and_promises_nothing_twice(
    moment, operation, number
):
    with EmbeddedWorld(ENABLE) as world:
        for name in ("one", "two"):
            world.aws.add_group(name, (0, 0, 2))
        world.apply(template("pod", cpu=BIG), request("a", pod=2), request("b", pod=1))
        calls = []

        def is_the_one(call):
            calls.append(call)
            return len(calls) == number

        getattr(world.faults, moment)(operation, Crash(), when=is_the_one)
        world.run(
            5, every=30, until=lambda: conditions_of(world, "a") and conditions_of(world, "b")
        )
        world.apply(request("c", CHECK, pod=1))
        world.run(1, every=30)

        assert len(calls) == number
        assert [conditions_of(world, name) for name in "abc"] == [PROVISIONED, PROVISIONED, {}]
        assert sum(launches(world).values()) == 3


def test_a_dry_run_writes_to_no_request(world):
    world.configure(ENABLE, "--dry-run")
    world.aws.add_group("g", (0, 1, 1))
    world.apply(template("pod"), request("a", pod=1))

    world.invoke()

    assert (world.plan.requests[0].reason.code, world.faults.writes) == ("provisioned", [])


def test_whole_node_pods_run_though_small_consumers_spread_over_their_nodes(world):
    world.configure(ENABLE)
    world.aws.add_group("gpu", (0, 0, 10), instance_type="g5.12xlarge")
    whole = TOLERANT | {"limits": {"nvidia.com/gpu": "4"}}
    world.apply(template("small", **TOLERANT), request("small", small=4))
    world.apply(template("large", **whole), request("large", large=2))
    world.run(
        8, every=30, until=lambda: conditions_of(world, "small") and conditions_of(world, "large")
    )

    world.deploy("small", 4, annotations={CONSUMES: "small"}, **TOLERANT)
    world.deploy("large", 2, annotations={CONSUMES: "large"}, **whole)
    world.run(8, every=30, until=lambda: len(world.running("large")) == 2)

    assert world.sizes() == {"gpu": 5}
