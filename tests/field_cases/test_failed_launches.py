import pytest

from nodetide.sandbox.aws.scaling_group import NO_CAPACITY, Delays
from tests.support.embedded import BIG, all_warnings, launches, occupy, resizes, set_priorities


@pytest.fixture
def spot_then_on_demand(world):
    """https://github.com/kubernetes/autoscaler/issues/4958"""
    world.configure("--expander=priority", "--max-node-provision-time=5m")
    set_priorities(world, {50: ["Spot.*"], 40: ["OnDemand.*"]})
    for number in range(3):
        world.aws.add_group(f"OnDemand{number}")
    return [world.aws.add_group(f"Spot{number}", spot=True) for number in range(3)]


def grown(world):
    return [group for group, size in resizes(world) if size]


def assert_each_spot_group_was_tried_once(world):
    *spot, last = grown(world)
    assert sorted(spot) == ["Spot0", "Spot1", "Spot2"]
    assert last.startswith("OnDemand")
    assert {name: size for name, size in world.sizes().items() if size} == {last: 1}


def test_each_failed_launch_moves_the_scale_up_to_another_group_in_the_next_pass(
    world, spot_then_on_demand
):
    for group in spot_then_on_demand:
        group.launch_error = NO_CAPACITY
    world.deploy("app", cpu=BIG)
    for passes in range(1, 5):
        world.run(1 / 6)
        assert len(grown(world)) == passes
    world.run(4)

    assert_each_spot_group_was_tried_once(world)
    assert world.running("app")
    assert "sufficient capacity" in all_warnings(world)


def test_spot_groups_that_fail_silently_do_not_take_turns_for_ever(world, spot_then_on_demand):
    for group in spot_then_on_demand:
        group.launch_error = ""
    world.deploy("app", cpu=BIG)
    world.run(22, every=30)

    assert_each_spot_group_was_tried_once(world)
    assert world.running("app")


def test_the_event_of_a_failed_launch_scales_up_the_next_best_group_at_once(world):
    world.aws.add_group("cheap").launch_error = NO_CAPACITY
    world.aws.add_group("expensive", instance_type="m5.2xlarge")
    world.deploy("app", cpu=BIG)
    world.invoke()
    world.clock.sleep(10)
    world.deliver()

    assert grown(world) == ["cheap", "expensive"]


def test_a_group_that_cannot_reach_its_minimum_does_not_block_the_next(world):
    """https://github.com/kubernetes/autoscaler/issues/5038"""
    world.configure("--expander=priority")
    set_priorities(world, {10: ["A"], 50: ["B"]})
    world.aws.add_group("A", (1, 1, 10))
    occupy(world, world.node_names())
    failing = world.aws.add_group("B")
    failing.launch_error = NO_CAPACITY
    failing.resize(1, 1, 10)
    world.deploy("app", cpu=BIG)
    world.run(3, until=lambda: world.running("app"))
    world.run(30, every=60)

    assert world.sizes() == {"A": 2, "B": 1}
    assert world.faults.calls["autoscaling", "SetDesiredCapacity"] == len(resizes(world)) == 1
    assert all(result.status != "failed" for each in world.results for result in each.results)


@pytest.mark.parametrize("arrives_before", ["SetInstanceProtection", "SetDesiredCapacity"])
def test_cancelling_a_launch_that_then_arrives_costs_no_working_node(world, arrives_before):
    """https://github.com/kubernetes/autoscaler/issues/10147"""
    group = world.aws.add_group("ci", (0, 6, 20))
    group.delays = Delays(reaction=20)
    workers = list(group.instances)
    occupy(world, world.node_names())
    workers[3].protected = True
    group.launch_error = NO_CAPACITY
    group.set_desired(7)
    world.faults.before(arrives_before, lambda _: group.launch_late())
    world.run(25, every=20)

    assert launches(world) == {"ci": 7}
    assert group.members == workers
    assert group.desired == 6
    assert [each for each in workers if each.protected] == [workers[3]]


def test_a_partly_met_scale_up_keeps_its_nodes_and_adds_the_rest_elsewhere(world):
    cheap = world.aws.add_group("cheap", spot=True)
    cheap.launch_error, cheap.launches_left = NO_CAPACITY, 2
    world.aws.add_group("expensive")
    world.deploy("app", 5, cpu=BIG)
    world.run(5)

    assert world.sizes() == launches(world) == {"cheap": 2, "expensive": 3}
    assert len(world.running("app")) == 5
    assert not any(each.protected for each in cheap.instances)


def test_a_group_is_tried_again_once_its_back_off_is_over(world):
    group = world.aws.add_group("g")
    group.launch_error = NO_CAPACITY
    world.deploy("app", cpu=BIG)
    world.run(2, every=20)
    group.launch_error = None
    world.run(2.5, every=20)
    assert world.sizes() == {"g": 0}

    world.run(3, every=20)
    assert world.running("app")


def scale_up_with_failing_zones(world, zones, error=NO_CAPACITY):
    cheap = world.aws.add_group("cheap", zones="abc", spot=True)
    cheap.zone_errors = {f"us-east-1{letter}": error for letter in zones}
    world.aws.add_group("expensive")
    world.deploy("app", cpu=BIG)
    return cheap


def test_a_zone_without_capacity_is_left_to_the_group_which_tries_the_next(world):
    scale_up_with_failing_zones(world, "ab")
    world.hears_events = True
    world.run(3, until=lambda: world.running("app"))

    assert grown(world) == ["cheap"]
    assert "backed off" not in all_warnings(world)


@pytest.mark.parametrize(
    ("zones", "error", "strategy", "failures"),
    [
        ("abc", NO_CAPACITY, "balanced-best-effort", 3),
        ("a", NO_CAPACITY, "balanced-only", 1),
        ("abc", "You have requested more vCPU capacity than your limit", "balanced-best-effort", 1),
    ],
    ids=["every zone", "balanced only", "a quota"],
)
def test_a_scale_up_moves_on_once_no_other_zone_can_help(world, zones, error, strategy, failures):
    cheap = scale_up_with_failing_zones(world, zones, error)
    cheap.policies["AvailabilityZoneDistribution"] = {"CapacityDistributionStrategy": strategy}
    world.run(2, until=lambda: "expensive" in grown(world))

    assert len(cheap.activities) == failures


def test_a_scale_up_moves_on_when_the_other_zones_deliver_nothing(world):
    scale_up_with_failing_zones(world, "a").launch_error = ""
    started = world.clock.now()
    world.run(4, every=20, until=lambda: "expensive" in grown(world))

    assert world.clock.now() - started >= 180
