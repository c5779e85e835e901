"""Pods with resource claims, in the embedded world with its stand-in driver."""

import pytest
from msgspec.structs import replace

from nodetide.cli.common.whatif.groups import add_group
from nodetide.cli.doctor.devices import check_devices
from nodetide.cli.explain.nodes import explain_node
from nodetide.cli.savings.settling import settle
from nodetide.model.devices import PodClaim
from nodetide.model.pods import Pod, PodShape
from nodetide.model.requests import PodSet, ProvisioningRequest
from nodetide.planning import batch_of, decide, evaluate
from nodetide.runtime.state_store import encode_state
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from nodetide.sandbox.gpu_driver import (
    DRIVER,
    TAGS,
    GpuDriver,
    claim,
    claim_template,
    device_class,
    slice_name,
    using,
)
from nodetide.sandbox.instances import NodeProfile
from tests.planning.builders import grown, node_codes, pod_codes
from tests.support.provisioning import ATOMIC

DRA = NodeProfile(gpu_driver=GpuDriver(seconds=40))
SOON = ("--scale-down-unneeded-time=20s", "--scale-down-delay-after-add=0s")
ONE = using(template="one") | {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}
GPU = "nvidia.com/gpu"


def prepared(world, **class_spec):
    world.apply(device_class(**class_spec), claim_template("one"))
    return world


@pytest.fixture
def world():
    with EmbeddedWorld(*SOON) as world:
        yield prepared(world, extendedResourceName=GPU)


def add_gpus(world, name="gpus", nodes=0, instance_type="g5.12xlarge", **options):
    """By default, each node has four."""
    options = {"tags": TAGS, "node": DRA} | options
    return world.aws.add_group(name, (0, nodes, 10), instance_type=instance_type, **options)


def messages(world):
    reasons = [each.reason for each in world.plan.pods]
    return " ".join(
        r.message for r in [*reasons, *(r for n in world.plan.nodes for r in n.reasons)]
    )


@pytest.mark.parametrize("cloud", ["aws", "oci"])
def test_an_untagged_group_is_learned_from_a_node_and_remembered_at_zero(cloud):
    with prepared(
        (EmbeddedWorld if cloud == "aws" else EmbeddedOciWorld)(*SOON, fresh=True)
    ) as world:
        if cloud == "aws":
            group = add_gpus(world, nodes=1, instance_type="g5.xlarge", tags={})
        else:
            group = world.oci.add_pool("gpus", (0, 1, 10), shape="VM.GPU.A10.1", node=DRA)
        world.run(10, every=30, until=lambda: not world.nodes())
        before = len(group.launched)

        world.deploy("plain", limits={GPU: "1"}, tolerations=ONE["tolerations"])
        world.deploy("train", 2, **ONE)
        world.run(10, every=20, until=lambda: len(world.running("train")) == 2)
        world.invoke()

        assert len(group.launched) - before == 2
        assert pod_codes(world.plan) == {"no-group-fits"}  # No nvidia.com/gpu is promised.
        (state,) = world.plan.state.groups.values()
        assert state.backoff is None
        assert "GPU-" not in encode_state(world.plan.state)


def test_a_tag_declares_an_oci_pool_s_devices():
    with prepared(EmbeddedOciWorld()) as world:
        world.oci.add_pool("gpus", shape="VM.GPU.A10.2", node=DRA, tags=TAGS)
        world.oci.add_pool("bad", shape="VM.GPU.A10.2", tags={"nodetide/devices": "count=2"})
        world.deploy("train", 3, **ONE)
        world.invoke()

        assert world.sizes() == {"gpus": 2, "bad": 0}
        assert "tag nodetide/devices is skipped" in " ".join(world.plan.warnings)


def test_a_node_whose_slices_have_not_come_is_starting(world):
    group = add_gpus(world, node=NodeProfile(gpu_driver=GpuDriver(seconds=200)))
    world.deploy("train", 4, **ONE)
    world.run(3, every=30)

    assert node_codes(world.plan, world.node_names()[0]) == ["starting"]
    assert f"{DRIVER} has not published its ResourceSlices yet" in messages(world)
    world.run(5, every=30, until=lambda: len(world.running()) == 4)
    assert len(group.launched) == 1


