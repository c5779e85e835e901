import math

import pytest

from nodetide.model.errors import BadInput, Refused, TryLater
from nodetide.model.groups import resolve_group
from nodetide.sandbox.oci.pools import OciError
from nodetide.sandbox.oci.replies import CLUSTER, COMPARTMENT
from nodetide.sandbox.oci.simulated import DISCOVERY_FLAGS

DENIED = OciError(404, "NotAuthorizedOrNotFound")


def rule(tags, bounds="min:1,max:7"):
    place = f"clusterId:{CLUSTER},compartmentId:{COMPARTMENT}"
    return f"--node-group-auto-discovery={place},nodepoolTags:{tags},{bounds}"


def names(fleet):
    return sorted(group.id.rpartition(".")[2] for group in fleet.groups)


def test_both_kinds_are_found_on_every_page_beside_a_named_pool(tenancy):
    tenancy.quirks.page_size = 2
    for number in range(5):
        tenancy.add_pool(f"n{number}")
        tenancy.add_pool(f"i{number}", (0, 5, 10), kind="instancepool")
    tenancy.add_pool("untagged", discoverable=False)
    named = tenancy.add_pool("x", discoverable=False)

    fleet = tenancy.cloud(*DISCOVERY_FLAGS, f"--nodes=0:3:{named.id}").read_fleet()

    assert names(fleet) == [f"{letter}{number}" for letter in "in" for number in range(5)] + ["x"]
    assert fleet.groups[0].size.delivered == 5
    assert fleet.warnings == ()


def test_every_tag_must_match_and_a_key_with_one_dot_is_a_defined_tag(tenancy):
    tenancy.add_pool("both", tags={"a": "1"}).defined_tags = {"ops": {"team": "web"}}
    tenancy.add_pool("freeform", tags={"a": "1", "ops.team": "web"})
    tenancy.add_pool("other", tags={"a": "2"}).defined_tags = {"ops": {"team": "web"}}

    assert names(tenancy.cloud(rule("a=1&ops.team=web")).read_fleet()) == ["both"]


def test_bounds_come_from_nodes_then_a_node_pools_tags_then_the_rule(tenancy):
    tags = {"a": "1", "maxSize": "20"}
    tenancy.add_pool("a", discoverable=False, tags={"a": "1"})
    tenancy.add_pool("b", discoverable=False, tags=tags)
    named = tenancy.add_pool("c", discoverable=False, tags=tags)
    tenancy.add_pool("d", (3, 3, 4), kind="instancepool")

    cloud = tenancy.cloud(rule("a=1"), f"--nodes=2:3:{named.id}", DISCOVERY_FLAGS[2])

    bounds = [(group.size.minimum, group.size.maximum) for group in cloud.read_fleet().groups]
    assert bounds == [(0, 10), (1, 7), (1, 20), (2, 3)]


@pytest.mark.parametrize(("text", "said"), [("two", "minSize=two"), ("11", "above the maximum")])
def test_a_pool_whose_bounds_make_no_sense_is_left_alone(tenancy, text, said):
    tenancy.add_pool("a", (0, 2, 10), tags={"minSize": text})

    (group,) = tenancy.cloud(*DISCOVERY_FLAGS).read_fleet().groups

    assert said in group.problem
    assert group.size.delivered == 2


def test_a_deleted_pool_is_not_managed_and_finding_none_is_reported(tenancy):
    pool = tenancy.add_pool("a")
    pool.extra = {"lifecycleState": "DELETED"}

    found, named = tenancy.cloud(rule("autoscaled=true")), tenancy.cloud()

    assert found.read_fleet().groups == named.read_fleet().groups == ()
    assert "is tagged autoscaled=true" in found.read_fleet().warnings[0]
    assert "has been deleted" in named.read_fleet().warnings[0]


