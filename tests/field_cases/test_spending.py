"""A spending limit holds, or says that it matches nothing. No scale-up outlives its pods."""

import pytest
from msgspec.structs import replace

from nodetide.model.state import Backoff, GroupState, Order, State
from nodetide.runtime.reporting.metrics.metric_table import METRICS
from nodetide.runtime.state_store import encode_state
from tests.runtime.records import state
from tests.support.embedded import (
    BIG,
    all_warnings,
    launches,
    put_config_map,
    set_priorities,
    why_pending,
)
from tests.support.provisioning import ATOMIC, ENABLE, request, template

GPU = {"nvidia.com/gpu": "1"}
WEEK = 7 * 86_400


def add_gpus(cloud):
    if cloud.name == "aws":
        group = cloud.world.aws.add_group("gpu", instance_type="g5.xlarge")
    else:
        group = cloud.world.oci.add_pool("gpu", shape="VM.GPU.A10.1")
    cloud.managed["gpu"] = group
    cloud.world.deploy("train", 6, limits=GPU, tolerations=[{"operator": "Exists"}])


def throttle_one_resize(cloud):
    def refuse(call):
        raise cloud.throttling(call)

    cloud.world.faults.before("*", refuse, when=lambda c: c.writes and c.service != "kubernetes")


@pytest.mark.parametrize(
    "kinds",
    [
        {"aws": "A10G", "oci": "A10"},
        {"aws": "a10g", "oci": "a10"},
        {"aws": "G5.xlarge", "oci": "VM.GPU.A10.1"},
        {"aws": "nvidia.com/gpu", "oci": "nvidia.com/gpu"},
    ],
)
def test_a_gpu_limit_holds_by_model_by_type_or_by_resource(cloud, kinds):
    add_gpus(cloud)
    cloud.configure(f"--gpu-total={kinds[cloud.name]}:0:2")

    cloud.world.run(8, every=60)

    assert launches(cloud.world) == {"gpu": 2}
    assert "matches no group" not in all_warnings(cloud.world)


def test_a_gpu_limit_holds_for_any_of_a_groups_types(world):
    world.aws.add_group("gpu", mixed={"g4dn.xlarge": None, "g5.xlarge": None})
    world.deploy("train", 6, limits=GPU)
    world.configure("--gpu-total=A10G:0:2")

    world.invoke()

    assert world.sizes() == {"gpu": 2}


def test_a_gpu_limit_that_matches_nothing_says_what_would(cloud):
    add_gpus(cloud)
    cloud.configure("--gpu-total=H100:0:2")

    cloud.world.invoke()

    assert (
        "--gpu-total for H100 matches no group, so limits nothing; they have A10"
        in all_warnings(cloud.world)
    )


def test_a_priority_that_matches_nothing_is_a_warning(world):
    world.aws.add_group("spot")
    set_priorities(world, {20: [".*sopt.*"], 10: [".*"]})
    world.configure("--expander=priority")

    world.invoke()

    (warning,) = world.plan.warnings
    assert "'.*sopt.*', of priority 20" in warning


@pytest.mark.parametrize(("replicas", "every"), [(0, 10), (0, 60), (2, 10), (2, 60), (6, 10)])
def test_a_scale_up_that_the_cloud_never_accepted_is_decided_again(cloud, replicas, every):
    world = cloud.world
    cloud.add_group("g", (0, 0, 20))
    cloud.configure()
    world.deploy("app", 6, cpu=BIG)
    throttle_one_resize(cloud)
    world.invoke()
    assert world.sizes() == {"g": 0}

    world.scale("app", replicas)
    world.clock.sleep(every)
    world.run(5, every=every)

    assert (launches(world), len(world.running("app"))) == ({"g": replicas}, replicas)


def test_a_smaller_scale_up_never_undoes_one_whose_reply_was_lost(world):
    group = world.aws.add_group("g", (0, 0, 20))
    world.deploy("app", 6, cpu=BIG)
    group.freeze_reads(25)
    world.invoke()

    world.scale("app", 2)
    world.run(1, every=5)

    assert world.sizes() == {"g": 6}


@pytest.mark.parametrize("age", [WEEK, -WEEK])
@pytest.mark.parametrize("bought_for", [{}, {"0123456789ab": 20}])
def test_a_scale_up_in_a_restored_state_adds_no_node(world, age, bought_for):
    world.aws.add_group("g", (0, 0, 20))
    at = world.clock.now() - age
    stored = State(groups={"g": GroupState(order=Order(20, at, at, bought_for=bought_for))})
    put_config_map(world, "nodetide-state", **{"state.json": encode_state(stored)})

    world.run(2)

    assert launches(world) == {"g": 0}


def test_stored_times_in_the_future_hold_nothing_up(world):
    world.aws.add_group("g", (0, 1, 20))
    world.invoke()
    before, later = state(world), world.clock.now() + WEEK
    memory = replace(before.groups["g"], backoff=Backoff(later, 300, "x"), grew_at=later)
    stored = replace(before, groups={"g": memory}, drain_failed_at={"node": later})
    put_config_map(world, "nodetide-state", **{"state.json": encode_state(stored)})

    world.invoke()

    assert state(world) == before


def test_at_the_limit_on_cost_on_demand_replaces_spot_once_though_other_pods_wait(cloud):
    world = cloud.world
    spot = cloud.add_group("spot", (0, 2, 20), cheap=True)
    cloud.add_group("steady", (0, 0, 20))
    cloud.configure()
    world.deploy("app", 2, cpu=BIG)
    world.run(2)
    cloud.configure(f"--max-usd-per-hour={world.plan.cost.before}")
    world.scale("app", 9)
    world.run(2)
    assert "--max-usd-per-hour" in why_pending(world)
    assert "--max-usd-per-hour" in str(world.cluster.events)

    cloud.fail_launches(spot)
    cloud.interrupt(spot.members[0])
    world.run(25, every=60)

    assert (launches(world)["steady"], len(world.running("app"))) == (1, 2)
    assert METRICS["ExcessCost"].read(world.results[-1]) > 0


@pytest.mark.parametrize(("limit", "size"), [(2.5, 0), (3, 3)])
def test_an_atomic_request_gets_all_its_nodes_within_the_limit_on_cost_or_none(world, limit, size):
    world.aws.add_group("g", (0, 0, 20))
    put_config_map(world, "prices", csv="instance_type,usd_per_hour,prepaid\nm5.xlarge,1,2.0")
    world.configure(ENABLE, "--prices=configmap:prices", f"--max-usd-per-hour={limit}")
    world.apply(template("worker", cpu=BIG), request("a", ATOMIC, worker=3))

    world.invoke()

    assert world.sizes() == {"g": size}
    assert ("--max-usd-per-hour" in world.plan.requests[0].reason.message) == (not size)


def test_a_faulty_price_list_does_not_loosen_the_limit_on_cost(world):
    world.aws.add_group("g", (0, 0, 20))
    world.configure("--prices=configmap:prices", "--max-usd-per-hour=2")
    world.deploy("app", 6, cpu=BIG)
    put_config_map(world, "prices", csv="instance_type,usd_per_hour\nm5.xlarge,one")

    world.invoke()
    assert world.sizes() == {"g": 0}
    assert "line 2" in all_warnings(world)

    put_config_map(world, "prices", csv="instance_type,usd_per_hour\nm5.xlarge,1")
    world.run(1)
    assert world.sizes() == {"g": 2}
