import tracemalloc

import pytest
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.devices import PodClaim
from nodetide.model.groups import LaunchFailure
from nodetide.model.plan import DeleteRequest, Grow, UpdateRequest
from nodetide.model.requests import Condition
from nodetide.model.state import State
from nodetide.planning.decide import decide
from nodetide.planning.provisioning.sources.requests import classes
from nodetide.sandbox import manifests
from tests.cluster.objects import view
from tests.planning.builders import (
    DAY,
    GPU,
    Scenario,
    grown,
    machine,
    marked,
    node_codes,
    pod_codes,
    shape,
    spread,
    term,
    terminated,
)
from tests.planning.request_scenario import (
    FAILED,
    FOUND,
    NO_CAPACITY,
    PROVISIONED,
    STARTING,
    WHOLE,
    RequestScenario,
    why,
)
from tests.support.provisioning import ATOMIC, CHECK, CONSUMES, ENABLE


def writes(plan):
    return [a for a in plan.actions if isinstance(a, UpdateRequest | DeleteRequest)]


@pytest.mark.parametrize("class_name", [CHECK, ATOMIC])
def test_a_request_that_fits_is_provisioned_at_once(class_name):
    scenario = RequestScenario(nodes=2)
    scenario.ask("a", class_name, 2)

    assert grown(scenario.step()) == {}
    assert scenario.told("a") == FOUND
    assert scenario.requests["default/a"].true_condition("Accepted").reason == "Accepted"
    assert writes(scenario.step(10)) == []


def test_one_pass_answers_every_request_oldest_first_and_promises_nothing_twice():
    scenario = RequestScenario(nodes=30)
    for age in range(40):
        scenario.ask(f"r{age}", CHECK, 1, age=age)

    plan = scenario.step()

    assert [scenario.told(f"r{age}") for age in range(40)] == [NO_CAPACITY] * 10 + [FOUND] * 30
    assert (grown(plan), len(plan.requests)) == ({}, 40)
    scenario.step(61)
    assert scenario.told("r9") == NO_CAPACITY


def test_the_order_of_the_list_changes_nothing():
    scenario = RequestScenario(nodes=1)
    for name in "abc":
        scenario.ask(name, ATOMIC, 1)
    world = scenario.world()
    turned = replace(world, cluster=replace(world.cluster, requests=world.cluster.requests[::-1]))

    assert decide(turned, State(), scenario.settings, scenario.now) == scenario.plan()


@pytest.mark.parametrize(
    ("flags", "minutes"),
    [
        ("", [0, 1, 3, 7, 15, 25, 35]),
        (
            "--provisioning-request-initial-backoff-time=5m "
            "--provisioning-request-max-backoff-time=12m",
            [0, 5, 15, 27, 39],
        ),
    ],
)
def test_the_wait_between_tries_doubles_up_to_its_limit_without_any_state(flags, minutes):
    scenario = RequestScenario(flags)
    scenario.ask("a", CHECK, 1)
    tried = []
    for minute in range(40):
        scenario.state = State()
        tried += [minute] * len(writes(scenario.step(60 * bool(minute))))

    assert tried == minutes


def test_no_retry_makes_a_miss_final_only_for_a_check():
    scenario = RequestScenario(maximum=0)
    scenario.ask("check", CHECK, 1, no_retry=True)
    scenario.ask("atomic", ATOMIC, 1, no_retry=True)
    scenario.step()

    assert scenario.told("check") == {"Failed=True": "CapacityIsNotFound"}
    assert scenario.told("atomic") == NO_CAPACITY


@pytest.mark.parametrize(
    ("ours", "class_name", "addressee", "served"),
    [
        ("", CHECK, "other", False),
        ("", ATOMIC, "other", True),
        ("", "queued-provisioning.gke.io", "", False),
        ("one", CHECK, "one", True),
        ("one", CHECK, "", False),
        ("one", CHECK, "other", False),
        ("one", "one" + CHECK, "", True),
        ("one", "one" + CHECK, "one", False),
        ("one", ATOMIC, "one", False),
        ("one", "one" + ATOMIC, "", False),
    ],
)
def test_only_our_own_requests_are_answered(ours, class_name, addressee, served):
    scenario = RequestScenario(f"--check-capacity-processor-instance={ours}", nodes=1)
    scenario.ask("a", class_name, 1, processor_instance=addressee)

    (verdict,) = scenario.step().requests

    expected = ("provisioned", FOUND) if served else ("other-class", {})
    assert (verdict.reason.code, scenario.told("a")) == expected


