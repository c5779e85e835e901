import json

import pytest
from msgspec.structs import replace

from nodetide.cli.common.whatif.groups import add_group
from nodetide.cli.common.whatif.replicas import Workload, find_replicas, scale
from nodetide.cli.common.whatif.sizing import sensible_types
from nodetide.cli.common.whatif.zones import lose_zone, names_of_zone
from nodetide.model import keys
from nodetide.model.pods import PodDisruptionBudget
from nodetide.model.selectors import Requirement, Selector
from nodetide.runtime import bootstrap
from nodetide.sandbox import manifests
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from tests.cli.snapshots import read, save

TEMPLATE = "k8s.io/cluster-autoscaler/node-template/"


@pytest.fixture(scope="module")
def shop():
    """Four nodes in two zones, one in a third, and an empty group for a team's own pods."""
    with EmbeddedWorld() as world:
        world.aws.add_group("workers", (0, 4, 20), zones="ab")
        world.aws.add_group("third", (1, 1, 5), zones="c")
        world.aws.add_group(
            "team",
            (0, 0, 7),
            instance_type="g4dn.xlarge",
            zones="b",
            spot=True,
            root_volume_gib=100,
            user_data="/etc/eks/bootstrap.sh sandbox --kubelet-extra-args '--max-pods=20'",
            tags={
                f"{TEMPLATE}label/team": "ml",
                f"{TEMPLATE}label/{keys.GPU_TYPE}": "nvidia-tesla-t4",
                f"{TEMPLATE}taint/team": "ml:NoSchedule",
            },
        )
        world.settle()
        in_a = [n.name for n in world.nodes() if n.shape.labels[keys.ZONE] == "us-east-1a"]
        world.apply(*manifests.bound_volume("data", "us-east-1a"))
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
        world.deploy("agent", kind="DaemonSet", cpu="100m")
        world.deploy("web", 5, kind="Deployment", cpu="3", on=world.node_names())
        world.deploy("db", kind="StatefulSet", cpu="100m", volumes=[volume])
        spread = manifests.spread("quorum", keys.ZONE, minDomains=3)
        world.deploy("quorum", 3, kind="Deployment", cpu="100m", topologySpreadConstraints=[spread])
        world.deploy("api", kind="Deployment", cpu="100m", on=world.node_names("third"))
        world.deploy("api", namespace="kube-system", cpu="100m", on=world.node_names("third"))
        spec = {"nodeName": in_a[0], "containers": [{"name": "main", "image": "pause"}]}
        world.apply({"kind": "Pod", "metadata": {"name": "debug"}, "spec": spec})
        yield world


@pytest.fixture(scope="module")
def snapshot(shop, tmp_path_factory):
    return save(shop, tmp_path_factory.mktemp("what-if") / "shop.json")


@pytest.fixture
def plan(nodetide, snapshot):
    def run(*options, path=snapshot):
        result = nodetide("plan", "-o", "json", "--snapshot", path, *options)
        assert result.status == 0, result.err
        return json.loads(result.out)

    return run


def growth(plan):
    return {
        each["group"]: each["planned"] - each["current"]
        for each in plan["groups"]
        if each["planned"] != each["current"]
    }


def group_of(inputs, name):
    return next(each for each in inputs.world.fleet.groups if each.id == name)


def test_more_replicas_get_nodes_and_no_question_leaves_no_trace(plan):
    answer = plan("--scale=deploy/web=8", "--new-pod-scale-up-delay=5m")

    assert sum(growth(answer).values()) == 3
    assert [each["text"] for each in answer["what_if"]] == [
        "deploy/default/web had 8 replicas, not 5"
    ]
    assert "what_if" not in plan()


def test_replicas_are_removed_in_the_order_of_a_replica_set(world):
    world.aws.add_group("big", (2, 2, 2), instance_type="m5.2xlarge")
    world.scale("web", 0)
    alone, shared = world.node_names("big")
    world.deploy("app", 5, kind="Deployment", cpu="3", on=[shared, shared, alone, alone])
    world.apply(manifests.budget("app", minAvailable=2))
    inputs = read(world)
    _, pods = find_replicas(inputs.world.cluster, Workload("deploy", "", "app"))
    dropped = next(pod for pod in pods if pod.node_name == alone)
    pods.remove(dropped)

    def after(replicas):
        view = scale(inputs, pods, replicas).world.cluster
        left = [pod.node_name for pod in view.pods if pod.uid != dropped.uid]
        return sorted(left), view.controllers[dropped.owner.uid]

    assert after(3) == (sorted([alone, shared, shared]), 3)
    assert after(1) == ([alone], 1)
    assert after(0) == ([], 0)
    assert scale(inputs, pods, 1).world.cluster.budgets[0].disruptions_allowed == 0