@pytest.mark.parametrize("driver", [GpuDriver(seconds=1e9), GpuDriver(product="Tesla T4")])
def test_a_node_without_the_devices_that_it_was_added_for_is_not_added_again(world, driver):
    world.configure(*SOON, "--max-node-startup-time=2m")
    group = add_gpus(world, node=NodeProfile(gpu_driver=driver))
    world.apply(
        claim_template("a10", 1, f"device.attributes['{DRIVER}'].productName.contains('A10')")
    )
    world.deploy("train", **using(template="a10"))
    world.run(20, every=60)

    assert (len(group.launched), world.sizes()) == (1, {"gpus": 0})
    assert "a node added for a similar pod could not run it" in messages(world)
    warned = any("no complete pool" in text for o in world.results for text in o.plan.warnings)
    assert warned == (driver.seconds > 60)


def test_the_cheapest_mix_is_added_for_claims_and_extended_resources(world):
    add_gpus(world, "four")
    add_gpus(world, "one", instance_type="g5.xlarge")
    world.apply(claim_template("three", 3))
    world.deploy("large", **using(template="three"))
    world.deploy("small", **ONE)
    world.deploy("plain", limits={GPU: "1"})
    world.invoke()

    assert world.sizes() == {"four": 1, "one": 1}


def test_pods_that_share_a_claim_get_one_node_that_holds_them_all_and_keep_it(world):
    add_gpus(world, "large", instance_type="g5.4xlarge")
    add_gpus(world, "small", instance_type="g5.xlarge")
    world.apply(claim("shared"))
    world.deploy("serve", 3, cpu="3", **using(claim="shared"))
    world.run(5, every=30, until=lambda: len(world.running()) == 3)

    assert world.sizes() == {"large": 1, "small": 0}
    world.scale("serve", 9)
    world.invoke()
    assert world.sizes() == {"large": 1, "small": 0}


@pytest.mark.parametrize(
    ("pods", "uses", "left", "said"),
    [
        (1, ONE, 1, "75% of its pool of gpu.nvidia.com"),
        (1, {"limits": {GPU: "1"}}, 1, "75% of its pool"),
        (1, using(claim="named"), 1, "75% of its pool"),
        (2, using(claim="named"), 2, "ResourceClaim named would stay allocated"),
    ],
)
def test_a_pod_moves_unless_its_claim_would_stay(world, pods, uses, left, said):
    add_gpus(world, nodes=2)
    world.apply(claim("named"), claim_template("two", 2))
    first, second = world.node_names()
    world.deploy(
        "pinned",
        on=[first],
        annotations={"karpenter.sh/do-not-disrupt": "true"},
        **using(template="two"),
    )
    world.deploy("mover", pods, on=[second] * pods, **uses)
    world.run(4, every=20)

    assert (world.sizes(), len(world.running())) == ({"gpus": left}, pods + 1)
    assert said in messages(world)


def test_a_pod_whose_template_is_gone_is_not_moved_and_gets_no_node(world):
    add_gpus(world, nodes=2)
    world.deploy("train", 2, on=world.node_names(), **ONE)
    world.api.remove("resourceclaimtemplates", world.api.get("resourceclaimtemplates", "one"))
    world.scale("train", 9)
    world.run(2, every=30)

    assert world.sizes() == {"gpus": 2}
    assert pod_codes(world.plan) == {"resource-claims"}
    assert "cannot be moved: ResourceClaimTemplate one does not exist" in messages(world)


def test_unread_devices_stop_moves_and_scale_ups_and_nothing_is_forgotten(world):
    add_gpus(world, nodes=2, tags={})
    world.deploy("train", 2, on=world.node_names(), **ONE)
    world.invoke()
    known = world.plan.state.groups["gpus"].shapes
    world.api.store.set_devices_unread("an outage")
    world.scale("train", 20)
    world.run(2, every=30)

    assert world.sizes() == {"gpus": 2}
    assert "resource claims are not simulated: an outage" in messages(world)
    assert world.plan.state.groups["gpus"].shapes == known


def test_a_faulty_device_is_not_learned_for_the_group(world):
    add_gpus(world, nodes=1, tags={})
    world.invoke()
    (published,) = world.api.list("resourceslices")
    spec = published["spec"] | {"devices": published["spec"]["devices"][1:]}
    world.api.update("resourceslices", published | {"spec": spec})
    world.apply(claim_template("four", 4))
    world.deploy("train", **using(template="four"))
    world.invoke()

    assert world.sizes() == {"gpus": 2}


def test_gpu_total_counts_devices_before_and_after_they_are_published(world):
    world.configure(f"--gpu-total={GPU}:0:8")
    add_gpus(world, nodes=1, tags={})
    world.deploy("train", 20, **ONE)
    world.run(3, every=20)

    assert (world.sizes(), len(world.running())) == ({"gpus": 2}, 8)
    assert "--gpu-total" in messages(world)


