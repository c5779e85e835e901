"""Scaling up for what the scheduler will do, in one wave of nodes or two."""

from random import Random

import pytest
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.resources import CPU, MEMORY, PODS
from nodetide.planning.groups.action_results import refused_growth
from tests.planning.builders import GPU, Scenario, grown, machine, pod_codes, shape, spread, term
from tests.scheduling.scoring import Host

SEEDS = range(200, 204)
MACHINES = {"lean": (8, 16, 0.33), "even": (8, 32, 0.4), "ample": (16, 128, 1.05)}


def burst(seed, flags="", replicas=20):
    """Eight services, created a second apart."""
    scenario, random = Scenario(flags), Random(seed)
    for name, figures in MACHINES.items():
        scenario.group(name, machine(*figures), maximum=900)
    for number in range(8):
        pod = shape(random.randint(2, 45) / 10, random.randint(1, 12), app=f"app-{number}")
        scenario.pending(replicas, pod, created_at=scenario.now - 20 + number)
    return scenario


def join(scenario, most=None):
    for name, group in scenario.groups.items():
        for number in range(group.size.delivered, group.size.target):
            if most is None or len(scenario.nodes) < most:
                scenario.node(f"{name}-{number}", name, age=0)


def schedule(scenario):
    def amounts(resources):
        return [resources.get(name, 1) for name in (CPU, MEMORY, PODS)]

    hosts = {name: Host(amounts(node.shape.allocatable)) for name, node in scenario.nodes.items()}
    for pod in sorted(scenario.pods.values(), key=lambda pod: (not pod.node_name, pod.created_at)):
        request = amounts(pod.shape.requests)
        home = pod.node_name or max(hosts, key=lambda name: hosts[name].score(request))
        if hosts[home].score(request) >= 0:
            hosts[home] = hosts[home].after(request)
            scenario.edit_pod(pod.name, node_name=home, scheduling="")


def settle(scenario):
    """The bill and the number of waves, once every pod has a node."""
    for waves in range(1, 10):
        assert grown(scenario.step(10))
        assert grown(scenario.step(10)) == {}
        join(scenario)
        schedule(scenario)
        if all(pod.node_name for pod in scenario.pods.values()):
            bill = sum(
                MACHINES[name][2] * each.size.target for name, each in scenario.groups.items()
            )
            return bill, waves
    raise AssertionError("pods still wait")


def left_by_joining_in_turn(scenario, seed):
    """Each node is filled from some point in the queue, as the real scheduler was seen to do."""
    random = Random(seed)
    join(scenario)
    queue = [pod.shape.requests for pod in scenario.pods.values()]
    for node in random.sample(list(scenario.nodes.values()), len(scenario.nodes)):
        free, start, passed = dict(node.shape.allocatable), random.randint(0, len(queue)), []
        for needs in queue[start:] + queue[:start]:
            if all(free[name] >= needs[name] for name in needs):
                free |= {name: free[name] - needs[name] for name in needs}
            else:
                passed.append(needs)
        queue = passed
    return len(queue)


def first_wave(flags=""):
    scenario = burst(SEEDS[0], flags)
    assert pod_codes(scenario.step()) == {"scale-up", "next-round"}
    return scenario


@pytest.mark.parametrize("seed", SEEDS)
def test_a_large_burst_costs_less_than_by_least_waste_and_takes_two_waves_at_most(seed):
    bill, waves = settle(burst(seed))
    assert bill < settle(burst(seed, "--expander=least-waste"))[0]
    assert waves <= 2


def test_nodes_that_turn_ready_one_by_one_leave_under_a_tenth_of_the_pods_on_average():
    shares = []
    for scenario in map(burst, SEEDS):
        scenario.step()
        shares += [
            left_by_joining_in_turn(scenario, draw) / len(scenario.pods) for draw in range(10)
        ]
    assert sum(shares) / len(shares) < 0.1


@pytest.mark.parametrize("expander", ["price", "least-waste"])
@pytest.mark.parametrize(("flag", "replicas"), [("", 4), ("--one-boot-round", 20)])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_small_burst_gets_one_wave_and_so_does_any_on_request(seed, flag, replicas, expander):
    assert settle(burst(seed, f"--expander={expander} {flag}", replicas))[1] == 1


def test_a_burst_too_large_to_search_whole_still_adds_a_node_for_its_one_odd_pod():
    scenario = burst(SEEDS[0], replicas=100)
    scenario.group("gpu", machine(4, 16, 3.0, extra={GPU: 1}))
    scenario.pending(1, shape(app="model", extra={GPU: 1}))
    assert grown(scenario.plan())["gpu"] == 1


def test_a_node_is_added_where_small_pods_may_take_the_capacity_of_a_large_one():
    scenario = Scenario()
    scenario.group()
    scenario.pending(4, shape(1), created_at=scenario.now - 9)
    scenario.pending(1, shape(4))
    assert grown(scenario.plan()) == {"main": 5}


def test_no_node_is_added_where_the_scheduler_packs():
    scenario = Scenario("--scheduler-scoring=MostAllocated")
    scenario.group()
    scenario.pending(4, shape(1), created_at=scenario.now - 9)
    scenario.pending(1, shape(4))
    assert grown(scenario.plan()) == {"main": 2}