def test_a_request_of_another_class_is_never_booked_expired_or_deleted():
    scenario = RequestScenario(nodes=1)
    for name, kind, age in (("new", "Provisioned", 0), ("old", "Failed", 30 * DAY)):
        told = {kind: Condition(kind, "True", "Done", "", scenario.now - age)}
        scenario.ask(name, "other.example.com", 1, age=age, conditions=told)
    scenario.ask("open", "other.example.com", 1, age=30 * DAY)

    plan = scenario.step()

    assert (writes(plan), grown(plan), node_codes(plan, "n0")) == ([], {}, ["unneeded"])


def test_a_new_class_is_one_entry(monkeypatch):
    brief = classes.RequestClass(adds_nodes=True, takes_parameters=False, booked_for=30)
    monkeypatch.setitem(classes.CLASSES, "brief.example.com", brief)
    scenario = RequestScenario()
    scenario.ask("a", "brief.example.com", 1)

    assert grown(scenario.step()) == {"main": 1}
    scenario.node("n0", age=0)
    assert node_codes(scenario.step(10), "n0") == ["booked"]
    scenario.step(30)
    assert "BookingExpired=True" in scenario.told("a")


def test_without_the_flag_requests_are_unknown_and_consumers_are_ordinary():
    scenario = RequestScenario(f"{ENABLE}=false")
    scenario.ask("a", ATOMIC, 5)
    scenario.pending(1, WHOLE, annotations={CONSUMES: "a"})

    plan = scenario.step()

    assert (grown(plan), plan.requests) == ({"main": 1}, ())


@pytest.mark.parametrize(
    "key", [CONSUMES, "cluster-autoscaler.kubernetes.io/consume-provisioning-request"]
)
def test_no_node_is_added_for_a_consumer_even_without_its_request(key):
    scenario = RequestScenario()
    scenario.pending(2, WHOLE, annotations={key: "absent"})

    plan = scenario.step(3600)

    assert (grown(plan), pod_codes(plan), plan.waits.pod) == ({}, {"consumes-request"}, 0)


def test_an_atomic_request_spans_groups_and_waits_for_its_last_node():
    scenario = RequestScenario(maximum=2)
    scenario.group("costly", machine(price=2))
    scenario.ask("a", ATOMIC, 3)

    assert grown(scenario.step()) == {"main": 2, "costly": 1}
    for name, group in (("n0", "main"), ("n1", "costly"), ("n2", "main")):
        plan = scenario.step(60)
        assert (grown(plan), writes(plan), scenario.told("a")) == ({}, [], STARTING)
        scenario.node(name, group, age=0)
    scenario.step(60)
    assert scenario.told("a") == PROVISIONED
    assert scenario.requests["default/a"].conditions["Provisioned"].at == scenario.now


@pytest.mark.parametrize(
    ("flags", "second", "cause"),
    [
        ("", 9, "at its maximum of 10"),
        ("--max-nodes-total=5", 4, "--max-nodes-total"),
        ("--max-nodes-per-scaleup=3", 2, "--max-nodes-per-scaleup"),
        ("", (1, shape(64)), "cpu"),
    ],
)
def test_no_node_is_added_unless_everything_fits(flags, second, cause):
    scenario = RequestScenario(flags, maximum=10)
    scenario.ask("large", ATOMIC, 2, second, age=1)
    scenario.ask("small", ATOMIC, 1)

    plan = scenario.step()

    assert grown(plan) == {"main": 1}
    assert (scenario.told("large"), scenario.told("small")) == (NO_CAPACITY, STARTING)
    assert cause in why(plan)


def test_ordinary_pods_come_first_and_their_nodes_are_not_promised():
    scenario = RequestScenario(maximum=3)
    scenario.pending(2, shape(3))
    scenario.ask("a", ATOMIC, 2, age=DAY)
    scenario.ask("b", CHECK, 1, age=DAY)

    assert grown(scenario.step()) == {"main": 2}
    scenario.step(61)
    assert (scenario.told("a"), scenario.told("b")) == (NO_CAPACITY, NO_CAPACITY)