@pytest.mark.parametrize("uses", [ONE, using(claim="named")])
def test_an_interrupted_node_is_replaced_for_its_claims(world, uses):
    group = add_gpus(world, nodes=1, spot=True, tags={})
    world.apply(claim("named"))
    world.deploy("train", **uses)
    (old,) = world.node_names()
    world.invoke()
    world.aws.ec2.interrupt(group.instances[0])
    world.deliver()
    world.invoke()
    assert pod_codes(world.plan) == {"node-on-its-way"}
    world.run(6, every=20, until=lambda: [p for p in world.running() if p.node_name != old])

    assert world.kubelets.lost == []
    assert world.sizes() == {"gpus": 1}


def test_a_node_is_replaced_by_a_cheaper_one_with_enough_devices(world):
    world.configure("--replace-with-cheaper", "--replace-min-node-age=0s", *SOON)
    add_gpus(world, "eight", nodes=1, instance_type="g5.48xlarge")
    add_gpus(world, "four")
    add_gpus(world, "one", instance_type="g5.xlarge")
    world.apply(claim_template("four", 4))
    world.deploy("train", **using(template="four"))
    world.run(20, every=30, until=lambda: not world.sizes()["eight"] and world.running())

    assert world.sizes() == {"eight": 0, "four": 1, "one": 0}


def test_doctor_names_what_is_not_simulated_and_the_groups_without_known_devices(world):
    add_gpus(world, "declared")
    add_gpus(world, "unknown", tags={})
    world.apply(claim_template("odd", 1, "device.nonsense("))
    world.deploy("train", **ONE)

    def findings():
        reading = world.new_autoscaler(world.settings).read()
        found = check_devices(reading.world, reading.state, reading.settings, reading.at)
        return [each.message for each in found if each.status == "warning"]

    odd, unknown = findings()
    assert odd.startswith("ResourceClaimTemplate default/odd: resource claims are not simulated")
    assert "GPU groups unknown," in unknown
    world.api.store.set_devices_unread("an outage")
    assert findings() == ["pods have resource claims, which are not simulated: an outage"]


def test_savings_moves_claims_as_passes_would_and_explain_shows_the_devices(world):
    add_gpus(world, nodes=4)
    world.deploy("train", 5, on=[*world.node_names(), world.node_names()[0]], **ONE)

    settled = settle(world.new_autoscaler(world.settings).read())

    nodes = [explain_node(settled.decision, node) for node in settled.decision.inventory.nodes]
    assert [each.allocatable[DRIVER] for each in nodes] == [4, 4]
    assert sum(each.requested[DRIVER] for each in nodes) == 5
    assert not settled.pending


def test_a_group_that_is_only_imagined_has_the_driver_of_its_model(world):
    add_gpus(world, nodes=1, tags={})
    world.deploy("train", 5, **ONE)

    reading = world.new_autoscaler(world.settings).read()
    reading = add_group(reading, "small", "g5.xlarge", "gpus", from_zero=True)

    assert grown(decide(reading.world, reading.state, reading.settings, reading.at)) == {"small": 1}


@pytest.mark.parametrize("flag", ["--max-node-age=1h", "--replace-drifted"])
def test_an_outdated_node_is_replaced_before_its_claims_are_moved(world, flag):
    world.configure(flag, *SOON)
    group = add_gpus(world, nodes=1, tags={})
    world.deploy("train", 3, **ONE)
    (old,) = world.node_names()
    if flag == "--replace-drifted":
        world.invoke()
        world.account.new_image(group)

    def is_replaced():
        assert not world.pending()
        return old not in world.node_names()

    world.run(30, every=30, until=is_replaced)
    assert (world.sizes(), len(world.running())) == ({"gpus": 1}, 3)


def test_a_steered_burst_of_claims_fills_its_nodes(world):
    world.configure("--steer-placement", "--patch-pods", "--watch-seconds=55")
    group = add_gpus(world, node=NodeProfile(gpu_driver=GpuDriver()))
    world.apply(claim_template("three", 3))
    world.deploy("small", 3, **ONE)
    world.deploy("large", 3, **using(template="three"))
    world.run(5, every=60, until=lambda: len(world.running()) == 6)

    assert len(group.launched) == 3
    assert all(pod.steered_to for pod in world.running())


def test_a_group_of_several_types_is_scaled_up_once_one_has_shown_its_devices(world):
    types = {"g5.xlarge": None, "g5.2xlarge": None}
    add_gpus(world, nodes=1, instance_type="g5.xlarge", mixed=types, tags={})
    world.deploy("train", 3, **ONE)
    world.invoke()

    assert world.sizes() == {"gpus": 3}


