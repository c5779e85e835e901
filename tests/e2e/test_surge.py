"""A successor first, with the real controllers, and the policy that confines the patches."""

import pytest

from nodetide.cli.doctor.cluster import check_access
from nodetide.cluster.client.connection import from_token
from nodetide.cluster.kinds import Features
from nodetide.cluster.live import LiveCluster
from nodetide.cluster.operations.administration import Administration
from nodetide.model import keys
from nodetide.model.groups import Fleet
from nodetide.model.state import State
from nodetide.model.world import World
from nodetide.planning import Surges, build_inventory
from nodetide.runtime.bootstrap import SystemClock
from nodetide.sandbox import manifests
from nodetide.sandbox.objects import name_of, owner_of
from nodetide.settings import Settings
from tests.support.live import FAST_SCALE_DOWN, Driver, deployment
from tests.support.surges import service, surging
from tools.admin import AdminClient, ApiError
from tools.deploy import rbac
from tools.rbac import manifests_for
from tools.sandbox.live import LiveWorld

SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
PODS = "/api/v1/namespaces/default/pods"
WEB = "/apis/apps/v1/namespaces/default/deployments/web"
SETTINGS = Settings(patch_pods=True)


@pytest.fixture(scope="module")
def live(start_control_plane, tmp_path_factory):
    """Two nodes. `web` is alone on the unneeded one, under a budget that allows nothing."""
    folder = tmp_path_factory.mktemp("surge")
    with start_control_plane() as plane, LiveWorld(plane) as world:
        plane.apply_rbac(rbac.write(manifests_for(SETTINGS), folder))
        live = Driver(world, folder / "nodetide.log")
        world.aws.add_group("g", (0, 2, 2))
        live.admin.apply([deployment("busy", 1, cpu="3")])
        live.wait_for(lambda: live.running("busy") and len(live.nodes()) == 2)
        live.wait_for(lambda: not any(node["spec"].get("taints") for node in live.nodes()))
        live.admin.apply([manifests.workload("web", **surging(2, cpu="500m")), service("web")])
        live.wait_for(lambda: live.running("web"))
        live.set_budget("web", unavailable=0)
        yield live
        assert world.kubelets.lost == []


@pytest.fixture(scope="module")
def connection(live):
    """As nodetide."""
    plane = live.world.plane
    token = (plane.directory / "tokens.csv").read_text().splitlines()[1].partition(",")[0]
    return from_token(plane.url, plane.certificate_authority.read_text(), lambda: token)


def release_of(pod):
    labels, owners = pod["metadata"]["labels"], pod["metadata"]["ownerReferences"]
    return {
        "metadata": {
            "labels": {keys.TEMPLATE_HASH: None},
            "annotations": {keys.RELEASED_HASH: labels[keys.TEMPLATE_HASH], keys.RELEASED: "{}"},
            "ownerReferences": [each | {"controller": False} for each in owners],
        }
    }


def assert_refused(connection, pod, patch, why):
    with pytest.raises(ApiError, match=why) as refusal:
        AdminClient(connection).patch(f"{PODS}/{name_of(pod)}?dryRun=All", patch)
    assert refusal.value.status == 403


