"""The real SDK over HTTP, with its signatures checked."""

import base64
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import parsedate_to_datetime
from urllib.parse import parse_qsl, urlsplit

import msgspec
import oci
import pytest

from nodetide.clouds.cloud_config import read_cloud_config
from nodetide.clouds.oci.api import wire
from nodetide.clouds.oci.api.clients import Clients
from nodetide.clouds.oci.api.config import read_options
from nodetide.clouds.oci.cloud import OciCloud
from nodetide.clouds.oci.cluster_access import cluster_access, find_cluster
from nodetide.model.errors import BadInput, Refused, TryLater
from nodetide.sandbox.oci.credentials import is_signed, private_pem
from nodetide.sandbox.oci.pools import OciError
from nodetide.sandbox.oci.replies import CLUSTER, TENANCY
from nodetide.sandbox.oci.simulated import DISCOVERY_FLAGS

THROTTLED = OciError(429, "TooManyRequests")


def connect(tenancy, *flags, workers=1):
    clients = clients_of(tenancy)
    clients.workers = workers
    return OciCloud(tenancy.settings(*flags), tenancy.clock, clients)


def clients_of(tenancy):
    return Clients.from_environment(tenancy.clock)


@pytest.fixture
def config_file(server, monkeypatch, tmp_path):
    monkeypatch.delenv("OCI_RESOURCE_PRINCIPAL_VERSION")
    (tmp_path / "key.pem").write_text(private_pem())
    path = tmp_path / "config"
    monkeypatch.setenv("OCI_CONFIG_FILE", str(path))
    path.write_text(
        f"[DEFAULT]\nuser=ocid1.user.oc1..sandbox\ntenancy={TENANCY}\nregion=us-phoenix-1\n"
        f"fingerprint={':'.join(['ab'] * 16)}\nkey_file={tmp_path / 'key.pem'}\n"
    )
    return path


def test_an_api_key_or_a_session_token_signs_in(tenancy, config_file, monkeypatch, tmp_path):
    pool = tenancy.add_pool("a", (0, 2, 3))
    assert connect(tenancy).read_size(pool.id).target == 2

    (tmp_path / "token").write_text("session\n")
    config_file.write_text(
        f"[login]\nregion=us-phoenix-1\nkey_file={tmp_path / 'key.pem'}\n"
        f"security_token_file={tmp_path / 'token'}\n"
    )
    monkeypatch.setenv("OCI_CLI_PROFILE", "login")

    assert connect(tenancy).read_size(pool.id).target == 2


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda path: path.unlink(), "no OCI credentials"),
        (lambda path: path.write_text("user=x"), "section"),
        (lambda path: path.write_text(path.read_text().replace("user=", "#")), "user"),
        (lambda path: path.with_name("key.pem").write_text("junk"), "not a private key"),
    ],
)
def test_faulty_credentials_stop_the_pass_with_one_line(tenancy, config_file, spoil, said):
    tenancy.add_pool("a")
    spoil(config_file)

    with pytest.raises(Refused, match=said) as raised:
        connect(tenancy).read_fleet()
    assert "\n" not in str(raised.value)


def test_throttled_reads_are_retried_and_never_look_like_lack_of_capacity(tenancy, server, kind):
    tenancy.quirks.page_size = 2
    tenancy.add_pool("a", (0, 5, 9), kind=kind).resize(6)
    calls = tenancy.faults.calls
    tenancy.faults.before("*", THROTTLED, times=math.inf, when=lambda _: calls.total() % 2)

    (group,) = connect(tenancy, *DISCOVERY_FLAGS).read_fleet().groups

    assert (group.problem, group.launch_failure, group.size.target) == (None, None, 6)


def test_a_throttled_service_does_not_block_the_other(tenancy, server):
    for name in "abcd":
        tenancy.add_pool(name)
    other, cloud = tenancy.add_pool("e", kind="instancepool"), connect(tenancy)
    tenancy.faults.before("GetNodePool", THROTTLED, times=math.inf)
    cloud.read_fleet()

    cloud.grow(other.id, 1)

    assert tenancy.faults.calls["containerengine", "GetNodePool"] == 4 * 5
    assert other.desired == 1


@pytest.mark.parametrize(
    "fault",
    [THROTTLED, OciError(500, "InternalError"), OciError(409, "IncorrectState"), BrokenPipeError()],
)
def test_the_sdk_never_repeats_a_write(tenancy, server, fault):
    pool = tenancy.add_pool("a", (0, 1, 3))
    tenancy.faults.before("DeleteNode", fault)

    with pytest.raises(TryLater, match=pool.id):
        connect(tenancy).terminate(pool.id, pool.members[0].id)
    assert tenancy.faults.calls["containerengine", "DeleteNode"] == 1