def test_a_new_replica_of_a_stateful_set_gets_a_claim_of_its_own(world):
    world.scale("web", 0)
    world.aws.add_group("a", (1, 1, 1))
    world.aws.add_group("b", zones="b", instance_type="c5.xlarge")
    volume, claim = manifests.bound_volume("data-db-0", "us-east-1a")
    claim["spec"]["storageClassName"] = "gp3"
    gp3 = {"provisioner": manifests.EBS_DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}
    world.apply(volume, claim, {"kind": "StorageClass", "metadata": {"name": "gp3"}, **gp3})
    mount = {"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}
    world.deploy("db", kind="StatefulSet", cpu="3", volumes=[mount])
    inputs = read(world)

    scaled = scale(inputs, world.pods("db"), 2)

    assert [(each.pod, each.bought_from) for each in scaled.plan().pods] == [("default/db-1", "b")]


def test_a_lost_zone_shows_the_scale_up_and_what_cannot_come_back(plan):
    answer = plan("--lose-zone=us-east-1a")

    lost = {each["pod"].split("-")[0]: each["why"] for each in answer["what_if"][0]["lost_pods"]}
    assert lost.keys() == {"default/db", "default/debug", "default/quorum"}
    assert lost["default/db"].endswith("bound to volume pv-data in us-east-1a")
    assert lost["default/debug"] == "it has no controller"
    assert "maxSkew is 1" in lost["default/quorum"]
    assert (len(answer["nodes"]), sum(growth(answer).values())) == (3, 2)
    assert answer["groups"][-1]["zones"] == ["us-east-1b"]


@pytest.mark.parametrize(("policy", "waiting"), [("Ignore", 2), ("Honor", 0)])
def test_a_zone_spread_waits_for_the_lost_nodes_to_be_deleted(plan, tmp_path, policy, waiting):
    with EmbeddedWorld() as world:
        world.aws.add_group("workers", (0, 3, 9), zones="abc")
        world.settle()
        spread = manifests.spread("app", keys.ZONE, nodeTaintsPolicy=policy)
        world.deploy("app", 6, kind="Deployment", cpu="100m", topologySpreadConstraints=[spread])
        path = save(world, tmp_path / "spread.json")

    (question,) = plan("--lose-zone=us-east-1a", path=path)["what_if"]

    assert [each["until_nodes_are_deleted"] for each in question["lost_pods"]] == [True] * waiting
    assert all("maxSkew is 1" in each["why"] for each in question["lost_pods"])


def test_the_pods_of_a_lost_zone_use_up_their_budget(shop):
    inputs = read(shop)
    budget = PodDisruptionBudget(
        "default", "web", Selector((Requirement("app", "In", ("web",)),)), 3, 5, 2
    )
    view = replace(inputs.world.cluster, budgets=[budget])
    inputs = replace(inputs, world=replace(inputs.world, cluster=view))

    after, _ = lose_zone(inputs, names_of_zone(inputs.world, "use1-az6"))

    assert after.world.cluster.budgets == [
        replace(budget, disruptions_allowed=1, current_healthy=3)
    ]


def test_a_group_that_loses_its_only_zone_launches_nothing_even_for_its_minimum(plan):
    answer = plan("--lose-zone=us-east-1c", "--enforce-node-group-min-size")

    third = next(each for each in answer["groups"] if each["group"] == "third")
    assert (third["planned"], third["upcoming_nodes"]) == (0, 0)
    assert growth(answer) == {"workers": 1}


def test_the_options_combine_and_live_they_write_nothing(nodetide, shop, plan, monkeypatch):
    options = ["--add-group=cheap=c5.xlarge", "--scale=deploy/web=7", "--lose-zone=us-east-1c"]
    monkeypatch.setattr(bootstrap, "connect", shop.new_autoscaler)

    live, offline = json.loads(nodetide("plan", "-o", "json", *options).out), plan(*options)

    assert growth(live) == growth(offline) == {"cheap": 3}
    assert live["what_if"][0]["text"].endswith("(the cloud's price)")
    assert offline["what_if"][0]["text"].endswith("(an estimate)")
    assert "has no instance type m5.huge" in nodetide("plan", "--add-group=x=m5.huge").error()
    assert shop.faults.writes == []


@pytest.mark.parametrize("command", ["plan"])
@pytest.mark.parametrize("output", ["text", "json", "html"])
def test_every_format_says_which_question_it_answers(nodetide, snapshot, command, output):
    out = nodetide(command, "--snapshot", snapshot, "-o", output, "--lose-zone=us-east-1a").out

    assert "zone us-east-1a were lost" in out
    assert "it has no controller" in out


def test_the_price_list_prices_an_added_group(plan, tmp_path):
    (prices := tmp_path / "prices.csv").write_text("instance_type,usd_per_hour\nr7g.large,0.05")

    answer = plan("--add-group=arm=R7G.large", f"--prices={prices}")

    assert answer["what_if"][0]["text"] == (
        "there were a group arm of 0 to 20 on-demand r7g.large nodes, like workers, "
        "at $0.050 an hour each (from --prices)"
    )


def test_like_copies_the_group_but_not_what_belongs_to_its_type(shop):
    inputs = read(shop)

    group = group_of(add_group(inputs, "new", "m7g.4xlarge", "team"), "new")

    team, node = group_of(inputs, "team"), group.machines[0].estimate
    assert (group.zones, group.capacity_type, group.size.maximum) == (team.zones, "spot", 7)
    assert node.taints == team.machines[0].estimate.taints != ()
    assert (node.labels["team"], node.labels[keys.ARCH]) == ("ml", "arm64")
    assert not {"g4dn.xlarge", "amd64", "nvidia-tesla-t4"} & set(node.labels.values())
    assert node.allocatable.keys() == {"cpu", "memory", "pods", "ephemeral-storage"}
    assert (node.allocatable["cpu"], node.allocatable["pods"]) == (15_890, 20)
    assert node.capacity["ephemeral-storage"] > 95 * 2**30


@pytest.mark.parametrize("kind", ["c5.large", "r5.4xlarge", "t3.medium", "g5.12xlarge"])
def test_a_type_sized_offline_is_as_a_real_group_of_it(world, kind):
    without = read(world)
    world.aws.add_group("real", instance_type=kind)

    added = group_of(add_group(without, "new", kind), "new").machines[0].estimate

    real = group_of(read(world), "real").machines[0].estimate
    assert (added.labels, added.allocatable) == (real.labels, real.allocatable)


def test_a_rare_type_is_sized_by_a_group_that_has_it(world):
    world.aws.add_group("disks", instance_type="i3.2xlarge", tags={f"{TEMPLATE}label/disk": "nvme"})

    node = group_of(add_group(read(world), "new", "i3.2xlarge", "workers"), "new").machines[0]

    assert (node.estimate.capacity["cpu"], node.estimate.labels.get("disk")) == (8000, None)


def test_on_oci_a_flexible_shape_is_sized_alike_live_and_offline(
    nodetide, plan, tmp_path, monkeypatch
):
    with EmbeddedOciWorld() as world:
        world.oci.add_pool("pool", (0, 2, 9), domains="12", fault_domains="1", native_pods=31)
        world.deploy("big", cpu="12")
        monkeypatch.setattr(bootstrap, "connect", world.new_autoscaler)
        option = "--add-group=wide=VM.Standard.E4.Flex.8o.32g,like=pool"

        live = json.loads(nodetide("plan", "-o", "json", "--cloud-provider=oci", option).out)
        path = save(world, tmp_path / "oci.json", "--cloud-provider=oci")
        inputs = read(world)

    assert growth(live) == growth(plan(option, path=path)) == {"wide": 1}
    (pool,) = inputs.world.fleet.groups
    for kind in sensible_types(inputs, pool):
        assert group_of(add_group(inputs, "x", kind), "x").machines[0].instance_type == kind
    for zone in (pool.zones[0].name, f"Uocm:{pool.zones[0].name}"):
        assert len(plan(f"--lose-zone={zone}", path=path)["nodes"]) == 1
    assert "the zones are" in nodetide("plan", "--snapshot", path, "--lose-zone=FAULT-DOMAIN-1").err
    for kind, cause in {
        "VM.Standard.E4.Flex": "needs its OCPUs and memory",
        "VM.Standard.E4.Flex.1o.128g": "1 to 64 GB for each OCPU",
        "VM.Standard3.Flex.64o.128g": "at most 32 OCPUs",
        "VM.Standard.E5.Flex.127o.256g": "at most 126 OCPUs",
        "m5.large": "m5.large is not a shape that can be sized offline",
    }.items():
        assert cause in nodetide("plan", "--snapshot", path, f"--add-group=x={kind}").error()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--add-group=big", "write NAME=TYPE"),
        ("--add-group=big=m5.large,zone=a", "write NAME=TYPE"),
        ("--add-group=big=x2idn.16xlarge", "x2idn.16xlarge is not an instance type that can be"),
        ("--add-group=big=c5.8xlarge", "c5.8xlarge is not an instance type"),
        ("--add-group=big=m6in.32xlarge", "m6in.32xlarge is not an instance type"),
        ("--add-group=workers=m5.large", "a group named workers already"),
        ("--add-group=a=m5.large --add-group=a=c5.large", "a group named a already"),
        ("--add-group=big=m5.large,like=x", "team, third, workers"),
        ("--scale=web=3", "write deploy/NAME=N"),
        ("--scale=deploy/web=-1", "write deploy/NAME=N"),
        ("--scale=deploy/web=999999999", "at most 150,000 pods"),
        ("--scale=deploy/wbe=3", "the nearest that have: deploy/default/web"),
        ("--scale=deploy/db=3", "the nearest that have: sts/default/db"),
        ("--scale=deploy/api=3", "deploy/default/api or deploy/kube-system/api"),
        ("--scale=deploy/web=3 --scale=deployment/default/web=4", "give only one"),
        ("--lose-zone=us-east-1", "the zones are us-east-1a, us-east-1b, us-east-1c"),
    ],
)
def test_a_question_that_cannot_be_answered_gets_one_line(nodetide, snapshot, options, cause):
    assert cause in nodetide("plan", "--snapshot", snapshot, *options.split()).error()


def test_nothing_that_acts_takes_a_question(nodetide, monkeypatch):
    assert "an option of plan, savings, not of run" in nodetide("run", "--lose-zone=a").error()
    monkeypatch.setenv("NODETIDE_ARGS", "--scale=deploy/web=3")
    assert "unknown flag --scale" in nodetide("run").error()
