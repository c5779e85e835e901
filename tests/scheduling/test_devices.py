"""What the differential test cannot show of resource claims: moves, new nodes, counts, limits."""

import subprocess
import sys
from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

from nodetide.model.devices import Devices
from nodetide.scheduling.devices import cel
from nodetide.scheduling.simulation import NOWHERE
from tests.scheduling.clusters import Cluster, feasible_names
from tests.scheduling.device_objects import (
    GPU,
    NUMA,
    OWN,
    api_node,
    api_pod,
    asking,
    claim,
    claim_spec,
    device_class,
    gpu,
    in_zone,
    no_objects,
    on_node,
    resource_slice,
    template,
)
from tests.scheduling.device_scenarios import device_scenario

ONE = claim_spec(asking())


def cluster(spec=ONE, gpus=(2, 2), pending=1, **more):
    """Nodes n0, n1... with that many GPUs, and pending pods with the template `own`."""
    objects = no_objects() | {
        "deviceclasses": [device_class("gpu", f'device.driver == "{GPU}"')],
        "nodes": [api_node(f"n{i}", "ab"[i % 2]) for i in range(len(gpus))],
        "resourceslices": [
            resource_slice(f"n{i}", [gpu(n, uuid={"string": f"{i}-{n}"}) for n in range(count)])
            for i, count in enumerate(gpus)
        ],
        "resourceclaimtemplates": [template("own", spec)],
        "pods": [api_pod(f"pending-{n}", ["own"]) for n in range(pending)],
    }
    return Cluster({kind: [*objects[kind], *more.get(kind, ())] for kind in objects})


def on_first_gpu(*pods, name="held"):
    return claim(name, ONE, [(GPU, "n0", "gpu-0")], pods, on_node("n0"))


def why(found, index=0):
    (refusal,) = found.simulation().refusals(found.pending[0], index)
    return refusal.code, refusal.message


def moved(pod):
    return replace(pod, node_name=None)


def test_replicas_with_their_generated_claims_are_one_shape_and_one_batch():
    pods = [api_pod(f"p{n}", ["deleted"]) for n in range(5)]
    for n, pod in enumerate(pods):
        pod["status"] = {"resourceClaimStatuses": [{"name": "c0", "resourceClaimName": f"g{n}"}]}
    found = cluster(pending=0, pods=pods, resourceclaims=[claim(f"g{n}", ONE) for n in range(5)])
    simulation = found.simulation()

    (batch,) = simulation.batches(found.pending)

    assert len({pod.shape for pod in batch}) == 1
    assert simulation.pack(batch) == [0, 0, 1, 1, NOWHERE]
    (refusal,) = simulation.refusals(batch[-1], 0)
    assert refusal.message == "needs 1 device of class gpu, has 0 free of 2 that match"


def test_a_node_without_the_device_says_that_it_has_none():
    found = cluster(gpus=(2, 0))

    (refusal,) = found.simulation().refusals(found.pending[0], 1)

    assert refusal.message == "needs 1 device of class gpu, has none that match"


@pytest.mark.parametrize(
    ("expression", "distinct"),
    [
        (f'{OWN}.model == "a100"', 1),
        (f'cel.bind(g, {OWN}, "model" in g && g.?index.orValue(0) >= 0)', 8),
        (f'{OWN}["uuid"] != ""', 160),
        (f'{OWN}["uu" + "id"] != ""', 160),
        (f"cel.bind(g, {OWN}, g.all(name, g[name] != ''))", 160),
        (f'cel.bind(d, device, d.attributes["{GPU}"].uuid != "")', 160),
    ],
)
def test_devices_are_evaluated_once_unless_they_differ_in_what_is_read(
    expression, distinct, monkeypatch
):
    selector, evaluated = cel.compiled(expression), []
    monkeypatch.setattr(
        selector, "evaluate", lambda *a: evaluated.append(a) or cel.Selector.evaluate(selector, *a)
    )
    found = cluster(claim_spec(asking(1, expression)), gpus=[8] * 20, pending=200)

    assert found.simulation().spread_out(found.pending).count(NOWHERE) == 40
    assert len(evaluated) == distinct


