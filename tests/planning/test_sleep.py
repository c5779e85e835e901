import pytest
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.admission import Service, Webhook, WebhookRule
from nodetide.model.errors import BadInput
from nodetide.model.plan import Evict, Terminate
from nodetide.model.pods import Owner
from nodetide.model.requests import Condition, ProvisioningRequest
from nodetide.model.selectors import Requirement, Selector, Toleration
from nodetide.model.state import Backoff, Replacements, State
from nodetide.settings import parse_settings
from tests.planning.builders import (
    DAY,
    Scenario,
    budget,
    grown,
    machine,
    marked,
    node_codes,
    pod_codes,
    selector,
    shape,
    terminated,
)

DNS = shape(3, app="dns", namespace="kube-system")
DNS_BUDGET = budget(0, "dns", namespace="kube-system")
JOB = Owner("Job", "job", "owner")


class SleepScenario(Scenario):
    def __init__(self, flags=""):
        super().__init__(f"--sleep-after=5m --passive-namespace=tools {flags}")
        self.view_fields = {"namespaces": {"default": {}, "kube-system": {}}}
        self.group()

    def world(self):
        world = super().world()
        return replace(world, cluster=replace(world.cluster, **self.view_fields))


@pytest.fixture
def scenario():
    """A full node, which only sleep can take."""
    scenario = SleepScenario()
    scenario.node("n")
    scenario.running("n", DNS)
    scenario.budgets = [DNS_BUDGET]
    return scenario


def past_budget(plan):
    return [pod.past_budget for a in plan.actions if isinstance(a, Evict) for pod in a.pods]


def test_sleep_waits_its_time_then_goes_past_the_budget(scenario):
    plan = scenario.run(299)
    assert (node_codes(plan, "n"), plan.nodes[0].removal_at) == (
        ["in-use", "idle"],
        scenario.now + 1,
    )

    assert marked(scenario.step(1), "start-drain") == ["n"]
    assert past_budget(scenario.step(5)) == [True]
    scenario.pods.clear()
    assert terminated(scenario.step(25)) == ["n"]


@pytest.mark.parametrize(
    ("pod_shape", "fields", "wakes"),
    [
        (DNS, {}, False),
        (shape(namespace="tools"), {"owner": Owner("StatefulSet", "db")}, False),
        (shape(), {"annotations": {keys.PASSIVE: "true"}, "owner": None}, False),
        (shape(priority=-100), {}, False),
        (shape(), {"owner": Owner("DaemonSet", "agent")}, False),
        (shape(), {}, True),
        (shape(), {"annotations": {keys.PASSIVE: "yes"}}, True),
        (DNS, {"owner": JOB}, True),
        (DNS, {"owner": None}, True),
        (DNS, {"annotations": {keys.PASSIVE: "false"}}, True),
        (DNS, {"annotations": {keys.SAFE_TO_EVICT: "false"}}, True),
        (DNS, {"is_cluster_autoscaler": True, "annotations": {keys.PASSIVE: "true"}}, True),
    ],
)
def test_what_is_not_passive_wakes_the_cluster_with_capacity_for_what_is(pod_shape, fields, wakes):
    scenario = SleepScenario()
    scenario.pending(2, shape(4, app="metrics", namespace="kube-system"))
    scenario.pending(1, pod_shape, **fields)

    assert grown(scenario.step()) == ({"main": 3} if wakes else {})


def test_the_time_that_passive_pods_slept_through_is_no_wait():
    scenario = SleepScenario()
    scenario.pending(1, DNS, created_at=scenario.now - DAY)
    plan = scenario.step()
    assert (pod_codes(plan), plan.waits.pod, plan.state.idle) == ({"passive"}, 0, None)

    scenario.pending(1, created_at=scenario.now - 7)

    assert scenario.step().waits.pod == 7


def test_passive_pods_wait_for_a_young_pod_so_as_to_share_its_order():
    scenario = SleepScenario("--new-pod-scale-up-delay=30s")
    scenario.pending(1, DNS, created_at=scenario.now - DAY)
    scenario.pending(1, shape(3))

    assert grown(scenario.step()) == {}
    assert grown(scenario.step(30)) == {"main": 2}


def test_an_open_request_wakes_the_cluster_and_a_failed_one_does_not():
    scenario = SleepScenario("--enable-provisioning-requests")
    scenario.pending(1, DNS)
    request = ProvisioningRequest(
        "default", "r", "r", "check-capacity.autoscaling.x-k8s.io", (), scenario.now
    )
    failed = request.with_conditions((Condition("Failed", "True", "", "", scenario.now),))

    for each, growth in ((failed, {}), (request, {"main": 1})):
        scenario.view_fields["requests"] = [each]
        assert grown(scenario.step()) == growth