@pytest.mark.parametrize("uses", [ONE, {"limits": {GPU: "1"}}])
@pytest.mark.parametrize("slices", ["gone", "incomplete"])
def test_pods_stay_on_their_devices_while_the_driver_restarts(world, uses, slices):
    add_gpus(world, nodes=2)
    first, second = world.node_names()
    world.clock.sleep(1000)
    world.deploy("train", 4, on=[first] * 4, **uses)
    world.invoke()
    published = world.api.get("resourceslices", slice_name(first))
    if slices == "gone":
        world.api.remove("resourceslices", published)
    else:
        spec = published["spec"] | {"pool": {"name": first, "resourceSliceCount": 2}, "devices": []}
        world.api.update("resourceslices", published | {"spec": spec})
    world.deploy("pinned", on=[second], annotations={"karpenter.sh/do-not-disrupt": "true"})
    world.run(2, every=20)

    assert {pod.node_name for pod in world.running("train")} == {first}
    assert f"100% of its pool of {DRIVER}" in messages(world)


def test_a_node_stays_while_its_device_is_reserved_for_something_that_is_not_its_pod(world):
    add_gpus(world, nodes=1)
    (name,) = world.node_names()
    status = {
        "allocation": {
            "devices": {"results": [{"driver": DRIVER, "pool": name, "device": "gpu-0"}]}
        },
        "reservedFor": [{"resource": "podgroups", "name": "job", "uid": "job"}],
    }
    world.apply(claim("held") | {"status": status})
    world.run(2, every=20)

    assert world.node_names() == [name]
    assert "ResourceClaim default/held has its devices" in messages(world)
    world.api.remove("resourceclaims", world.api.get("resourceclaims", "held"))
    world.run(4, every=20, until=lambda: not world.nodes())


def test_a_template_that_is_made_anew_is_not_held_to_the_old_one_s_miss(world):
    group = add_gpus(world, node=NodeProfile(gpu_driver=GpuDriver(product="Tesla T4")))
    world.apply(claim_template("mine", 1, f"device.attributes['{DRIVER}'].productName < 'T'"))
    world.deploy("train", **using(template="mine"))
    world.run(10, every=30, until=lambda: group.launched and not world.nodes())

    world.api.remove("resourceclaimtemplates", world.api.get("resourceclaimtemplates", "mine"))
    world.apply(claim_template("mine"))
    world.run(3, every=30, until=world.running)


def test_jobs_with_claims_of_their_own_add_no_more_nodes_without_a_driver(world):
    world.configure(*SOON, "--max-node-startup-time=1m")
    group = add_gpus(world, node=NodeProfile(gpu_driver=GpuDriver(seconds=1e9)))
    for name in ("first", "second"):
        world.apply(claim(name))
        world.deploy(name, **using(claim=name))
        world.run(6, every=60)

    assert len(group.launched) == 1


def test_a_few_pods_that_take_many_gpu_nodes_get_the_lowest_bill(world):
    world.aws.add_group("gpus", (0, 0, 99), instance_type="g5.12xlarge", tags=TAGS)
    for count in (1, 2, 3, 4):
        world.apply(claim_template(f"of-{count}", count))
        world.deploy(f"train-{count}", 10, **using(template=f"of-{count}"))
    reading = world.new_autoscaler(world.settings).read()

    def added(**changes):
        settings = replace(reading.settings, **changes)
        return grown(decide(reading.world, reading.state, settings, reading.at))["gpus"]

    assert added() < added(one_boot_round=True)


def test_a_managed_node_group_s_own_tag_declares_its_devices(world):
    world.aws.add_node_group("gpus", instance_type="g5.12xlarge", tags=TAGS, node=DRA)
    world.deploy("train", 5, **ONE)
    world.invoke()

    assert list(world.sizes().values()) == [2]


@pytest.mark.parametrize(("template", "nodes"), [("one", 3), ("missing", 0)])
def test_a_provisioning_request_gets_nodes_by_its_claims(world, template, nodes):
    add_gpus(world)
    reading = world.new_autoscaler(world.settings).read()
    pod = Pod("", "worker", PodShape("default", resource_claims=(PodClaim("gpu", "", template),)))
    request = ProvisioningRequest(
        "default", "job", "job", ATOMIC, (PodSet("worker", 9),), reading.at
    )
    cluster = replace(reading.world.cluster, requests=[request], pod_templates={pod.key: pod})
    settings = replace(reading.settings, enable_provisioning_requests=True)

    plan = decide(replace(reading.world, cluster=cluster), reading.state, settings, reading.at)

    assert grown(plan).get("gpus", 0) == nodes
    assert nodes or "ResourceClaimTemplate missing does not exist" in str(plan.actions)


