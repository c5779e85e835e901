"""While a zonal shift lasts, no node is added or removed in its zone."""

from math import inf

import pytest

from nodetide.clouds.aws.api.clients import Clients
from nodetide.model import keys
from nodetide.model.errors import Unreachable
from nodetide.sandbox.aws.moto_account import AwsError
from tests.support.embedded import (
    BIG,
    QUICK,
    all_warnings,
    codes,
    is_untouched,
    launches,
    occupy,
    start_a_drain,
    tainted_nodes,
    terminated_ids,
    why_pending,
)

pytestmark = pytest.mark.parametrize("fresh", [False])

A, B = "us-east-1a", "us-east-1b"
DENIED = AwsError("AccessDeniedException", "no", 403)


@pytest.fixture(params=["cluster", "autoshift", "group"])
def shift(request, world):
    world.configure("--cluster-name=sandbox", *QUICK)
    world.aws.shifts.are_automatic = request.param == "autoshift"

    def shift(group, zone):
        if request.param == "group":
            world.aws.shift_group(group, zone)
        else:
            world.aws.shift_cluster(zone)

    return shift


def test_an_empty_node_is_kept_for_the_return_and_takes_no_drained_pod(world, shift):
    group = world.aws.add_group("a", (0, 1, 3))
    (other,) = world.aws.add_group("b", (0, 1, 3), zones="b").instances
    world.deploy("app", on=[other.node_name])
    shift(group, A)
    world.run(3, every=30)

    assert not tainted_nodes(world) and not terminated_ids(world)
    assert codes(world, group.instances[0].node_name) == ["zonal-shift"]
    assert f"is shifted away from {A}" in all_warnings(world)

    shift(group, None)
    world.run(5, every=30, until=lambda: terminated_ids(world))


def test_another_zones_group_is_scaled_up_and_a_pod_tied_to_the_zone_is_told_why(world, shift):
    cheap = world.aws.add_group("cheap", spot=True)
    world.aws.add_group("expensive", zones="b")
    shift(cheap, A)
    world.deploy("app", cpu=BIG)
    world.deploy("tied", nodeSelector={keys.ZONE: A})
    world.run(2, every=30)

    assert launches(world) == {"cheap": 0, "expensive": 1}
    assert f"a zonal shift has moved away from {A}" in why_pending(world)


def test_a_group_over_several_zones_is_planned_only_in_the_others(world, shift):
    group = world.aws.add_node_group("g", zones="ab")
    shift(group, A)
    world.deploy("tied", cpu=BIG, nodeSelector={keys.ZONE: A})
    world.invoke()
    assert world.sizes() == {"g": 0}

    world.deploy("app", 2, cpu=BIG)
    world.run(2, every=30)
    assert group.zone_counts() == {A: 0, B: 2}


def test_a_group_that_does_not_follow_the_clusters_shift_still_gets_its_pods_nodes(world):
    world.configure("--cluster-name=sandbox")
    group = world.aws.add_group("g", zones="ab")
    world.aws.shift_cluster(A)
    world.deploy("app", cpu=BIG, nodeSelector={keys.ZONE: B})
    world.run(8, every=30, until=lambda: world.running("app"))

    assert group.zone_counts() == {A: 1, B: 1}
    assert "zonal shift for the group too" in all_warnings(world)


def test_the_outage_of_a_shifted_zone_does_not_stop_the_others_from_growing(world):
    group = world.aws.add_node_group("g", (0, 8, 20), zones="ab")
    occupy(world, world.node_names())
    world.aws.shift_cluster(A)
    for instance in group.instances:
        instance.hung = instance.zone == A
    world.deploy("app", cpu=BIG)
    world.run(2, every=30, until=lambda: world.running("app"))
    world.kubelets.lost.clear()  # The outage had cut them off.

    assert not terminated_ids(world)


def test_a_drain_is_undone_and_a_failed_read_does_not_end_the_shift(world):
    spare = start_a_drain(world)
    world.aws.shift_group(world.aws.groups["g"], A)
    world.invoke()
    world.faults.before("GetManagedResource", DENIED, times=inf)
    world.run(4, every=30)

    assert is_untouched(world, spare.node_name)
    assert "allow arc-zonal-shift:GetManagedResource" in all_warnings(world)


def test_the_taint_of_a_shift_that_cannot_be_read_blocks_removal(world):
    world.configure(*QUICK)
    world.aws.add_group("g", (0, 1, 3))
    (name,) = world.node_names()
    taint = {"key": keys.ZONAL_SHIFT_TAINT, "effect": "NoSchedule"}
    world.api.patch("nodes", name, {"spec": {"taints": [taint], "unschedulable": True}})
    world.run(3, every=30)

    assert codes(world, name) == ["zonal-shift"]


@pytest.mark.parametrize(("has_answered", "tries"), [(False, 2), (True, 6)])
def test_a_service_without_a_route_is_not_waited_for_in_each_pass(
    world, monkeypatch, has_answered, tries
):
    def read_reply(clients, action, *words, **parameters):
        if action.startswith("arc-zonal-shift"):
            asked.append(action)
            raise Unreachable("no route")
        return real(clients, action, *words, **parameters)

    asked, real = [], Clients.read_reply
    world.configure("--cluster-name=sandbox")
    world.aws.shift_group(world.aws.add_group("g"), A)
    if has_answered:
        world.run(2, every=60)
    with monkeypatch.context() as patch:
        patch.setattr(Clients, "read_reply", read_reply)
        world.run(6, every=30)  # Twelve passes in six minutes.
    assert len(asked) == tries
    assert "no route" in all_warnings(world)

    world.run(5, every=60)
    world.deploy("app", cpu=BIG)
    world.invoke()
    assert "a zonal shift has moved away" in why_pending(world)