def test_a_new_node_has_its_own_devices_less_those_of_its_daemons():
    found = cluster(gpus=[3], pending=8, resourceclaims=[on_first_gpu("elsewhere")])
    simulation = found.simulation()
    fork = simulation.fork()

    fork.add_nodes(["new-1", "new-2"], found.nodes[0].shape, [found.pending[0].shape])

    assert fork.free_devices(1) == {GPU: 2}
    assert fork.pack(found.pending) == [0, 0, 1, 1, 2, 2, NOWHERE, NOWHERE]
    assert simulation.free_slots(found.pending[0]).tolist() == [2]


def test_a_moved_pod_frees_its_device_and_is_allocated_anew():
    running = api_pod("running", ["own"], node="n0")
    found = cluster(gpus=(1, 1), pods=[running], resourceclaims=[on_first_gpu("running")])
    simulation, (pod,), (other,) = found.simulation(), found.bound[0], found.pending
    assert feasible_names(simulation, other) == {"n1"}

    simulation.unbind(pod, 0)
    simulation.bind(moved(pod), 1)

    assert feasible_names(simulation, other) == {"n0"}
    simulation.bind(pod, 0)
    assert feasible_names(simulation, other) == set()


def test_a_bound_pod_holds_a_device_before_its_allocation_is_seen():
    found = cluster(gpus=(1, 1), pods=[api_pod("running", ["own"], node="n0")])

    assert found.verdicts() == {"pending-0": {"n1"}}


def test_a_class_serves_its_implicit_resource_from_the_devices_that_claims_use():
    plain = [api_pod(f"p{n}", limits={"deviceclass.resource.kubernetes.io/gpu": 2}) for n in "abc"]
    found = cluster(gpus=(3, 2), pods=plain)
    simulation, (claiming, *plain) = found.simulation(), found.pending

    assert simulation.pack(plain) == [0, 1, NOWHERE]
    assert simulation.free_slots(claiming).tolist() == [1, 0]


def test_a_pod_whose_template_is_gone_fits_nowhere():
    running = api_pod("running", ["deleted"], node="n0")
    found = cluster(pods=[running], resourceclaims=[on_first_gpu("running")])

    (refusal,) = found.simulation().refusals(moved(found.bound[0][0]), 1)

    assert refusal.message == "ResourceClaimTemplate deleted does not exist"


@pytest.mark.parametrize(("consumers", "places"), [("ab", [1, 1]), ("abc", [NOWHERE] * 2)])
def test_a_shared_claim_moves_only_with_all_of_its_consumers(consumers, places):
    pods = [api_pod(name, claims=["held"], node="n0") for name in "ab"]
    found = cluster(gpus=(1, 1, 1), pods=pods, resourceclaims=[on_first_gpu(*consumers)])
    simulation, movers = found.simulation(), [moved(pod) for pod in found.bound[0]]
    assert feasible_names(simulation, movers[0]) == {"n0"}

    simulation.remove(0)

    assert simulation.spread_out(movers) == places


def test_a_claim_has_at_most_256_consumers():
    pods = [api_pod(f"p{n}", claims=["held"]) for n in range(10)]
    held = on_first_gpu(*(f"other-{n}" for n in range(250)))
    found = cluster(pending=0, pods=pods, resourceclaims=[held])

    assert found.simulation().pack(found.pending) == [0] * 6 + [NOWHERE] * 4


def test_a_device_that_several_nodes_reach_is_given_once_and_freed_with_its_pods_node():
    pool = resource_slice("rack", [gpu(0), gpu(1)], nodeSelector=in_zone("a"))
    found = cluster(gpus=(0, 0, 0), pending=3, resourceslices=[pool])
    simulation = found.simulation()

    assert simulation.pack(found.pending) == [0, 0, NOWHERE]
    simulation.remove(0)
    assert simulation.pack(found.pending) == [2, 2, NOWHERE]