def test_a_second_page_that_fails_stops_the_pass(tenancy):
    tenancy.quirks.page_size = 1
    tenancy.add_pool("a")
    tenancy.add_pool("b")
    throttled = OciError(429, "TooManyRequests")
    tenancy.faults.before("*", throttled, times=math.inf, when=lambda call: "page" in call.params)

    with pytest.raises(TryLater, match="TooManyRequests"):
        tenancy.cloud(*DISCOVERY_FLAGS).read_fleet()


def test_bad_missing_and_distant_pools_are_named_and_the_others_go_on(tenancy):
    good = tenancy.add_pool("good")
    missing, distant = "ocid1.nodepool.oc1.phx.missing", "ocid1.instancepool.oc1.iad.distant"
    ids = [good.id, missing, distant, "workers", "ocid1.virtualnodepool.oc1.phx.a", CLUSTER]

    fleet = tenancy.cloud(*(f"--nodes=0:3:{each}" for each in ids)).read_fleet()

    problems = {group.id: group.problem for group in fleet.groups}
    assert problems[good.id] is None
    assert missing in problems[missing]
    assert "Allow dynamic-group GROUP to manage cluster-node-pools in" in problems[missing]
    assert "it is in us-ashburn-1" in problems[distant]
    assert [warning.split()[2].rstrip(",") for warning in fleet.warnings] == ids[3:]


def test_a_refused_list_names_the_statement_with_its_compartment(tenancy):
    tenancy.faults.before("ListInstancePools", DENIED)

    with pytest.raises(Refused, match=f"manage instance-pools in compartment id {COMPARTMENT}"):
        tenancy.cloud(*DISCOVERY_FLAGS).read_fleet()


def test_a_node_pool_of_another_cluster_is_neither_listed_nor_changed(tenancy):
    pool = tenancy.add_pool("a")
    cloud = tenancy.cloud(*tenancy.flags, "--cluster-name=ocid1.cluster.oc1.phx.other")

    assert cloud.read_fleet().groups == ()
    with pytest.raises(Refused, match=f"belongs to cluster {CLUSTER}"):
        cloud.grow(pool.id, 1)


def test_a_refresh_interval_delays_new_pools_but_not_a_tags_removal(tenancy):
    first = tenancy.add_pool("a")
    cloud = tenancy.cloud(*DISCOVERY_FLAGS, refresh_seconds=60)
    cloud.read_fleet()
    tenancy.add_pool("b")
    first.tags.clear()

    assert names(cloud.read_fleet()) == []
    tenancy.clock.sleep(60)
    assert names(cloud.read_fleet()) == ["b"]


def test_a_warm_idle_pass_reads_only_the_pools(tenancy):
    tenancy.add_pool("a", (0, 1, 3))
    tenancy.add_pool("b", (0, 1, 3), kind="instancepool")
    cloud = tenancy.cloud()
    cloud.read_fleet()
    tenancy.faults.calls.clear()

    cloud.read_fleet()

    calls = sorted(operation for _, operation in tenancy.faults.calls.elements())
    assert calls == ["GetInstancePool", "GetNodePool", "ListInstancePoolInstances"]


@pytest.mark.parametrize("patch", [{"nodeShape": None}, {"nodes": "many"}, {"nodeShape": "VM.New"}])
def test_one_odd_reply_does_not_spoil_the_fleet(tenancy, patch):
    tenancy.add_pool("a").extra = patch
    tenancy.add_pool("b")

    odd, sound = tenancy.cloud().read_fleet().groups

    assert odd.problem
    assert sound.problem is None


@pytest.mark.parametrize(
    ("kind", "patch", "said"),
    [
        ("nodepool", {"lifecycleState": "DELETING"}, "DELETING"),
        ("nodepool", {"nodeConfigDetails": None}, "quantityPerSubnet"),
        ("instancepool", {"lifecycleState": "STOPPED"}, "STOPPED"),
    ],
)
def test_a_pool_that_cannot_be_resized_is_held(tenancy, kind, patch, said):
    pool = tenancy.add_pool("a", (0, 1, 3), kind=kind)
    pool.extra = patch

    group = tenancy.group()

    assert said in group.growth_hold and said in group.shrink_hold
    with pytest.raises(Refused, match=said):
        tenancy.cloud().grow(pool.id, 2)


