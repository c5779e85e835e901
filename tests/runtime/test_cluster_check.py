"""Nothing is written where the cluster and the groups are shown not to belong together."""

import base64
import math
from contextlib import nullcontext
from datetime import UTC, datetime

import pytest

from nodetide.cluster.protocol import ConfigMap, Endpoint
from nodetide.runtime.checks.cluster_check import WrongCluster
from nodetide.sandbox.aws.moto_account import throttling
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from nodetide.sandbox.instances import NodeProfile
from nodetide.sandbox.oci import replies
from nodetide.sandbox.oci.pools import OciError
from tests.support.eks import describe_as

ELSEWHERE = NodeProfile(joins=False)
PROD = "https://A1B2.gr7.us-east-1.eks.amazonaws.com"
STAGING = "https://C3D4.gr7.us-east-1.eks.amazonaws.com"
TUNNEL = "https://127.0.0.1:6443"
PROXY = "https://teleport.example.test"
CHECKING_CALLS = {"DescribeCluster", "DescribeInstances", "GetCluster", "CreateKubeconfig"}


def authority(name):
    body = base64.encodebytes(name.encode() * 30).decode()
    return f"-----BEGIN CERTIFICATE-----\n{body}-----END CERTIFICATE-----\n"


PROD_CA, STAGING_CA, PROXY_CA = map(authority, ("prod", "staging", "proxy"))
IN_STAGING = Endpoint(TUNNEL, STAGING_CA, "staging")


@pytest.fixture(params=["aws", "oci"])
def world(request):
    """Its cloud describes the cluster `world.prod`, and two pods wait for a node each."""
    with EmbeddedWorld() if request.param == "aws" else EmbeddedOciWorld() as world:
        if request.param == "aws":
            world.prod, world.add = "sandbox", world.aws.add_group
            describe_as(world.aws, "sandbox", PROD, PROD_CA)
        else:
            world.prod, world.add = replies.CLUSTER, world.oci.add_pool
            world.oci.api.ca_pem = PROD_CA
        world.deploy("web", 2, cpu="3")
        yield world


@pytest.fixture(params=["aws", "oci"])
def nameless(request):
    """Its cloud can describe no cluster for its groups."""
    with EmbeddedWorld() if request.param == "aws" else EmbeddedOciWorld() as world:
        if request.param == "aws":
            world.add = world.aws.add_group
        else:
            world.add = lambda *a, **k: world.oci.add_pool(*a, kind="instancepool", **k)
        world.deploy("web", 2, cpu="3")
        yield world


def refusal(world):
    written = len(world.faults.writes)
    with pytest.raises(WrongCluster) as raised:
        world.invoke()
    assert world.faults.writes[written:] == []
    return str(raised.value)


def publish(world, ca_pem):
    world.cluster.write_config_map(ConfigMap("kube-system", "kube-root-ca.crt", {"ca.crt": ca_pem}))


def wakes(world):
    world.run(5, until=lambda: len(world.running("web")) == 2)
    return world.sizes()["workers"] == 2


@pytest.mark.parametrize("size", [0, 2])
@pytest.mark.parametrize("named", [True, False])
def test_another_authority_is_refused_with_both_clusters_named(world, size, named):
    world.add("workers", (0, size, 10), node=ELSEWHERE)
    world.cluster.endpoint = IN_STAGING
    world.configure(*[f"--cluster-name={world.prod}"] * named)

    message = refusal(world)

    assert f"{TUNNEL} (context staging)" in message
    assert f"cluster {world.prod} is a different one" in message
    assert world.sizes() == {"workers": size}


def test_the_named_cluster_is_checked_even_with_no_groups(world):
    world.cluster.endpoint = IN_STAGING
    world.configure(f"--cluster-name={world.prod}")

    assert world.prod in refusal(world)


