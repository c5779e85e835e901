import json

import pytest

from nodetide.model.errors import Conflict
from nodetide.model.state import GroupState, Order, State
from nodetide.runtime.state_store import decode_state, encode_state
from nodetide.sandbox.faults import Crash
from tests.runtime.records import FIXTURES, GROW, STATE, holds, invoke, set_config_map, state
from tests.support.embedded import BIG, resizes, tainted_nodes

CONFIG_MAP_LIMIT = 1024 * 1024
DAMAGED = {
    "empty": "",
    "cut short": '{"version": 1, "state": {"gro',
    "wrong type": '{"version": 1, "state": {"groups": []}}',
    "no version": "{}",
    "newer": '{"version": 2, "state": {}}',
    "bottomless": '{"x": ' + "[" * 100_000,
}


def test_a_quiet_cluster_causes_no_write_of_the_state(world):
    world.invoke()
    before = len(world.faults.written("write_config_map"))
    world.run(5, every=60)

    assert len(world.faults.written("write_config_map")) == before


def test_a_scale_up_is_stored_before_the_cloud_is_called(world):
    stored = []
    world.deploy("app", 2, cpu=BIG)
    world.faults.before(GROW, lambda _: stored.append(state(world).groups["g"].order.target))
    world.invoke()

    assert stored == [2]


def test_a_state_that_changed_since_it_was_read_is_not_overwritten(world):
    world.deploy("app", cpu=BIG)
    world.faults.before("write_config_map", lambda _: set_config_map(world, STATE, {"note": "hi"}))
    with pytest.raises(Conflict):
        world.invoke()
    assert resizes(world) == []

    world.invoke()
    assert resizes(world) == [("g", 1)]
    assert world.cluster.config_maps[STATE].data["note"] == "hi"


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("operation", ["write_lease", "write_config_map", GROW])
def test_a_kill_at_any_write_launches_exactly_what_is_needed(world, side, operation):
    world.deploy("app", 2, cpu=BIG)
    getattr(world.faults, side)(operation, Crash())
    world.run(5, every=30, until=lambda: len(world.running("app")) == 2)

    assert resizes(world) == [("g", 2)]


def test_state_lost_while_nodes_are_starting_launches_nothing_twice(world):
    world.deploy("app", 2, cpu=BIG)
    world.invoke()
    del world.cluster.config_maps[STATE]
    world.run(5, until=lambda: len(world.running("app")) == 2)

    assert resizes(world) == [("g", 2)]


def test_a_drain_outlives_the_state(world, spare):
    world.run(3, until=lambda: tainted_nodes(world))
    del world.cluster.config_maps[STATE]
    world.run(3, until=lambda: world.aws.terminations)

    assert len(world.running("light")) == 2


@pytest.mark.parametrize("damage", DAMAGED)
def test_unreadable_state_is_reported_once_and_costs_only_time(world, spare, damage):
    world.invoke()
    world.clock.sleep(61)
    set_config_map(world, STATE, {"state.json": DAMAGED[damage]})
    invoke(world)

    (warning,) = world.plan.warnings
    assert warning.startswith("the state in kube-system/nodetide-state is reset: ")
    assert tainted_nodes(world) == []
    invoke(world)
    assert world.plan.warnings == ()


def test_the_fields_of_a_later_release_are_passed_over():
    group = {"order": {"target": 3, "opened_at": 1, "placed_at": 2, "new": 0}, "new": []}
    text = json.dumps({"version": 1, "new": 1, "state": {"groups": {"g": group}, "new": {}}})

    assert decode_state(text) == State(groups={"g": GroupState(order=Order(3, 1, 2))})


def test_a_state_of_version_1_opens_whole():
    text = (FIXTURES / "state-v1.json").read_text()

    assert holds(json.loads(encode_state(decode_state(text))), json.loads(text))


def test_the_state_of_5000_nodes_in_200_groups_is_kept_whole():
    sample = decode_state((FIXTURES / "state-v1.json").read_text())
    names = [f"ip-10-100-{n // 250}-{n % 250}.ap-southeast-2.compute.internal" for n in range(5000)]
    large = State(
        groups={f"eks-workers-{n}": sample.groups["workers"] for n in range(200)},
        unneeded_since=dict.fromkeys(names, 1_767_261_600),
        drain_failed_at=dict.fromkeys(names[:1000], 1_767_261_600.123456),
    )
    text = encode_state(large)

    assert len(text.encode()) < CONFIG_MAP_LIMIT
    assert decode_state(text) == large


def test_an_oversized_state_keeps_its_scale_ups_and_its_oldest_timers(caplog):
    order = Order(7, 1, 2, bought_for={f"{n:016x}": 1 for n in range(200)})
    huge = State(
        groups={f"g{n}": GroupState(order=order) for n in range(500)},
        unneeded_since={f"{n:0253}": 5000 - n for n in range(5000)},
    )
    text = encode_state(huge)
    kept = decode_state(text)

    assert len(text.encode()) < CONFIG_MAP_LIMIT
    assert [group.order.target for group in kept.groups.values()] == [7] * 500
    assert sorted(kept.unneeded_since.values()) == list(range(1, 1001))
    assert caplog.text.count("too large") == 1
