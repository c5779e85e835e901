from collections import Counter
from random import Random

import msgspec
import pytest
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.pods import Owner
from nodetide.model.resources import CPU
from nodetide.planning.decide import decide
from tests.planning.builders import (
    Scenario,
    budget,
    daemon_set,
    grown,
    machine,
    shape,
    spread,
    term,
    terminated,
)

SEEDS = range(100, 160)
EXPANDERS = ["price", "price", "least-waste", "most-pods", "least-nodes", "random"]


def random_shape(random, app):
    rules = [
        {},
        {},
        {},
        {"anti_affinity": term(app)},
        {"spread": spread(app)},
        {"node_selector": {keys.ZONE: random.choice("abc")}},
    ]
    cpu, memory = random.choice([0.1, 0.5, 1, 1.5, 3, 6]), random.choice([0.5, 1, 4, 10])
    return shape(cpu, memory, app=app, priority=random.choice([0, 0, 5]), **random.choice(rules))


def random_scenario(seed):
    random = Random(seed)
    scenario = Scenario(
        f"--expander={random.choice(EXPANDERS)} --scale-down-unneeded-time=0s "
        f"--max-nodes-total={random.choice([0, 0, 15])} "
        f"--cores-total=0:{random.choice([100, 9000, 9000])} "
        f"--balance-similar-node-groups={random.choice(['true', 'false'])}"
    )
    for number in range(random.randint(1, 5)):
        cpu, group = random.choice([2, 4, 8, 16]), f"group-{number}"
        kind = machine(cpu, cpu * random.choice([2, 4]), cpu / 10, weight=random.choice([1, 1, 2]))
        zones, maximum = random.choice(["a", "b", "c", "abc"]), random.choice([6, 100])
        scenario.group(group, kind, zones=zones, minimum=random.choice([0, 1]), maximum=maximum)
        for each in range(random.randint(0, 3)):
            name = f"{group}-{each}"
            scenario.node(name, group, zone=random.choice(zones), ready=random.random() > 0.1)
            for _ in range(random.randint(0, 3)):
                app = random.choice(["web", "api"])
                safe = random.choice(["true", "true", "false", "on-completion", "on-completion"])
                scenario.running(name, shape(0.3, app=app), annotations={keys.SAFE_TO_EVICT: safe})
    for name in ("logs", "agent"):
        scenario.daemon_sets.append(daemon_set(shape(0.1, 0.1, app=name), name))
        for node in scenario.nodes:
            scenario.running(node, shape(0.2, 0.1, app=name), owner=Owner("DaemonSet", name, name))
    scenario.budgets = [budget(random.randint(0, 2), app, name=app) for app in ("web", "api")]
    for number in range(random.randint(0, 6)):
        scenario.pending(random.randint(1, 12), random_shape(random, f"app-{number}"))
    return scenario


def shuffled(world, random):
    def mix(values):
        return tuple(random.sample(list(values), len(values)))

    lists = ("nodes", "pods", "daemon_sets", "budgets")
    cluster = replace(world.cluster, **{name: mix(getattr(world.cluster, name)) for name in lists})
    groups = [
        replace(group, size=replace(group.size, instances=mix(group.size.instances)))
        for group in world.fleet.groups
    ]
    return replace(world, cluster=cluster, fleet=replace(world.fleet, groups=mix(groups)))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_order_of_the_input_never_changes_the_plan(seed):
    scenario = random_scenario(seed)
    for _ in range(2):
        other = decide(
            shuffled(scenario.world(), Random(seed)),
            scenario.state,
            scenario.settings,
            scenario.now,
        )
        assert msgspec.json.encode(other) == msgspec.json.encode(scenario.step())
        scenario.now += 10


@pytest.mark.parametrize("seed", SEEDS)
def test_limits_hold_everything_has_a_reason_and_no_node_is_added_twice(seed):
    scenario = random_scenario(seed)
    plan = scenario.step()
    waiting = sorted(pod.key for pod in scenario.pods.values() if pod.unschedulable)
    assert [each.pod for each in plan.pods if each.reason.message] == waiting
    assert [each.node for each in plan.nodes if each.reasons] == sorted(scenario.nodes)

    groups, settings = scenario.groups.values(), scenario.settings
    assert all(group.size.target <= group.size.maximum for group in groups)
    if grown(plan):
        counts = [(g.size.target // g.machines[0].weight, g.machines[0].estimate) for g in groups]
        assert sum(n for n, _ in counts) <= (settings.max_nodes_total or 1000)
        assert sum(n * each.capacity[CPU] for n, each in counts) <= settings.cores_total.maximum

    hosts = {pod.node_name for pod in scenario.pods.values() if not pod.is_daemon}
    again = scenario.step(10)
    assert grown(again) == {}
    assert hosts.isdisjoint(terminated(again))


@pytest.mark.parametrize("seed", SEEDS[:30])
def test_no_scale_up_takes_the_bill_above_its_limit(seed):
    scenario, random = random_scenario(seed), Random(-seed)
    kinds = {name: group.machines[0] for name, group in scenario.groups.items()}
    prices = {f"{e.instance_type}/on-demand": e.estimated_usd_per_hour for e in kinds.values()}
    prepaid = {key: random.choice([0, 0, 1, 4]) for key in prices}
    scenario.world_fields = {"price_list": prices, "prepaid": prepaid}

    def bill():
        nodes = Counter()
        for name, kind in kinds.items():
            nodes[f"{kind.instance_type}/on-demand"] += (
                scenario.groups[name].size.target / kind.weight
            )
        return sum(price * max(nodes[key], prepaid[key]) for key, price in prices.items())

    before = bill()
    limit = max(0.1, before + random.uniform(-0.5, 4))
    scenario.settings = replace(scenario.settings, max_usd_per_hour=limit)
    plan = scenario.step()

    assert (plan.cost.before, plan.cost.after) == pytest.approx((before, bill()))
    assert bill() <= max(limit, before) + 1e-9
    assert grown(scenario.step(10)) == {}