@pytest.mark.parametrize("cause", ["a gap", "lost state", "a Job between passes"])
def test_the_timer_starts_again_after(scenario, cause):
    scenario.run(240)
    if cause == "a gap":
        scenario.now += 301
    elif cause == "lost state":
        scenario.state = State()
    else:
        scenario.running("n", phase="Succeeded", owner=JOB, created_at=scenario.now)

    assert node_codes(scenario.run(240), "n") == ["in-use", "idle"]
    assert node_codes(scenario.run(60), "n") == ["draining"]


def test_a_drain_for_sleep_outlives_the_state_and_is_cancelled_by_work(scenario):
    scenario.run(300)
    scenario.state = State()
    assert past_budget(scenario.step(5)) == [True]

    scenario.pending(1)
    plan = scenario.step(1)

    assert (marked(plan, "cancel-drain"), grown(plan)) == (["n"], {})
    assert node_codes(scenario.step(1), "n") == ["in-use", "awake"]


def test_a_budget_stands_while_a_node_that_stays_can_meet_it(scenario):
    scenario.group("system", minimum=1)
    scenario.node("s", "system")

    assert node_codes(scenario.run(300), "n") == ["budget"]

    scenario.running("s", DNS)
    assert marked(scenario.step(1), "start-drain") == ["n"]
    assert past_budget(scenario.step(5)) == [True]


def test_a_budget_that_is_starved_of_capacity_does_not_hold_a_pod_that_has_some(scenario):
    scenario.group("system", minimum=1)
    scenario.node("s", "system")
    scenario.pending(1, shape(5, app="dns", namespace="kube-system"))

    assert marked(scenario.run(300), "start-drain") == ["n"]


def test_the_budget_of_an_expendable_pod_is_never_passed(scenario):
    scenario.running("n", shape(priority=-100))
    scenario.budgets.append(budget(0))

    assert node_codes(scenario.run(300), "n") == ["budget"]


@pytest.mark.parametrize(
    ("flag", "code"),
    [
        ("--scale-down-enabled=false", "scale-down-disabled"),
        ("--cores-total=4:100", "cluster-minimum"),
        ("--schedule=start=0_7_*_*_*,end=0_10_*_*_*,zone=UTC,min=main:1", "in-use"),
        ("--schedule=start=0_7_*_*_*,end=0_10_*_*_*,zone=UTC,scale-down=off", "calendar"),
    ],
)
def test_sleep_leaves_a_node_that_is_kept_by(flag, code):
    scenario = SleepScenario(flag)
    scenario.node("n")
    scenario.running("n", DNS)

    assert node_codes(scenario.run(300), "n") == [code]


def test_empty_nodes_are_removed_in_turns_and_then_the_occupied_ones_together():
    scenario = SleepScenario("--max-scale-down-parallelism=1")
    for name in "abc":
        scenario.node(name)
    for name in "ab":
        scenario.running(name, DNS)

    assert marked(scenario.run(300), "start-drain") == ["c"]
    assert terminated(scenario.step(30)) == ["c"]
    assert marked(scenario.step(5), "start-drain") == ["a", "b"]


def test_a_passive_pod_that_tolerates_every_taint_ends_with_its_node():
    scenario = SleepScenario()
    scenario.node("n")
    riders = scenario.running("n", replace(DNS, tolerations=(Toleration(operator="Exists"),)))
    scenario.run(300)

    (action,) = scenario.step(30).actions

    assert isinstance(action, Terminate)
    assert action.riders == tuple(riders)


@pytest.mark.parametrize(("namespace", "growth"), [("default", 1), ("tools", 0)])
def test_no_cheaper_node_is_added_for_passive_pods_alone(namespace, growth):
    scenario = SleepScenario("--replace-with-cheaper --sleep-after=1h")
    scenario.group("cheap", machine(price=0.1))
    scenario.node("n")
    scenario.running("n", shape(3, namespace=namespace))

    scenario.run(720)

    assert scenario.groups["cheap"].size.target == growth


def guard(scenario, operation="CREATE", group="", resource="pods", namespaces=()):
    rule = WebhookRule((operation,), (group,), (resource,))
    scenario.view_fields |= {
        "webhooks": [Webhook("guard.example.com", "tools/guard", (rule,), Selector(namespaces))],
        "services": {"tools/guard": Service("tools", selector("guard"))},
    }