@pytest.mark.parametrize(
    "second", [[], [resource_slice("n0", [gpu(0)], part=1, parts=2, generation=2)]]
)
def test_nothing_is_allocated_from_a_pool_that_lacks_a_slice_or_names_a_device_twice(second):
    first = resource_slice("n0", [gpu(0)], parts=2, generation=2)

    code, message = why(cluster(resourceslices=[first, *second]))

    assert code == "devices"
    assert message.endswith("a pool whose ResourceSlices are incomplete")


def _nested(template, depth, innermost):
    for level in reversed(range(depth)):
        innermost = template.format(new=f"v{level + 1}", old=f"v{level}", rest=innermost)
    return f'cel.bind(v0, "ab", {innermost})'


@pytest.mark.parametrize(
    ("spec", "device", "words"),
    [
        (ONE, {"taints": [{"key": "k", "effect": "NoSchedule"}]}, "device taints"),
        (ONE, {"consumesCounters": [{"counterSet": "s"}]}, "partitionable devices"),
        (ONE, {"allowMultipleAllocations": True}, "consumable capacity"),
        (ONE, {"novel": 1}, "the field novel"),
        (ONE, {"attributes": {"ids": {"ints": [1]}}}, "the type of attribute ids"),
        (claim_spec(asking(capacity={"requests": {"m": "1"}})), {}, "consumable capacity"),
        (claim_spec(asking(allocationMode="Some")), {}, "allocation mode Some"),
        (claim_spec(asking(), constraints=[{"distinctAttribute": NUMA}]), {}, "distinctAttribute"),
        *(
            (claim_spec(asking(1, expression)), {}, words)
            for expression, words in [
                ("[1].isSorted()", "isSorted"),
                ("true && " * 2000 + "true", "over 10,240 characters"),
                ("(" * 3000 + "true" + ")" * 3000, "cannot be compiled"),
                ('"a".matches("((a{1000}){1000})")', "regular expression"),
                ('"a".matches(device.driver)', "computes a regular expression"),
                (
                    _nested("cel.bind({new}, {old}+{old}+{old}+{old}, {rest})", 12, "v12!=''"),
                    "cost",
                ),
                (_nested("cel.bind({new}, [{old},{old},{old}], {rest})", 12, "v12==v12"), "cost"),
                (_nested("[1,2,3].all({new}, {rest})", 3, "v0.matches('.{500}')"), "cost"),
                ("[1]" + ".map(x, {x: x})" * 28 + " != []", "cost"),
                ('"a".matches($7) || "', "cannot be compiled"),
                ('"ab"' + '.replace("", "abcdefgh")' * 12 + '!= ""', "cost"),
            ]
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_simulated_is_named(spec, device, words):
    found = cluster(spec, resourceslices=[resource_slice("n0", [gpu(0) | device], generation=2)])

    code, message = why(found)

    assert code == "resource-claims"
    assert words in message


def test_nested_comprehensions_are_cut_short():
    endless = "[0,1,2,3,4,5,6,7,8,9].all(a," * 5 + "true" + ")" * 5

    code, message = why(cluster(claim_spec(asking(1, endless))))

    assert code == "resource-claims"
    assert "cost" in message


def test_a_search_among_like_devices_needs_no_backtracking_and_any_other_is_bounded():
    like = cluster(claim_spec(*[asking(8)] * 4), gpus=[31])
    assert why(like) == ("devices", "has no set of free devices that satisfies all its requests")

    unlike = [asking(2, f"{OWN}.index != {number}") for number in range(11)]
    code, message = why(cluster(claim_spec(*unlike), gpus=[21]))
    assert (code, message[-28:]) == ("resource-claims", "a search of over 5,000 steps")


def test_a_selector_that_fails_on_one_existing_node_keeps_the_pod_off_all():
    newer = resource_slice("n1", [gpu(0, ecc={"bool": True})], generation=2)
    found = cluster(claim_spec(asking(1, f"{OWN}.ecc")), resourceslices=[newer])

    code, message = why(found, 1)

    assert code == "device-selector"
    assert message.startswith("on node n0, a CEL selector of request r0 fails: ")
    assert "ecc" in message


def test_a_claim_that_is_missing_or_being_deleted_keeps_its_pod_pending():
    leaving = claim("held", ONE)
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    pods = [api_pod("p", claims=["held"])]

    assert why(cluster(pending=0, pods=pods))[1] == "ResourceClaim held does not exist"
    assert why(cluster(pending=0, pods=pods, resourceclaims=[leaving]))[1].endswith("being deleted")


def test_claims_that_could_not_be_read_say_why():
    found = cluster()
    found.devices = Devices(unread="the API is not served")

    assert why(found)[1] == "resource claims are not simulated: the API is not served"


def test_the_cel_library_is_not_loaded_without_a_selector():
    code = "import sys, nodetide.planning; sys.exit('cel_expr_python' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("seed", range(6))
def test_placing_by_count_equals_placing_one_pod_at_a_time_and_leaves_no_trace(seed):
    random, found = Random(seed), Cluster(device_scenario(seed, pending=40))
    fast, slow, placed = found.simulation(), found.simulation(), 0
    for pod in found.pending:
        batch = [replace(pod, uid=f"{pod.uid}-{n}") for n in range(random.choice((2, 3, 9)))]
        expected = []
        for each in batch:
            expected.append([*np.flatnonzero(slow.feasible(each)), NOWHERE][0])
            if expected[-1] != NOWHERE:
                slow.bind(each, expected[-1])
        assert fast.pack(batch) == expected
        for each, index in zip(batch, expected, strict=True):
            if index != NOWHERE:
                placed += 1
                fast.unbind(each, index)
                slow.unbind(each, index)
    assert placed
    assert {pod.name: feasible_names(fast, pod) for pod in found.pending} == found.verdicts()


def test_costly_selectors_share_one_bound_and_leave_ordinary_ones_alone(monkeypatch):
    evaluated = []
    monkeypatch.setattr(cel.Selector, "evaluate", lambda *_: evaluated.append(1) or True)
    slow = f"device.attributes['{GPU}'].uuid != ''" + " && quantity('1').sign() > 0" * 200
    spec = claim_spec(asking(1, *(f"{slow} && {n} >= 0" for n in range(32))))
    others = {
        "resourceclaimtemplates": [template("plain", claim_spec(asking(1, "1 < 2")))],
        "pods": [api_pod("within-reason", ["plain"])],
    }
    found = cluster(spec, gpus=[8] * 10, **others)
    simulation = found.simulation()

    costly, plain = (simulation.feasible(pod) for pod in found.pending)

    assert len(evaluated) < 700
    assert costly.any() and not costly.all() and plain.all()


def test_long_searches_share_one_bound():
    unlike = [asking(1, f"{OWN}.index != {number} && {OWN}.uuid != ''") for number in range(9)]
    found = cluster(claim_spec(*unlike), gpus=[8] * 50)

    assert why(found, 49)[1].endswith("long searches on this many nodes")


def test_costly_selectors_leave_budget_for_a_cheap_one_that_tells_devices_apart(monkeypatch):
    monkeypatch.setattr(cel.Selector, "evaluate", lambda *_: True)
    slow = f"{OWN}.uuid != ''" + " && quantity('1').sign() > 0" * 200
    spec = claim_spec(asking(1, *(f"{slow} && {n} >= 0" for n in range(32))))
    plain = template("plain", claim_spec(asking(1, f"{OWN}.uuid != 'GPU-broken'")))
    others = {"resourceclaimtemplates": [plain], "pods": [api_pod("within-reason", ["plain"])]}
    found = cluster(spec, gpus=[8] * 10, **others)
    simulation = found.simulation()

    costly, cheap = (simulation.feasible(pod) for pod in found.pending)

    assert not costly.all() and cheap.all()
