import base64
import hashlib

from msgspec.structs import replace

from nodetide.cli.common.blocker_costs import find_blocked
from nodetide.cli.plan.page import plan_page
from nodetide.model import keys
from nodetide.planning.inventory.drain_records import ForcedRecord
from tests.cli.decisions import PINNED, decision_of
from tests.cli.pages import MARKUP, Page
from tests.planning.builders import Scenario, budget, machine, shape
from tests.planning.request_scenario import RequestScenario
from tests.support.provisioning import CHECK


def blocked_scenario():
    scenario = Scenario()
    scenario.group("main", machine(price=0.5))
    for name in ("pinned", "both", "guarded", "busy", "idle"):
        scenario.node(name)
    scenario.node("spare", group=None)
    scenario.running("pinned", shape(0.5, app="job"), annotations=PINNED)
    scenario.running("both", shape(0.5, app="job"), annotations=PINNED)
    scenario.running("both", shape(0.5))
    scenario.running("guarded", shape(0.5))
    scenario.running("busy", shape(3, app="job"), annotations=PINNED)
    scenario.budgets = [budget(0)]
    return scenario


def test_a_blocker_costs_the_underused_nodes_that_it_blocks_and_a_shared_node_counts_once():
    blocked = find_blocked(decision_of(blocked_scenario()))

    assert {
        each.example.code: (sorted(each.nodes), each.usd_per_hour, each.usd_per_hour_alone)
        for each in blocked.blockers
    } == {
        "not-safe-to-evict": (["both", "pinned"], 1.0, 0.5),
        "budget": (["both", "guarded"], 1.0, 0.5),
    }
    assert blocked.usd_per_hour == 1.5


def test_a_blocker_costs_only_the_nodes_beyond_the_prepaid_ones():
    scenario = blocked_scenario()
    key = scenario.groups["main"].list_key(scenario.groups["main"].machines[0].instance_type)
    scenario.world_fields |= {"price_list": {key: 2.0}, "prepaid": {key: len(scenario.nodes)}}

    blocked = find_blocked(decision_of(scenario))

    assert (len(blocked.nodes), blocked.usd_per_hour) == (3, 0)


def test_a_node_that_would_have_to_take_the_others_pods_is_no_saving():
    scenario = Scenario()
    scenario.group()
    for name in "abc":
        scenario.node(name)
        scenario.running(name, shape(2), annotations=PINNED)

    assert len(find_blocked(decision_of(scenario)).nodes) == 1


def test_a_booked_node_is_no_saving_and_takes_no_blocked_pod():
    scenario = RequestScenario(nodes=2)
    scenario.edit_node("n0", annotations={keys.SCALE_DOWN_DISABLED: "true"})
    scenario.running("n1", shape(1.5), annotations=PINNED)
    assert list(find_blocked(decision_of(scenario)).nodes) != []

    scenario.ask("a", CHECK, 1)

    assert find_blocked(decision_of(scenario)).nodes == {}


def test_a_minimum_and_an_opt_out_cost_the_idle_nodes_that_they_block():
    scenario = Scenario()
    scenario.group("floored", minimum=2)
    scenario.group("other")
    for name in "abc":
        scenario.node(name, "floored")
    scenario.node("d", "other", annotations={keys.SCALE_DOWN_DISABLED: "true"})

    blockers = find_blocked(decision_of(scenario)).blockers

    assert [(each.example.code, each.subject, each.usd_per_hour) for each in blockers] == [
        ("group-minimum", "group floored", 2.0),
        ("scale-down-disabled", "group other", 1.0),
    ]


def test_the_page_has_the_bill_the_changes_and_a_gauge_that_leads_to_each_node():
    scenario = blocked_scenario()
    scenario.group("large", machine(16, 64, price=2))
    scenario.pending(1, shape(12, app="big"))

    page = Page(plan_page(decision_of(scenario)).decode())

    assert "Now $1,825 a month" in page.text
    assert "After this plan $3,285 a month $1,460 more" in page.text
    assert "Unneeded $365 a month 1 node" in page.text
    assert "Blocked from removal $1,095 a month 3 nodes" in page.text
    assert "scale up large from 0 to 1" in page.text
    assert [each["style"] for each in page.of_class("gauge needed")] == ["--full:75%"]
    links = {attrs["href"] for tag, attrs in page.elements if tag == "a"}
    assert links == {
        f"#{attrs['id']}" for tag, attrs in page.elements if "id" in attrs and tag == "tr"
    }
    assert len(links) == 6


def test_names_and_labels_stay_text():
    def page_with(text):
        scenario = Scenario()
        scenario.settings = replace(scenario.settings, cluster_name=text, warnings=(text,))
        scenario.group(text, machine(labels={text: text}), growth_hold=text)
        scenario.node("a", text)
        scenario.nodes["a"] = replace(scenario.nodes["a"], name=text)
        scenario.running(text, shape(namespace=text), annotations=PINNED)
        scenario.pending(1, shape(99, namespace=text))
        return Page(plan_page(decision_of(scenario)).decode())

    plain, marked = page_with("a-plain-name"), page_with(MARKUP)

    assert [(t, *a) for t, a in marked.elements] == [(t, *a) for t, a in plain.elements]
    assert marked.text == plain.text.replace("a-plain-name", MARKUP)


def test_the_command_prints_a_page_that_fetches_nothing_and_allows_its_own_script(nodetide, world):
    html = nodetide("plan", "-o", "html", "--dry-run").out
    page = Page(html)

    script = html.partition("<script>")[2].partition("</script>")[0]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    (policy,) = (attrs["content"] for _, attrs in page.elements if "http-equiv" in attrs)
    assert policy.startswith("default-src 'none'") and f"'sha256-{digest}'" in policy
    assert not [tag for tag, attrs in page.elements if "src" in attrs or tag == "link"]
    assert "a dry run" in page.text and "scale up workers from 0 to 3" in page.text
    assert world.faults.writes == []


def test_the_page_gives_each_request_its_reason():
    scenario = RequestScenario()
    scenario.ask("training", CHECK, 2)

    text = Page(plan_page(decision_of(scenario)).decode()).text

    assert "ProvisioningRequests (1)" in text
    assert "default/training no-capacity the cluster has no capacity for 2 of its 2 pods" in text


def test_a_tile_counts_the_nodes_that_are_draining_and_their_cost():
    scenario = Scenario()
    scenario.group("main", machine(price=0.5, labels={keys.INSTANCE_TYPE: "c4m16"}))
    for name in "abc":
        scenario.node(name)
        scenario.running(name, shape(3))
    for name in "ab":
        forced = ForcedRecord("interruption", scenario.now, "main", f"i-{name}", scenario.now + 120)
        scenario.edit_node(name, annotations=dict(forced.change().annotations))
    # A spot notice takes the instance out of its group.
    scenario.resize("main", instances=scenario.groups["main"].size.instances[1:])

    page = Page(plan_page(decision_of(scenario)).decode())

    assert "Being removed $730 a month 2 nodes" in page.text