def test_pods_and_requests_each_get_their_own_nodes_once():
    scenario = RequestScenario()
    scenario.pending(2, shape(3))
    scenario.ask("a", ATOMIC, 2)

    (growth,) = (action for action in scenario.step().actions if isinstance(action, Grow))
    assert growth.reason == "4 c4m16 nodes for 2 pending pods and for request default/a"
    assert grown(scenario.step(10)) == {}
    scenario.pending(1, shape(3))
    scenario.ask("b", ATOMIC, 1)
    assert grown(scenario.step(10)) == {"main": 2}
    assert grown(scenario.step(10)) == {}


@pytest.mark.parametrize("rule", [{"anti_affinity": term("job")}, {"spread": spread("job")}])
def test_a_requests_pods_keep_their_distance(rule):
    scenario = RequestScenario(zones="abc")
    scenario.ask("a", ATOMIC, (3, shape(0.1, app="job", **rule)))
    scenario.node("n0")
    for zone in "bc":
        scenario.node(f"full-{zone}", zone=zone)
        scenario.running(f"full-{zone}", shape(4))

    assert sum(grown(scenario.step()).values()) in (2, 3)
    assert grown(scenario.step(10)) == {}
    assert scenario.told("a") == STARTING


def test_a_check_counts_a_node_on_its_way_and_books_it():
    scenario = RequestScenario()
    scenario.resize("main", target=1)
    scenario.ask("a", CHECK, 1)
    scenario.step()
    scenario.ask("b", CHECK, 1)
    scenario.step(10)

    assert (scenario.told("a"), scenario.told("b")) == (FOUND, NO_CAPACITY)


def test_a_node_is_not_ready_for_a_request_until_it_has_its_gpus():
    scenario = RequestScenario()
    scenario.group("main", machine(extra={GPU: 8}))
    scenario.ask("a", ATOMIC, (8, shape(0.1, extra={GPU: 1})))
    scenario.step()
    scenario.node("n0", real=machine(), age=0)

    assert grown(scenario.step(300)) == {}
    assert scenario.told("a") == STARTING
    amounts = scenario.groups["main"].machines[0].estimate.allocatable
    scenario.edit_node("n0", shape=replace(scenario.nodes["n0"].shape, allocatable=amounts))
    scenario.step(10)
    assert scenario.told("a") == PROVISIONED


def test_nodes_that_have_arrived_wait_for_the_rest_and_are_let_go_if_it_fails():
    scenario = RequestScenario("--scale-down-delay-after-add=0s --scale-down-unneeded-time=0s")
    scenario.group("spare", machine(price=2))
    scenario.ask("a", ATOMIC, 2)
    scenario.step()
    scenario.node("n0", age=0)
    scenario.ask("b", CHECK, 1)

    assert node_codes(scenario.step(60), "n0") == ["booked"]
    assert scenario.told("b") == NO_CAPACITY
    scenario.edit_group("main", launch_failure=LaunchFailure(at=scenario.now, cause="no capacity"))
    lost = scenario.step(10, writes_arrive=False)
    plan = scenario.step(10)
    assert scenario.told("a") == FAILED
    assert "main: a launch failed: no capacity" in why(plan)
    assert (grown(lost), grown(plan), marked(plan, "start-drain")) == ({}, {}, ["n0"])
    assert scenario.step(10).state.requests == {}


def test_a_node_that_others_take_is_added_again_but_not_for_ever():
    scenario = RequestScenario()
    scenario.ask("a", ATOMIC, 1)
    for number in range(3):
        assert grown(scenario.step(10)) == {"main": 1}
        scenario.node(f"n{number}", age=0)
        scenario.running(f"n{number}", shape(3))

    assert grown(scenario.step(10)) == {}
    assert scenario.told("a") == FAILED


def test_lost_state_neither_scales_up_again_nor_forgets_the_deadline():
    scenario = RequestScenario()
    scenario.ask("a", ATOMIC, 2)
    scenario.step()
    for _ in range(29):
        scenario.state = State()
        assert grown(scenario.step(60)) == {}

    assert scenario.told("a") == STARTING
    scenario.step(60)
    assert scenario.told("a") == FAILED