@pytest.mark.parametrize(
    ("endpoint", "published"),
    [
        (Endpoint(STAGING), ""),
        (Endpoint(STAGING, PROD_CA + STAGING_CA), ""),
        (Endpoint(TUNNEL), STAGING_CA),
        (Endpoint(TUNNEL, PROD_CA + STAGING_CA), STAGING_CA),
        (Endpoint(PROXY, PROXY_CA), STAGING_CA),
    ],
    ids=["unverified", "bundle", "unverified tunnel", "tunnel with a bundle", "proxy"],
)
def test_the_wrong_cluster_shows_however_the_connection_is_trusted(world, endpoint, published):
    world.add("workers")
    world.cluster.endpoint = endpoint
    publish(world, published)

    assert world.prod in refusal(world)


@pytest.mark.parametrize(
    ("endpoint", "published"),
    [
        (Endpoint(TUNNEL, PROD_CA), ""),
        (Endpoint(TUNNEL, "# prod\r\n" + PROD_CA.replace("\n", "\r\n")), ""),
        (Endpoint(TUNNEL, PROXY_CA + PROD_CA), ""),
        (Endpoint(TUNNEL), ""),
        (Endpoint(PROXY, PROXY_CA), PROD_CA),
    ],
    ids=["tunnel", "saved on Windows", "bundle", "unverified", "proxy"],
)
def test_the_right_cluster_wakes_from_zero_however_it_is_reached(world, endpoint, published):
    world.add("workers")
    world.cluster.endpoint = endpoint
    publish(world, published)

    assert wakes(world)


@pytest.mark.parametrize("world", ["aws"], indirect=True)
def test_the_clusters_own_endpoint_matches_behind_a_firewalls_authority(world):
    world.add("workers")
    world.cluster.endpoint = Endpoint(f"{PROD.lower()}:443", PROXY_CA)

    assert wakes(world)


def empty_the_group(world):
    world.configure("--scale-down-unneeded-time=1m", "--scale-down-delay-after-add=0s")
    world.scale("web", 0)
    world.run(15, until=lambda: not world.nodes())
    world.scale("web", 2)
    world.restart()


def test_nodes_outweigh_a_proxys_authority_and_the_state_remembers_it_at_zero(world):
    world.add("workers", (0, 1, 10))
    world.cluster.endpoint = Endpoint(PROXY, PROXY_CA)

    assert wakes(world)
    empty_the_group(world)
    assert wakes(world)


def test_a_state_restored_into_another_cluster_proves_nothing(world):
    world.add("workers", (0, 1, 10))
    assert wakes(world)
    empty_the_group(world)
    world.cluster.endpoint = IN_STAGING
    publish(world, STAGING_CA)

    assert world.prod in refusal(world)


def test_instances_that_never_joined_do_not_lock_out_a_cluster_with_the_right_authority(world):
    world.add("workers", (0, 1, 10), node=ELSEWHERE)
    world.cluster.endpoint = Endpoint(TUNNEL, PROD_CA)

    world.invoke()

    assert world.sizes() == {"workers": 2}


def test_without_a_name_old_instances_of_which_none_is_a_node_are_refused(nameless):
    group = nameless.add("workers", (0, 2, 10), node=ELSEWHERE)
    nameless.add("empty")

    message = refusal(nameless)

    assert "https://embedded.invalid" in message
    assert min(each.id for each in group.instances) in message


def test_instances_within_the_provision_time_are_no_evidence_until_it_is_over(nameless):
    nameless.add("workers", (0, 2, 2), node=ELSEWHERE)
    nameless.configure("--max-node-provision-time=2h")

    nameless.run(1)
    assert nameless.faults.writes
    nameless.clock.sleep(3600)
    assert "workers" in refusal(nameless)


def test_without_a_name_a_cluster_wakes_from_zero(nameless):
    nameless.add("workers")

    assert wakes(nameless)


@pytest.mark.parametrize("pause", [10, 1800], ids=["watched", "ordered before an outage"])
def test_our_own_scale_ups_that_never_join_do_not_lock_us_out(nameless, pause):
    nameless.add("workers", node=ELSEWHERE)
    nameless.fresh = True
    nameless.invoke()
    nameless.clock.sleep(pause)

    nameless.run(20, every=60)

    assert any("did not join the cluster" in each for each in nameless.plan.warnings)