def test_nvidia_s_compute_domain_channel_is_declared_and_gives_each_pod_a_node(world):
    domains = "compute-domain.nvidia.com"
    add_gpus(world, tags=TAGS | {"nodetide/devices-imex": f"{domains} type=channel id=0"})
    own = f"device.attributes['{domains}']"
    selector = f"device.driver == '{domains}' && {own}.type == 'channel' && {own}.id == 0"
    channels = device_class(selectors=[{"cel": {"expression": selector}}])
    template = claim_template("imex")
    template["spec"]["spec"]["devices"]["requests"][0]["exactly"]["deviceClassName"] = "channel"
    world.apply(channels | {"metadata": {"name": "channel"}}, template)
    both = [*ONE["resourceClaims"], {"name": "imex", "resourceClaimTemplateName": "imex"}]
    world.deploy("train", 3, resourceClaims=both)
    world.invoke()

    assert world.sizes() == {"gpus": 3}


def test_a_device_plugin_that_never_comes_fails_the_order_beside_another_driver(world):
    world.configure("--max-node-startup-time=1m")
    tags = {"nodetide/devices": "compute-domain.nvidia.com type=channel id=0"}
    add_gpus(world, tags=tags, node=NodeProfile(gpu_driver=GpuDriver(seconds=1e9)))
    world.deploy("train", limits={GPU: "1"})
    world.run(4, every=30)

    assert "never advertised its accelerators" in str(world.plan.state.groups["gpus"].backoff)


def reserved_for_a_pod_group(node):
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {
        "devices": {"results": [{"driver": DRIVER, "pool": node, "device": "gpu-0"}]},
        "nodeSelector": {"nodeSelectorTerms": [here]},
    }
    consumers = [{"resource": "podgroups", "name": "job", "uid": "job"}]
    return claim("held") | {"status": {"allocation": allocation, "reservedFor": consumers}}


def test_a_reserved_device_blocks_removal_while_the_driver_restarts(world):
    add_gpus(world, nodes=1)
    (name,) = world.node_names()
    world.clock.sleep(1000)
    world.apply(reserved_for_a_pod_group(name))
    world.api.remove("resourceslices", world.api.get("resourceslices", slice_name(name)))
    world.run(3, every=20)

    assert world.node_names() == [name]
    assert "ResourceClaim default/held has its devices" in messages(world)


def test_a_device_that_is_reserved_during_a_drain_cancels_it(world):
    world.configure(*SOON, "--node-delete-delay-after-taint=50s")
    add_gpus(world, nodes=1)
    (name,) = world.node_names()
    world.run(4, every=20, until=lambda: world.api.get("nodes", name)["spec"].get("unschedulable"))
    world.apply(reserved_for_a_pod_group(name))
    world.run(4, every=20)

    assert world.node_names() == [name]


def test_a_claim_that_is_allocated_elsewhere_leaves_no_miss_for_others_like_it(world):
    add_gpus(world, nodes=1, instance_type="g5.xlarge", node=NodeProfile(gpu_driver=GpuDriver()))
    (name,) = world.node_names()
    world.deploy("filler", on=[name], cpu="3")
    world.apply(reserved_for_a_pod_group(name))
    world.deploy("tied", cpu="3", **using(claim="held"))
    world.deploy("train", cpu="3", **using(template="one"))
    world.run(6, every=30, until=lambda: world.running("train"))
    world.run(2, every=30)

    assert not world.plan.state.groups["gpus"].misses


def test_a_displaced_pod_with_a_claim_has_the_digest_of_its_successor(world):
    add_gpus(world, nodes=1, node=NodeProfile(gpu_driver=GpuDriver()))
    world.apply(claim("mine"), claim("unallocated"))
    world.deploy("train", **using(claim="mine"))
    world.invoke()
    reading = world.new_autoscaler(world.settings).read()
    inventory = evaluate(reading.world, reading.state, reading.settings, reading.at).inventory
    (pod,) = world.running("train")
    freed = replace(pod.shape, resource_claims=(PodClaim("gpu", claim="unallocated"),))
    successor = replace(pod, uid="next", node_name=None, shape=freed)

    assert batch_of([pod], inventory).digest == batch_of([successor], inventory).digest