def test_booked_capacity_stays_for_ten_minutes_and_takes_no_moved_pod():
    scenario = RequestScenario(nodes=2)
    scenario.running("n1", shape(1.5))
    scenario.ask("a", CHECK, 1)

    for plan in (scenario.step(), scenario.step(599)):
        assert (node_codes(plan, "n0"), node_codes(plan, "n1")) == (["booked"], ["no-place"])
    assert node_codes(scenario.step(1), "n0") == ["unneeded"]
    assert scenario.told("a") == FOUND | {"BookingExpired=True": "CapacityReservationTimeExpired"}


@pytest.mark.parametrize("sidecar", [0, 0.1])
def test_a_booking_covers_only_the_pods_that_have_no_node_yet(sidecar):
    scenario = RequestScenario()
    scenario.group("main", machine(8, extra={GPU: 4}))
    scenario.node("n0")
    worker = shape(1, extra={GPU: 1})
    scenario.ask("a", CHECK, (1, shape(1)), (3, worker))
    scenario.step()
    real = shape(1 + sidecar, extra={GPU: 1})
    scenario.running("n0", real, 2, annotations={CONSUMES: "a"})
    scenario.pending(1, real, annotations={CONSUMES: "a"})
    scenario.ask("b", CHECK, (1, worker), age=1)
    scenario.ask("c", CHECK, (1, worker))

    scenario.step(10)

    assert [scenario.told(name) for name in "abc"] == [FOUND, FOUND, NO_CAPACITY]


def test_a_booking_lasts_its_time_though_all_its_pods_are_scheduled_or_have_finished():
    scenario = RequestScenario(nodes=2)
    scenario.ask("a", CHECK, 2)
    scenario.running("n0", WHOLE, annotations={CONSUMES: "a"}, phase="Succeeded")  # From before it.
    scenario.step()
    scenario.running("n1", WHOLE, annotations={CONSUMES: "a"})
    assert node_codes(scenario.step(10), "n0") == ["booked"]

    scenario.running(
        "n0", WHOLE, annotations={CONSUMES: "a"}, phase="Succeeded", created_at=scenario.now
    )
    assert (node_codes(scenario.step(10), "n0"), scenario.told("a")) == (["unneeded"], FOUND)
    scenario.step(580)
    assert scenario.told("a") == FOUND | {"BookingExpired=True": "CapacityReservationTimeExpired"}


def test_a_preempted_job_yields_its_capacity_and_gets_nodes_only_when_it_is_back():
    scenario = RequestScenario(nodes=1)
    scenario.ask("a", ATOMIC, 1)
    scenario.step()
    scenario.running("n0", WHOLE, annotations={CONSUMES: "a"})
    scenario.step(10)

    scenario.pods.clear()
    scenario.ask("urgent", ATOMIC, 1)
    assert (grown(scenario.step(10)), scenario.told("urgent")) == ({}, FOUND)
    scenario.running("n0", WHOLE, annotations={CONSUMES: "urgent"})
    assert grown(scenario.step(10)) == {}

    scenario.pending(1, WHOLE, annotations={CONSUMES: "a"})
    assert (grown(scenario.step(10)), grown(scenario.step(10))) == ({"main": 1}, {})
    assert scenario.told("a") == FOUND


@pytest.mark.parametrize("class_name", [CHECK, ATOMIC])
def test_a_consumer_is_an_ordinary_pod_after_the_booking_however_long_its_job_runs(class_name):
    scenario = RequestScenario(nodes=1)
    scenario.ask("a", class_name, 1)
    scenario.step()
    scenario.running("n0", WHOLE, annotations={CONSUMES: "a"})
    scenario.step(600)
    scenario.step(8 * DAY)

    scenario.pending(1, WHOLE, annotations={CONSUMES: "a"})

    assert grown(scenario.step(10)) == {"main": 1}


@pytest.mark.parametrize("finished", [0, 3])
def test_real_consumers_get_nodes_and_not_their_template(finished):
    scenario = RequestScenario(nodes=1)
    scenario.ask("a", ATOMIC, (3, shape(1)))
    scenario.step()
    real, theirs = shape(1, app="job", anti_affinity=term("job")), {"annotations": {CONSUMES: "a"}}
    scenario.running("n0", real, finished, phase="Succeeded", created_at=scenario.now, **theirs)
    scenario.running("n0", real, **theirs)
    scenario.pending(2, real, **theirs)

    assert (grown(scenario.step(10)), grown(scenario.step(10))) == ({"main": 2}, {})