def test_another_clusters_group_is_left_alone_while_ours_grows(nameless):
    nameless.add("theirs", (0, 1, 10), node=ELSEWHERE, tags={"eks:cluster-name": "gone"})
    nameless.add("workers", (0, 1, 10))

    assert wakes(nameless)
    assert nameless.sizes()["theirs"] == 1
    assert any("theirs is left alone" in each for each in nameless.plan.warnings)


@pytest.mark.parametrize(("age", "refused"), [(3570, False), (0, True)])
def test_a_node_that_names_no_instance_may_be_one_that_was_launched_just_before_it(
    nameless, age, refused
):
    nameless.add("workers", (0, 1, 10), node=ELSEWHERE)
    created = datetime.fromtimestamp(nameless.clock.now() - age, UTC).isoformat()
    node = nameless.api.create("nodes", {"metadata": {"name": "bare"}, "spec": {}, "status": {}})
    metadata = node["metadata"] | {"creationTimestamp": created}
    nameless.api.update("nodes", node | {"metadata": metadata})

    with pytest.raises(WrongCluster) if refused else nullcontext():
        nameless.invoke()

    assert bool(nameless.results) != refused


@pytest.mark.parametrize("world", ["aws"], indirect=True)
def test_an_empty_group_that_names_another_cluster_is_left_alone(world):
    describe_as(world.aws, "staging", STAGING, STAGING_CA)
    world.add("a-staging", tags={"eks:cluster-name": "staging"})
    world.add("workers")
    world.cluster.endpoint = Endpoint(PROD, PROD_CA)

    assert wakes(world)
    assert world.sizes()["a-staging"] == 0
    assert any("cluster staging is a different one" in each for each in world.plan.warnings)


def test_a_failing_cloud_is_no_evidence_and_is_asked_again(world):
    world.add("workers", (0, 0, 0))
    world.cluster.endpoint = IN_STAGING
    world.faults.before("DescribeCluster", throttling(), times=math.inf)
    world.faults.before("GetCluster", OciError(429, "TooManyRequests", "Wait."), times=math.inf)

    world.invoke()
    assert world.faults.writes
    world.faults.clear()
    world.clock.sleep(60)
    assert world.prod in refusal(world)


def test_a_node_pool_whose_cluster_cannot_be_described_is_judged_by_its_instances():
    with EmbeddedOciWorld() as world:
        world.oci.add_pool("workers", (0, 2, 10), node=ELSEWHERE)
        world.oci.api.endpoints = {}

        assert f"of cluster {replies.CLUSTER} is a Node" in refusal(world)


@pytest.mark.parametrize("size", [0, 1])
def test_a_warm_pass_makes_no_call_for_the_check(world, size):
    world.add("workers", (size, size, size))
    world.add("unjoined", (1, 1, 1), node=ELSEWHERE)
    world.configure("--max-node-provision-time=2h")
    world.invoke()
    cold = world.faults.calls.copy()

    world.run(3)

    assert not CHECKING_CALLS & {operation for _, operation in world.faults.calls - cold}


def test_a_group_of_the_same_name_in_another_account_is_not_taken_for_ours():
    with EmbeddedWorld() as staging:
        staging.aws.add_group("workers", (0, 3, 10))
        staging.invoke()
        state, nodes = dict(staging.cluster.config_maps), staging.api.list("nodes")
    with EmbeddedWorld() as world:
        world.aws.add_group("others", (0, 3, 3), discoverable=False, node=ELSEWHERE)
        world.aws.add_group("workers", (0, 2, 10), node=ELSEWHERE)
        world.cluster.config_maps.update(state)
        for node in nodes:
            world.api.create("nodes", node)
        world.kubelets.step = lambda: None

        assert "no instance of group workers" in refusal(world)