def test_a_stopped_or_restarting_instance_keeps_its_place_and_is_no_failure(tenancy, kind):
    (instance,) = tenancy.add_pool("a", (0, 1, 3), kind=kind).instances
    stopped = []

    for change in (tenancy.stop, tenancy.start):
        change(instance)
        for _ in range(2):
            group = tenancy.group()
            (seen,) = group.size.instances
            assert group.keeps_stopped and seen.counts
            assert (seen.failure, group.launch_failure) == (None, None)
            stopped.append(seen.stopped)
            tenancy.clock.sleep(300)

    assert stopped == [True, True, False, False]


def test_an_unreadable_pool_still_keeps_stopped_instances(tenancy):
    (group,) = tenancy.cloud("--nodes=0:1:ocid1.nodepool.oc1.phx.missing").read_fleet().groups

    assert group.problem and group.keeps_stopped


def test_a_pool_tells_the_keys_of_its_freeform_and_defined_tags(tenancy, kind):
    pool = tenancy.add_pool("a", kind=kind, discoverable=False, tags={"team": "web"})
    pool.defined_tags = {"ops": {"tier": 1}}

    assert tenancy.group().tag_keys == ("ops.tier", "team")


@pytest.mark.parametrize(
    ("shape", "model"), [("VM.GPU.A10.2", "A10"), ("BM.GPU4.8", "A100"), ("VM.Standard2.4", "")]
)
def test_an_instance_type_names_its_gpu_model(tenancy, shape, model):
    tenancy.add_pool("a", shape=shape)

    assert [each.gpu_model for each in tenancy.group().machines] == [model]


@pytest.mark.parametrize(("value", "pauses"), [("yes", True), ("", True), ("False", False)])
def test_a_pause_counts_however_it_is_spelt(tenancy, value, pauses):
    pool = tenancy.add_pool("a", tags={"nodetide/paused": value})

    assert tenancy.cloud().read_fleet().paused == (pool.id if pauses else None)


def test_a_pool_goes_by_its_display_name_unless_another_has_it_too(tenancy):
    web, twin = tenancy.add_pool("web"), tenancy.add_pool("twin")
    other = tenancy.add_pool("other", kind="instancepool")
    other.name = "twin"

    known = tenancy.cloud(*DISCOVERY_FLAGS).read_fleet().display_names

    assert [resolve_group(name, known) for name in ("web", twin.id)] == [web.id, twin.id]
    with pytest.raises(BadInput, match=f"twin is the name of {other.id} and {twin.id}"):
        resolve_group("twin", known)
    with pytest.raises(BadInput, match="db is not a managed group"):
        resolve_group("db", known)


def test_nodes_takes_a_node_pools_name_and_leaves_alone_two_that_share_one(tenancy):
    web = tenancy.add_pool("web", discoverable=False)
    tenancy.add_pool("untagged", discoverable=False)
    for name in "ab":
        tenancy.add_pool(name, discoverable=False).name = "twin"
    flags = [f"--cluster-name={CLUSTER}", *(f"--nodes=0:7:{n}" for n in ("web", "twin", "gone"))]

    fleet = tenancy.cloud(*flags).read_fleet()

    *twins, named = fleet.groups
    assert (named.id, named.size.maximum, named.problem) == (web.id, 7, None)
    assert ["twin is the name of" in each.problem for each in twins] == [True, True]
    assert fleet.warnings == ("--nodes names gone, which is no node pool of the cluster",)
    assert tenancy.cloud(*flags).read_size(web.id).maximum == 7
    with pytest.raises(Refused, match="twin is the name of"):
        tenancy.cloud(*flags).grow(twins[0].id, 1)