@pytest.mark.parametrize(
    ("rule", "refused"),
    [
        ({}, "create pods"),
        ({"operation": "*", "group": "*", "resource": "*"}, "create pods"),
        ({"resource": "pods/*"}, "create pods"),
        ({"group": "batch", "resource": "jobs"}, "create jobs"),
        ({"operation": "UPDATE", "group": "apps", "resource": "*/scale"}, "update deployments/"),
        ({"operation": "UPDATE", "resource": "configmaps"}, "update configmaps"),
        ({"resource": "nodes", "namespaces": (Requirement("a", "Exists"),)}, "create nodes"),
        ({"namespaces": (Requirement("a", "Exists"),)}, None),
        ({"resource": "persistentvolumeclaims"}, "create persistentvolumeclaims"),
        ({"group": "apps", "resource": "controllerrevisions"}, "create controllerrevisions"),
        ({"group": "certificates.k8s.io", "resource": "*"}, "create certificatesigningrequests"),
        ({"operation": "DELETE"}, None),
        ({"group": "cert-manager.io", "resource": "*/*"}, None),
    ],
)
def test_it_declines_to_sleep_for_a_webhook_that_would_stop_it_waking(scenario, rule, refused):
    guard(scenario, **rule)

    plan = scenario.run(300)

    assert node_codes(plan, "n") == (["in-use", "awake"] if refused else ["draining"])
    assert [f"guard.example.com would refuse to {refused}" in w for w in plan.warnings] == (
        [True] if refused else []
    )


def test_a_webhook_wakes_the_cluster_unless_a_node_that_stays_serves_it():
    scenario = SleepScenario()
    guard(scenario)
    (server,) = scenario.pending(1, shape(app="guard", namespace="tools"))
    assert grown(scenario.plan()) == {"main": 1}

    scenario.node("fargate", group=None)
    scenario.edit_pod(server, node_name="fargate")
    scenario.pending(1, shape(4, namespace="tools"))
    assert grown(scenario.plan()) == {"main": 1}

    scenario.edit_pod(server, ready=True)
    plan = scenario.plan()
    assert (grown(plan), plan.warnings) == ({}, ())


def test_sleep_is_refused_where_nothing_could_end_it():
    with pytest.raises(BadInput, match="would never wake"):
        parse_settings("--sleep-after=1h --scale-up-from-zero=false")


@pytest.mark.parametrize(("minimum", "drained"), [(1, []), (0, ["a", "b", "spare"])])
def test_pods_that_cannot_be_evicted_keep_their_nodes_if_their_budget_can_be_met(minimum, drained):
    scenario = SleepScenario()
    scenario.group("other", minimum=minimum)
    scenario.node("spare", "other", age=0)
    scenario.budgets = [replace(DNS_BUDGET, disruptions_allowed=1, desired_healthy=1)]
    for name in "ab":
        scenario.node(name)
        scenario.running(name, replace(DNS, tolerations=(Toleration(operator="Exists"),)))

    plan = scenario.run(300)

    assert sorted(marked(plan, "start-drain")) == drained
    assert node_codes(plan, "a") == (["draining"] if drained else ["budget"])


def test_a_minimum_on_the_schedule_keeps_every_group_awake_and_adds_nodes_for_passive_pods():
    scenario = SleepScenario("--schedule=start=0_7_*_*_*,end=0_10_*_*_*,zone=UTC,min=web:1")
    scenario.group("web", machine(cpu=2))
    scenario.node("w", "web")
    scenario.node("n")
    scenario.running("n", DNS)
    assert node_codes(scenario.run(300), "n") == ["in-use", "awake"]

    scenario.pending(1, DNS)
    assert grown(scenario.plan()) == {"main": 1}


def test_an_idle_pass_keeps_the_back_offs_and_the_count_of_consolidated_pods():
    scenario = SleepScenario("--replace-with-cheaper")
    back_offs = {"main": Backoff(scenario.now, 1800, "no capacity")}
    replacements = Replacements(moved=((scenario.now, 3),), group_back_offs=back_offs)
    scenario.state = State(replacements=replacements)

    assert scenario.step().state.replacements == replacements


def test_passive_pods_take_the_schedules_nodes_before_any_is_added_for_them():
    scenario = SleepScenario("--schedule='start=0 0 * * *,end=59 23 * * *,zone=UTC,min=main:1'")
    scenario.group("cheap", machine(price=0.5))
    scenario.pending(1, DNS)
    assert [grown(scenario.step(10)) for _ in range(2)] == [{"main": 1}, {}]


def test_passive_pods_get_nodes_when_a_limit_rules_out_the_schedules_nodes():
    scenario = SleepScenario(
        "--cores-total=0:3 --schedule='start=0 0 * * *,end=59 23 * * *,zone=UTC,min=main:1'"
    )
    scenario.group("small", machine(2))
    scenario.pending(1, replace(DNS, requests={"cpu": 100}))
    assert grown(scenario.step()) == {"small": 1}