def test_a_silent_service_is_not_waited_for_once_a_pool(tenancy, server):
    for name in "abcd":
        tenancy.add_pool(name)
    tenancy.faults.before("*", ConnectionResetError(), times=math.inf)

    groups = connect(tenancy).read_fleet().groups

    assert ["no answer from OCI" in group.problem for group in groups] == [True] * 4
    assert tenancy.faults.calls.total() == 2


def test_one_lost_reply_at_the_end_of_a_time_limit_does_not_fail_later_reads(tenancy, server):
    tenancy.add_pool("a")
    clients = clients_of(tenancy)
    cloud = OciCloud(tenancy.settings(), tenancy.clock, clients)
    tenancy.faults.before("*", ConnectionResetError())

    with clients.within(0.1):
        (first,) = cloud.read_fleet().groups
    (second,) = cloud.read_fleet().groups

    assert "no answer from OCI" in first.problem
    assert second.problem is None


def meet_in_calls(tenancy, parties, ending):
    """The first calls to such paths are answered only once that many are under way together."""
    barrier, serve, first = (
        threading.Barrier(parties, timeout=5),
        tenancy.serve,
        iter(range(parties)),
    )

    def waiting(method, path, *rest):
        if ending in path and next(first, None) is not None:
            barrier.wait()
        return serve(method, path, *rest)

    tenancy.serve = waiting
    return barrier


def test_pools_are_read_in_parallel_from_any_thread_with_the_same_result(tenancy, server, kind):
    for number in range(30):
        tags = {"nodetide/paused": str(number > 20), "nodetide/taints": "a:Never"}
        tenancy.add_pool(f"p{number:02}", (0, number % 3, 5), kind=kind, tags=tags)
    one_by_one = tenancy.cloud().read_fleet()
    tenancy.faults.calls.clear()
    barrier = meet_in_calls(tenancy, Clients.workers, "Pools/")

    with ThreadPoolExecutor(1) as thread:
        fleet = thread.submit(OciCloud(tenancy.settings(), tenancy.clock).read_fleet).result()

    assert not barrier.broken
    assert (fleet, len(fleet.warnings)) == (one_by_one, 30)
    assert fleet.paused.endswith("p21")
    assert tenancy.faults.calls["iaas", "ListShapes"] == 1


def test_throttled_reads_go_on_one_at_a_time(tenancy, server, monkeypatch):
    for name in "abcd":
        tenancy.add_pool(name)
    tenancy.faults.before("GetNodePool", THROTTLED, times=4)
    pair, serve = threading.Barrier(2, timeout=0.3), tenancy.serve

    def alone(method, path, *rest):
        if "nodePools" in path and tenancy.faults.calls.total() >= 4:
            with suppress(threading.BrokenBarrierError):
                overlaps.append(pair.wait())
        return serve(method, path, *rest)

    overlaps, tenancy.serve = [], alone
    meet_in_calls(tenancy, 4, "nodePools")
    all_refused = threading.Barrier(4, timeout=5)
    monkeypatch.setattr(tenancy.clock, "sleep", lambda seconds: all_refused.wait())

    groups = connect(tenancy, workers=4).read_fleet().groups

    assert ([group.problem for group in groups], overlaps) == ([None] * 4, [])


def test_the_token_is_a_request_signed_for_oke_and_is_renewed(tenancy, server):
    tenancy.api.ca_pem = "PEM"
    access = cluster_access(CLUSTER, clients_of(tenancy))
    first = access.token()
    assert (access.ca_pem, access.token()) == ("PEM", first)
    tenancy.clock.sleep(180)

    url = urlsplit(base64.urlsafe_b64decode(access.token()).decode())

    query = dict(parse_qsl(url.query))
    assert url.netloc == "containerengine.us-phoenix-1.oraclecloud.com"
    assert url.path == f"/cluster_request/{CLUSTER}"
    assert is_signed("GET", url.path, query | {"host": url.netloc})
    assert not is_signed("GET", url.path + "x", query | {"host": url.netloc})
    assert parsedate_to_datetime(query["date"]).timestamp() == tenancy.clock.now()


def test_a_function_prefers_the_private_endpoint_and_a_person_the_public_one(
    tenancy, config_file, monkeypatch
):
    tenancy.api.endpoints = {"privateEndpoint": "127.0.0.1:1", "publicEndpoint": "127.0.0.1:2"}
    assert cluster_access(CLUSTER, clients_of(tenancy)).server == "https://127.0.0.1:2"

    monkeypatch.setenv("OCI_RESOURCE_PRINCIPAL_VERSION", "2.2")
    assert cluster_access(CLUSTER, clients_of(tenancy)).server == "https://127.0.0.1:1"

    tenancy.api.endpoints = {}
    with pytest.raises(TryLater, match="has no endpoint"):
        cluster_access(CLUSTER, clients_of(tenancy))