def test_a_template_that_stays_missing_fails_the_request():
    scenario = RequestScenario(nodes=1)
    scenario.ask("booked", CHECK, 1)
    scenario.step()
    scenario.ask("new", CHECK, 1)
    scenario.templates.clear()

    assert "there is no PodTemplate default/new0" in why(scenario.step(119))
    assert scenario.told("booked") == FOUND | {"Failed=True": "FailedToBookCapacity"}
    assert scenario.told("new") == {}
    scenario.step(1)
    assert scenario.told("new") == {"Failed=True": "FailedToCreatePods"}


def test_requests_expire_after_a_week_and_are_deleted_a_week_after_their_end():
    scenario = RequestScenario(nodes=1)
    scenario.ask("met", CHECK, 1)
    scenario.ask("unmet", CHECK, 2)
    scenario.step()
    scenario.step(7 * DAY)
    assert (len(scenario.requests), scenario.told("unmet")) == (2, NO_CAPACITY)

    scenario.step(1)
    assert list(scenario.requests) == ["default/unmet"]
    assert scenario.told("unmet")["Failed=True"] == "Expired"
    scenario.step(7 * DAY + 1)
    assert scenario.requests == {}


def test_a_failure_leaves_no_word_that_nodes_are_coming():
    scenario = RequestScenario()
    scenario.ask("a", ATOMIC, 1, age=600)
    scenario.step()
    scenario.templates.clear()

    scenario.step(10)

    assert scenario.told("a") == dict.fromkeys(FAILED, "FailedToCreatePods")


def test_pods_that_share_a_claim_get_nodes_where_its_volume_is():
    scenario = RequestScenario(zones="a")
    scenario.group("there", machine(price=2), zones="b")
    scenario.ask("a", ATOMIC, 3)
    scenario.templates["default/a0"] = replace(scenario.templates["default/a0"], claims=("data",))
    objects = manifests.bound_volume("data", "b")
    objects[0]["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] = [
        {"matchExpressions": [{"key": keys.ZONE, "operator": "In", "values": ["b"]}]}
    ]
    objects[0]["spec"].pop("csi")
    for each in objects:
        each["spec"]["accessModes"] = ["ReadWriteMany"]
    storage = view(persistentvolumes=objects[:1], persistentvolumeclaims=objects[1:]).storage
    world = scenario.world()
    world = replace(world, cluster=replace(world.cluster, storage=storage))

    assert grown(decide(world, State(), scenario.settings, scenario.now)) == {"there": 3}
    assert grown(scenario.plan()) == {}  # Without the claim.


def test_resource_claims_are_not_guessed_at():
    scenario = RequestScenario(nodes=1)
    scenario.ask("a", ATOMIC, (1, shape(resource_claims=(PodClaim("gpu", "gpu"),))))

    assert grown(scenario.step()) == {}
    assert scenario.told("a") == {"Provisioned=False": "FailedToCheckCapacity"}


def test_an_unhealthy_cluster_answers_no_request():
    scenario = RequestScenario("--scale-up-from-zero=false")
    scenario.ask("a", ATOMIC, 1)

    plan = scenario.step()

    assert (plan.actions, plan.requests[0].reason.code) == ((), "cluster-unhealthy")


@pytest.mark.parametrize("count", [150_000, 2**31 - 1])
def test_huge_counts_are_answered_in_little_memory(count):
    scenario = RequestScenario(nodes=2)
    scenario.ask("check", CHECK, count)
    scenario.ask("atomic", ATOMIC, count)
    told = {"Provisioned": Condition("Provisioned", "True", "Done", "", scenario.now)}
    scenario.ask("booked", CHECK, *[count] * 32, conditions=told)

    tracemalloc.start()
    plan = scenario.step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert (grown(plan), scenario.told("check"), scenario.told("atomic")) == (
        {},
        NO_CAPACITY,
        NO_CAPACITY,
    )
    assert peak < 20_000_000


def booked_scenario(class_name, **group):
    """Its one node is booked, and then taken by another pod."""
    scenario = RequestScenario(nodes=1, **group)
    scenario.ask("a", class_name, 1)
    scenario.step()
    scenario.running("n0", shape(3))
    return scenario


