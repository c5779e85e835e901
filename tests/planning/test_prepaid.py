"""Prepaid instances are in the bill whether they run or not, and so are used first."""

import pytest
from msgspec.structs import replace

from nodetide.cli.explain.nodes import explain_node
from nodetide.settings import parse_settings
from tests.cli.decisions import decision_of
from tests.planning.builders import grown, node_codes, shape, spread
from tests.planning.scenes import CONSOLIDATE, fill, node_reasons, priced


def reserved(flags="", count=2, **groups):
    return priced(flags, {"costly": count}, costly=(4, 3.0), cheap=(8, 1.0), **groups)


@pytest.mark.parametrize("expander", ["price", "least-waste", "least-nodes", "priority,price"])
@pytest.mark.parametrize(("pods", "cheap"), [(8, {}), (24, {"cheap": 2})])
def test_they_are_added_first_and_no_further_whatever_the_expander(expander, pods, cheap):
    scene = reserved(f"--expander={expander},price".replace("price,price", "price"))
    scene.world_fields["priorities"] = "10: [cheap]"
    scene.waiting(pods)

    assert grown(scene.step()) == {"costly": 2} | cheap
    assert grown(scene.step(10)) == {}


def test_the_plan_says_what_they_save_and_bills_the_unused_ones_too():
    scene = reserved(count=3)
    scene.waiting(8)

    plan = scene.plan()

    assert plan.actions[0].reason.endswith("; 2 prepaid, which saves $6.000 an hour")
    cost = plan.cost
    assert (cost.before, cost.after, cost.prepaid_used, cost.prepaid_unused) == (9, 9, 6, 3)


def test_they_are_counted_over_all_groups_of_the_type_with_the_nodes_on_their_way():
    spot = (4, 2.0, {"capacity_type": "spot"})
    scene = reserved(count=4, twin=(4, 3.0), spot=spot)
    for name in ("twin", "spot"):
        scene.node(name, name, cordoned=True)
    scene.resize("costly", target=1, maximum=2)
    scene.waiting(4 + 8 + 8)

    added = grown(scene.plan())

    assert (added.get("costly", 0) + added["twin"], added["cheap"]) == (2, 1)


@pytest.mark.parametrize(
    "flags",
    ["", "--one-boot-round", "--balance-similar-node-groups", "--steer-placement --patch-pods"],
)
def test_the_search_for_a_cheaper_mix_keeps_them(flags):
    scene = reserved(flags, count=3, large=(16, 1.9))
    for cpu in (0.5, 1.5, 3):
        scene.waiting(25, shape(cpu, app=f"app-{cpu}"))

    assert grown(scene.plan())["costly"] == 3


def test_a_spread_gets_them_in_their_zone_and_other_nodes_elsewhere():
    scene = priced("", {"costly": 3}, costly=(4, 3.0), a=(5, 1.0), b=(5, 1.0, {"zones": "b"}))
    for name in "ab":
        scene.node(name, name)
        scene.running(name, shape(5, app="other"))
    scene.waiting(8, shape(3, spread=spread()))

    assert grown(scene.plan()) == {"costly": 3, "a": 1, "b": 4}


def test_a_group_that_may_launch_another_type_is_not_taken_for_prepaid():
    scene = reserved()
    (own,) = scene.groups["costly"].machines
    scene.edit_group("costly", machines=(own, replace(own, instance_type="other")))
    scene.waiting(4)

    assert grown(scene.plan()) == {"cheap": 1}


def test_a_prepaid_type_that_no_group_launches_is_billed_with_a_warning():
    scene = reserved()
    del scene.groups["costly"]

    plan = scene.plan()

    assert plan.cost.before == 6
    assert "prepaid c4m16/on-demand, which is billed" in plan.warnings[0]


@pytest.mark.parametrize(("count", "goes"), [(1, "cheap"), (0, "costly")])
@pytest.mark.parametrize("on_costly", [0, 1])
def test_scale_down_takes_a_node_paid_by_the_hour_first(count, goes, on_costly):
    scene = reserved(count=count)
    for name, pods in (("costly", on_costly), ("cheap", 1)):
        scene.node(name, name)
        scene.running(name, number=pods)

    plan = scene.plan()

    assert [name for name in scene.nodes if node_codes(plan, name) == ["unneeded"]] == [goes]


@pytest.mark.parametrize("count", [0, 1, 3, 4])
def test_only_the_surplus_of_their_type_is_replaced_for_price(count):
    scene = fill(
        reserved(f"{CONSOLIDATE} --replace-max-disruption=100", count), "costly", nodes=4, pods=4
    )

    scene.settle()

    assert scene.sizes().get("costly", 0) == count
    assert all(
        "it is prepaid" in node_reasons(scene.plan(), n) for n in scene.nodes if "costly" in n
    )


@pytest.mark.parametrize(("count", "after"), [(1, {"cheap": 2}), (3, {"cheap": 1, "costly": 2})])
def test_unused_ones_replace_paid_nodes_for_free_and_no_others_do(count, after):
    scene = fill(
        reserved(f"{CONSOLIDATE} --replace-max-disruption=100", count), "cheap", nodes=2, pods=7
    )

    scene.settle()

    assert scene.sizes() == after


def test_nothing_is_replaced_for_price_while_the_list_cannot_be_used():
    scene = fill(reserved(), "costly")
    scene.settings, scene.world_fields = (
        parse_settings(f"{CONSOLIDATE} --prices=configmap:prices"),
        {},
    )

    assert "--prices cannot be used" in node_reasons(scene.plan(), "costly0")


@pytest.mark.parametrize(("count", "prepaid"), [(1, False), (2, True)])
def test_explain_says_where_a_nodes_removal_would_save_nothing(count, prepaid):
    decision = decision_of(fill(reserved(count=count), "costly", nodes=2))

    assert explain_node(decision, decision.inventory.by_name["costly0"]).prepaid == prepaid