def test_the_policy_allows_a_release_and_nothing_beside_it(live, connection):
    (web,), (busy,) = live.running("web"), live.running("busy")
    release, (owner,) = release_of(web), release_of(web)["metadata"]["ownerReferences"]
    containers = [web["spec"]["containers"][0] | {"image": "another"}]
    tolerations = [*web["spec"].get("tolerations", ()), {"operator": "Exists"}]

    AdminClient(connection).patch(f"{PODS}/{name_of(web)}?dryRun=All", release)
    assert_refused(connection, busy, release_of(busy), "may only release")
    assert_refused(connection, busy, {"metadata": {"annotations": {keys.SURGE: "true"}}}, "annota")
    for spec in ({"containers": containers}, {"tolerations": tolerations}):
        assert_refused(connection, web, release | {"spec": spec}, "its spec")
    for metadata, why in (
        ({"labels": {"app": "another"}}, "labels"),
        ({"labels": {"app": None}}, "labels"),
        ({"labels": {keys.TEMPLATE_HASH: "another"}}, "may only release"),
        ({"annotations": {"another": "x"}}, "annotations"),
        ({"annotations": {keys.RELEASED_HASH: "another"}}, "may only release"),
        ({"ownerReferences": []}, "owners"),
        ({"ownerReferences": [owner | {"uid": "another"}]}, "owners"),
        ({"ownerReferences": [owner | {"controller": True}]}, "may only release"),
        ({"finalizers": ["example.com/keep"]}, "finalizers"),
    ):
        patch = {"metadata": release["metadata"] | metadata}
        for part in metadata.keys() & {"labels", "annotations"}:
            patch["metadata"][part] = release["metadata"][part] | metadata[part]
        assert_refused(connection, web, patch, why)
    live.admin.patch(f"{PODS}/{name_of(web)}?dryRun=All", {"spec": {"containers": containers}})


def test_the_replica_set_takes_a_restored_pod_back(live, connection):
    (old,), cluster = (
        live.running("web"),
        LiveCluster(connection, SystemClock(), Features(surges=True)),
    )

    def surges():
        cluster.begin(SystemClock().now() + 60)
        world = World(cluster.observe(), Fleet())
        (pod,) = (each for each in world.cluster.pods if each.name == name_of(old))
        return Surges(build_inventory(world, State(), SETTINGS, SystemClock().now())), pod

    before, pod = surges()
    cluster.change_pod(next(before.release([pod])).change)
    live.wait_for(lambda: len(live.pods("web")) == 2)
    after, pod = surges()
    change = after.restoration(pod, "").change
    elsewhere = {
        "labels": {keys.TEMPLATE_HASH: "another"},
        "annotations": change.annotations,
        "ownerReferences": old["metadata"]["ownerReferences"],
    }
    assert_refused(connection, old, {"metadata": elsewhere}, "may only release")
    cluster.change_pod(change)
    cluster.end()
    live.wait_for(lambda: len(live.pods("web")) == 1)

    (kept,) = live.running("web")
    for part in ("name", "labels", "annotations", "ownerReferences"):
        assert kept["metadata"][part] == old["metadata"][part]


def test_a_lone_replica_is_moved_and_its_service_is_never_empty(live):
    (old,), generation = live.running("web"), live.admin.get(WEB)["metadata"]["generation"]
    slices = live.admin.get(SLICES, labelSelector="kubernetes.io/service-name=web")

    with live.nodetide(
        "--watch-seconds=600", "--scan-interval=1s", "--patch-pods", *FAST_SCALE_DOWN
    ):
        live.wait_for(lambda: live.sizes() == {"g": 1})

    (new,) = live.pods("web")
    assert new["spec"]["nodeName"] != old["spec"]["nodeName"] and owner_of(new) == owner_of(old)
    assert live.admin.get(WEB)["metadata"]["generation"] == generation
    # Every change to the Service's one slice, as the API server recorded it.
    changes = live.changes_since(SLICES, slices["metadata"]["resourceVersion"])
    ready = [
        {e["targetRef"]["name"] for e in each["endpoints"] or () if e["conditions"]["ready"]}
        for each in (*slices["items"], *changes)
        if each["metadata"]["labels"]["kubernetes.io/service-name"] == "web"
    ]
    assert all(ready) and {name_of(old), name_of(new)} in ready and ready[-1] == {name_of(new)}
    assert "ERROR" not in live.log and "forbidden" not in live.log.lower()


def test_doctor_misses_the_policy_and_the_right_that_a_deployment_took_back(live):
    def faults():
        admin = Administration(live.admin._connection, SystemClock())
        return str([each for each in check_access(admin, "", SETTINGS) if each.status == "fault"])

    assert faults() == "[]"
    live.admin.apply(manifests_for(Settings()))
    live.delete(manifests_for(SETTINGS)[1:2])
    live.wait_for(lambda: not live.world.plane.allows(verb="patch", resource="pods"))

    assert "nothing confines the right" in faults() and "get pods; patch pods" in faults()
