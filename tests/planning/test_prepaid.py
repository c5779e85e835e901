"""Prepaid instances are in the bill whether they run or not, and so are used first."""

import pytest
from msgspec.structs import replace

from nodetide.cli.explain.nodes import explain_node
from nodetide.settings import parse_settings
from tests.cli.decisions import decision_of
from tests.planning.builders import grown, node_codes, shape, spread
from tests.planning.scenarios import CONSOLIDATE, fill, node_reasons, priced


def reserved(flags="", count=2, **groups):
    return priced(flags, {"costly": count}, costly=(4, 3.0), cheap=(8, 1.0), **groups)


@pytest.mark.parametrize("expander", ["price", "least-waste", "least-nodes", "priority,price"])
@pytest.mark.parametrize(("pods", "cheap"), [(8, {}), (24, {"cheap": 2})])
def test_they_are_added_first_and_no_further_whatever_the_expander(expander, pods, cheap):
    scenario = reserved(f"--expander={expander},price".replace("price,price", "price"))
    scenario.world_fields["priorities"] = "10: [cheap]"
    scenario.pending(pods)

    assert grown(scenario.step()) == {"costly": 2} | cheap
    assert grown(scenario.step(10)) == {}


def test_the_plan_says_what_they_save_and_bills_the_unused_ones_too():
    scenario = reserved(count=3)
    scenario.pending(8)

    plan = scenario.plan()

    assert plan.actions[0].reason.endswith("; 2 prepaid, which saves $6.000 an hour")
    cost = plan.cost
    assert (cost.before, cost.after, cost.prepaid_used, cost.prepaid_unused) == (9, 9, 6, 3)


def test_they_are_counted_over_all_groups_of_the_type_with_the_nodes_on_their_way():
    spot = (4, 2.0, {"capacity_type": "spot"})
    scenario = reserved(count=4, twin=(4, 3.0), spot=spot)
    for name in ("twin", "spot"):
        scenario.node(name, name, cordoned=True)
    scenario.resize("costly", target=1, maximum=2)
    scenario.pending(4 + 8 + 8)

    added = grown(scenario.plan())

    assert (added.get("costly", 0) + added["twin"], added["cheap"]) == (2, 1)


@pytest.mark.parametrize(
    "flags",
    ["", "--one-boot-round", "--balance-similar-node-groups", "--steer-placement --patch-pods"],
)
def test_the_search_for_a_cheaper_mix_keeps_them(flags):
    scenario = reserved(flags, count=3, large=(16, 1.9))
    for cpu in (0.5, 1.5, 3):
        scenario.pending(25, shape(cpu, app=f"app-{cpu}"))

    assert grown(scenario.plan())["costly"] == 3


def test_a_spread_gets_them_in_their_zone_and_other_nodes_elsewhere():
    scenario = priced("", {"costly": 3}, costly=(4, 3.0), a=(5, 1.0), b=(5, 1.0, {"zones": "b"}))
    for name in "ab":
        scenario.node(name, name)
        scenario.running(name, shape(5, app="other"))
    scenario.pending(8, shape(3, spread=spread()))

    assert grown(scenario.plan()) == {"costly": 3, "a": 1, "b": 4}


def test_a_group_that_may_launch_another_type_is_not_taken_for_prepaid():
    scenario = reserved()
    (own,) = scenario.groups["costly"].machines
    scenario.edit_group("costly", machines=(own, replace(own, instance_type="other")))
    scenario.pending(4)

    assert grown(scenario.plan()) == {"cheap": 1}


def test_a_prepaid_type_that_no_group_launches_is_billed_with_a_warning():
    scenario = reserved()
    del scenario.groups["costly"]

    plan = scenario.plan()

    assert plan.cost.before == 6
    assert "prepaid c4m16/on-demand, which is billed" in plan.warnings[0]


@pytest.mark.parametrize(("count", "goes"), [(1, "cheap"), (0, "costly")])
@pytest.mark.parametrize("on_costly", [0, 1])
def test_scale_down_takes_a_node_paid_by_the_hour_first(count, goes, on_costly):
    scenario = reserved(count=count)
    for name, pods in (("costly", on_costly), ("cheap", 1)):
        scenario.node(name, name)
        scenario.running(name, number=pods)

    plan = scenario.plan()

    assert [name for name in scenario.nodes if node_codes(plan, name) == ["unneeded"]] == [goes]


@pytest.mark.parametrize("count", [0, 1, 3, 4])
def test_only_the_surplus_of_their_type_is_replaced_for_price(count):
    scenario = fill(
        reserved(f"{CONSOLIDATE} --replace-max-disruption=100", count), "costly", nodes=4, pods=4
    )

    scenario.settle()

    assert scenario.sizes().get("costly", 0) == count
    assert all(
        "it is prepaid" in node_reasons(scenario.plan(), n) for n in scenario.nodes if "costly" in n
    )


@pytest.mark.parametrize(("count", "after"), [(1, {"cheap": 2}), (3, {"cheap": 1, "costly": 2})])
def test_unused_ones_replace_paid_nodes_for_free_and_no_others_do(count, after):
    scenario = fill(
        reserved(f"{CONSOLIDATE} --replace-max-disruption=100", count), "cheap", nodes=2, pods=7
    )

    scenario.settle()

    assert scenario.sizes() == after


def test_nothing_is_replaced_for_price_while_the_list_cannot_be_used():
    scenario = fill(reserved(), "costly")
    scenario.settings, scenario.world_fields = (
        parse_settings(f"{CONSOLIDATE} --prices=configmap:prices"),
        {},
    )

    assert "--prices cannot be used" in node_reasons(scenario.plan(), "costly0")


@pytest.mark.parametrize(("count", "prepaid"), [(1, False), (2, True)])
def test_explain_says_where_a_nodes_removal_would_save_nothing(count, prepaid):
    decision = decision_of(fill(reserved(count=count), "costly", nodes=2))

    assert explain_node(decision, decision.inventory.by_name["costly0"]).prepaid == prepaid