def test_lost_capacity_shows_and_is_made_up_at_once_without_prolonging_the_booking():
    scenario = booked_scenario(ATOMIC)
    promised = scenario.requests["default/a"].conditions["Provisioned"]

    assert grown(scenario.step(10)) == {"main": 1}
    told = scenario.requests["default/a"].conditions["Provisioned"]
    assert (told.status, told.at) == ("True", promised.at)
    assert told.message == "it has lost the capacity for 1 pod, and nodes are on their way"
    assert scenario.step(10).actions == ()

    scenario.node("n1", age=0)
    scenario.step(10)
    assert scenario.requests["default/a"].conditions["Provisioned"] == promised


def test_a_check_says_that_it_has_lost_its_capacity():
    scenario = booked_scenario(CHECK)

    assert grown(scenario.step(10)) == {}
    assert (
        "lost the capacity for 1 pod"
        in scenario.requests["default/a"].conditions["Provisioned"].message
    )


def test_lost_capacity_is_added_again_but_not_for_ever():
    scenario = booked_scenario(ATOMIC)
    scenario.pending(5, WHOLE, annotations={CONSUMES: "a"})

    for number in range(1, 4):
        assert (grown(scenario.step(10)), grown(scenario.step(10))) == ({"main": 1}, {})
        scenario.node(f"n{number}", age=0)
        scenario.running(f"n{number}", shape(3))

    plan = scenario.step(10)
    assert (grown(plan), scenario.told("a")) == ({}, FOUND)
    assert "no more nodes are added after 3 scale-ups" in plan.pods[0].reason.message


@pytest.mark.parametrize(("class_name", "maximum"), [(CHECK, 9), (ATOMIC, 1)])
def test_a_consumer_that_gets_no_node_counts_as_pending_and_is_told_why(class_name, maximum):
    scenario = booked_scenario(class_name, maximum=maximum)
    scenario.pending(1, WHOLE, annotations={CONSUMES: "a"}, created_at=scenario.now)

    during = scenario.step(60)

    assert (grown(during), during.waits.pod) == ({}, 60)
    assert "(provisioned: it has lost the capacity for 1 pod" in during.pods[0].reason.message


def test_a_consumer_of_an_open_request_is_not_overdue():
    scenario = RequestScenario()
    scenario.ask("a", ATOMIC, 1)
    scenario.pending(1, WHOLE, annotations={CONSUMES: "a"})

    assert scenario.step(60).waits.pod == 0


@pytest.mark.parametrize("class_name", [CHECK, ATOMIC])
def test_no_drain_starts_whose_pod_could_land_in_booked_capacity(class_name):
    scenario = RequestScenario("--scale-down-unneeded-time=0s", nodes=4)
    scenario.running("n0", shape(2.5))
    scenario.running("n1", shape(1.5))
    scenario.ask("a", class_name, 1)

    plan = scenario.step()

    assert (node_codes(plan, "n1"), node_codes(plan, "n2")) == (["unneeded", "booked"], ["booked"])
    assert marked(plan, "start-drain") == ["n3"]
    scenario.requests.clear()
    assert "n1" in marked(scenario.step(10), "start-drain")


@pytest.mark.parametrize(
    ("class_name", "pods", "maximum", "undone", "added"),
    [
        (ATOMIC, 2, 2, ["n0", "n1"], {}),
        (CHECK, 1, 2, ["n0"], {}),
        (ATOMIC, 3, 3, ["n0", "n1"], {"main": 1}),
        (ATOMIC, 3, 2, [], {}),
        (CHECK, 3, 3, [], {}),
    ],
)
def test_a_request_takes_back_the_draining_nodes_that_help_it(
    class_name, pods, maximum, undone, added
):
    scenario = RequestScenario("--scale-down-unneeded-time=0s", nodes=2, maximum=maximum)
    assert marked(Scenario.step(scenario), "start-drain") == ["n0", "n1"]
    scenario.ask("a", class_name, pods)
    scenario.now += 30

    plan = scenario.plan()

    assert (marked(plan, "cancel-drain"), grown(plan)) == (undone, added)
    assert sorted(terminated(plan)) == sorted({"n0", "n1"} - set(undone))