def test_a_first_wave_is_not_topped_up_until_its_last_node_has_joined():
    scenario = first_wave()
    ordered = sum(group.size.target for group in scenario.groups.values())
    for joined in (1, ordered // 2, ordered - 1):
        assert grown(scenario.step(60)) == {}
        join(scenario, joined)
        schedule(scenario)
    assert grown(scenario.step(60)) == {}
    join(scenario)
    schedule(scenario)
    assert grown(scenario.step(10))


@pytest.mark.parametrize("age", [1, 13])
def test_pods_that_come_later_get_nodes_at_once(age):
    """Even those that were created in the burst's last second."""
    scenario = first_wave()
    scenario.pending(5, shape(15, app="late"), created_at=scenario.now - age)
    assert grown(scenario.step(10))
    assert grown(scenario.step(10)) == {}


def test_a_pod_that_fits_no_group_keeps_its_own_reason_while_the_nodes_boot():
    scenario = burst(SEEDS[0])
    scenario.pending(1, shape(99), created_at=scenario.now - 15)
    scenario.step()
    assert pod_codes(scenario.step(10)) == {"node-on-its-way", "next-round", "no-group-fits"}


def test_a_refused_order_ends_the_wait():
    scenario = burst(SEEDS[0])
    plan = scenario.step(cloud_obeys=False)
    refused, *taken = sorted(plan.actions, key=lambda action: -action.target)
    for action in taken:
        scenario.resize(action.group, target=action.target)
    scenario.state = refused_growth(scenario.state, refused, "no", scenario.settings, scenario.now)
    assert grown(scenario.step(10)).keys() - {refused.group}


def test_nodes_that_were_ordered_later_do_not_prolong_the_wait():
    scenario = first_wave()
    scenario.now += 60
    join(scenario)
    schedule(scenario)
    for name, group in scenario.groups.items():
        scenario.resize(name, target=group.size.target + 1)
    assert "next-round" not in pod_codes(scenario.step(10))


def test_a_node_that_never_joins_ends_the_wait_at_the_provision_time():
    scenario = first_wave("--max-node-provision-time=5m")
    join(scenario, sum(group.size.target for group in scenario.groups.values()) - 1)
    schedule(scenario)
    assert grown(scenario.run(290)) == {}
    assert "next-round" not in pod_codes(scenario.step(20))


@pytest.mark.parametrize("cores", range(330, 480, 30))
def test_the_search_keeps_within_the_limits(cores):
    scenario = burst(SEEDS[0], f"--cores-total=0:{cores} --one-boot-round")
    scenario.resize("lean", maximum=7)
    added = grown(scenario.plan())
    assert added.get("lean", 0) <= 7
    assert sum(MACHINES[name][0] * count for name, count in added.items()) <= cores


def test_the_search_keeps_to_the_groups_of_the_highest_priority():
    scenario = burst(SEEDS[0], "--expander=priority,price")
    scenario.world_fields["priorities"] = "20: [ample]\n10: ['.*']"
    assert grown(scenario.plan()).keys() == {"ample"}


def test_similar_groups_share_the_mix_and_zonal_pods_keep_their_nodes():
    scenario = burst(SEEDS[1], "--balance-similar-node-groups")
    for name, figures in MACHINES.items():
        scenario.group(f"{name}-b", machine(*figures), zones="b")
    scenario.group("far", machine(4, 16, 2.0), zones="c")
    scenario.pending(3, shape(3, app="wide", spread=spread("wide")))
    scenario.pending(2, shape(3, app="pinned", node_selector={keys.ZONE: "c"}))
    scenario.pending(10, shape(0.1, app="apart", anti_affinity=term("apart")))
    added = grown(scenario.step())
    assert added["far"] >= 2
    assert all(abs(added.get(each, 0) - added.get(f"{each}-b", 0)) <= 1 for each in MACHINES)
    assert grown(scenario.step(10)) == {}


@pytest.mark.parametrize("others", [1, 3])
def test_no_empty_node_is_added_to_draw_pods_away_from_a_full_group(others):
    scenario = Scenario()
    scenario.group("a", maximum=1)
    scenario.group("b", machine(price=0.9), zones="b")
    scenario.pending(others, shape(3), created_at=scenario.now - 6)
    scenario.pending(1, shape(3, app="zonal", node_selector={keys.ZONE: "a"}))

    assert grown(scenario.plan()) == {"a": 1, "b": others}


def test_pods_that_have_seen_a_node_join_get_at_most_half_more_than_a_plain_packing():
    def added(flags=""):
        scenario = Scenario(flags)
        scenario.group(maximum=500)
        scenario.group("other", machine(0.5, 1, 9.0))
        scenario.node("joined", "other", age=5)
        scenario.pending(40, shape(1), created_at=scenario.now - 60)
        scenario.pending(40, shape(4), created_at=scenario.now - 30)
        return grown(scenario.plan())["main"]

    assert 50 <= added() <= 75 < added("--one-boot-round")


def test_no_pod_with_required_anti_affinity_is_planned_for_a_second_wave():
    for seed in SEEDS[:3]:
        scenario = burst(seed)
        for name, pod in list(scenario.pods.items()):
            apart = term(pod.shape.labels["app"])
            scenario.edit_pod(name, shape=replace(pod.shape, anti_affinity=apart))
        assert pod_codes(scenario.plan()) == {"scale-up"}