def test_the_cluster_is_known_from_the_flags_or_from_the_node_pools(tenancy, server):
    def found(*flags):
        return find_cluster(tenancy.settings(*flags), clients_of(tenancy))

    tenancy.add_pool("a", kind="instancepool")
    assert found() is None
    assert found(f"--cluster-name={CLUSTER}") == found(*DISCOVERY_FLAGS) == CLUSTER
    tenancy.add_pool("b")
    assert found("--nodes=0:1:ocid1.nodepool.oc1.phx.missing", *tenancy.flags) == CLUSTER
    tenancy.add_pool("c").extra = {"clusterId": "ocid1.cluster.oc1.phx.other"}
    with pytest.raises(BadInput, match="--cluster-name"):
        found()


@pytest.mark.parametrize(
    ("variables", "principal"),
    [
        ({}, "config file"),
        ({"OCI_RESOURCE_PRINCIPAL_VERSION": "2.2"}, "resource principal"),
        ({"OKE_USE_INSTANCE_PRINCIPAL": "true"}, "instance principal"),
        ({"OKE_USE_INSTANCE_PRINCIPAL": "true", "OCI_USE_INSTANCE_PRINCIPAL": "0"}, "config file"),
        (
            {"OCI_USE_WORKLOAD_IDENTITY": "1", "OCI_USE_INSTANCE_PRINCIPAL": "1"},
            "workload identity",
        ),
    ],
)
def test_the_variables_choose_the_principal(variables, principal):
    assert read_options(variables).principal == principal


def test_the_cloud_config_wins_over_the_variables(tmp_path):
    path = tmp_path / "cloud.ini"
    path.write_text(
        '[Global]\ncompartment-id = "a" ; ours\n  refresh-interval=2m\nuse-instance-principals\n'
    )

    config = read_cloud_config(str(path))

    options = read_options({"OCI_COMPARTMENT_ID": "b", "OCI_REGION": "phx"}, config)
    in_a_function = read_options({"OCI_RESOURCE_PRINCIPAL_VERSION": "2.2"}, config)

    assert (options.compartment, options.region, options.refresh_seconds) == ("a", "phx", 120)
    assert options.principal == "instance principal"
    assert in_a_function.principal == "resource principal"


@pytest.mark.parametrize(
    "name",
    ["OCI_REGION", "OCI_REFRESH_INTERVAL", "OCI_USE_WORKLOAD_IDENTITY", "NODETIDE_OCI_ENDPOINT"],
)
def test_a_malformed_variable_is_named(name):
    with pytest.raises(BadInput, match=f"{name}: 'not so'"):
        read_options({name: "not so"})


@pytest.mark.parametrize("content", [None, b"auth:\n  region: x", b"[Global]\nregoin=x", b"\xff"])
def test_a_faulty_cloud_config_is_named(tmp_path, content):
    path = tmp_path / "cloud.ini"
    if content:
        path.write_bytes(content)

    with pytest.raises(BadInput, match=r"--cloud-config: .*cloud\.ini"):
        read_options({}, read_cloud_config(str(path)))


OKE, CORE, WORK = oci.container_engine.models, oci.core.models, oci.work_requests.models
MODELS = {
    wire.NodePool: [OKE.NodePool],
    wire.NodePoolSummary: [OKE.NodePoolSummary],
    wire.PoolSummary: [CORE.InstancePoolSummary],
    wire.Node: [OKE.Node],
    wire.NodeConfig: [OKE.NodePoolNodeConfigDetails],
    wire.Placement: [OKE.NodePoolPlacementConfigDetails],
    wire.PodNetwork: [OKE.OciVcnIpNativeNodePoolPodNetworkOptionDetails],
    wire.Source: [OKE.NodeSourceViaImageDetails],
    wire.Cluster: [OKE.Cluster],
    wire.Endpoints: [OKE.ClusterEndpoints],
    wire.InstancePool: [CORE.InstancePool],
    wire.Member: [CORE.InstanceSummary],
    wire.ComputeInstance: [CORE.Instance],
    wire.LaunchDetails: [CORE.InstanceConfigurationLaunchInstanceDetails],
    wire.ShapeConfig: [CORE.InstanceConfigurationLaunchInstanceShapeConfigDetails],
    wire.Override: [CORE.InstancePoolLaunchOverrideDetails],
    wire.OverrideStatement: [CORE.InstancePoolLaunchOverrideStatement],
    wire.Shape: [CORE.Shape],
    wire.VnicOptions: [CORE.ShapeMaxVnicAttachmentOptions],
    wire.MemoryOptions: [CORE.ShapeMemoryOptions],
    wire.WorkRequest: [OKE.WorkRequestSummary, WORK.WorkRequestSummary],
    wire.WorkError: [OKE.WorkRequestError, WORK.WorkRequestError],
}


@pytest.mark.parametrize("struct", MODELS)
def test_every_field_that_is_read_is_in_oracles_own_model(struct):
    read = {field.encode_name for field in msgspec.structs.fields(struct)}

    for model in MODELS[struct]:
        assert read <= set(model().attribute_map.values())
