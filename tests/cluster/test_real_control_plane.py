"""Every method of the protocol on a real API server, under the shipped RBAC."""

import io
import json
import random
import threading
import time
from urllib.parse import parse_qsl, urlsplit

import pytest
import urllib3
from msgspec.structs import asdict, replace

from nodetide.cluster.cache import lists
from nodetide.cluster.cache.store import view_of
from nodetide.cluster.client.connection import from_kubeconfig, from_token
from nodetide.cluster.kinds import KINDS
from nodetide.cluster.live import LiveCluster
from nodetide.cluster.protocol import ConfigMap, Lease
from nodetide.model.errors import Conflict, Refused, TryLater
from nodetide.model.nodes import NodeChange
from nodetide.model.plan import Eviction
from nodetide.model.selectors import Taint
from tests.cluster.objects import (
    UNSCHEDULABLE,
    comparable,
    container,
    daemon_set,
    names,
    node,
    pod,
)
from tools.admin import ApiError
from tools.sandbox.control_plane import ControlPlane

NODES = "/api/v1/nodes"
PODS = "/api/v1/namespaces/default/pods"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
DAEMON_SETS = "/apis/apps/v1/namespaces/default/daemonsets"
REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
LIMIT_RANGES = "/api/v1/namespaces/default/limitranges"
CSI_NODES = "/apis/storage.k8s.io/v1/csinodes"
RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"
CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
# The server itself forgets no change that is under 75 seconds old.
EXPIRED = b'{"type":"ERROR","object":{"kind":"Status","reason":"Expired","code":410}}\n'
RUNNING = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


class WallClock:
    now = staticmethod(time.time)
    sleep = staticmethod(time.sleep)


class Tap:
    """Notes what a connection lists, and spoils the next watches as told."""

    def __init__(self, connection):
        self.listed = []
        self.methods = []
        self.spoil = []
        self._urlopen = connection.pool.urlopen
        connection.pool.urlopen = self

    def __call__(self, method, url, **options):
        self.methods.append(method)
        parts = urlsplit(url)
        query = dict(parse_qsl(parts.query))
        if "limit" in query:
            self.listed.append(parts.path.rpartition("/")[2])
        fault = self.spoil.pop() if "watch" in query and self.spoil else None
        if fault == "expire":
            return urllib3.HTTPResponse(io.BytesIO(EXPIRED), status=200, preload_content=False)
        response = self._urlopen(method, url, **options)
        if fault == "drop":
            whole, reads = response.read1, iter(range(2))

            def read1(_, **options):
                if next(reads, None) is None:
                    raise urllib3.exceptions.ProtocolError("dropped")
                return whole(900, **options)

            response.read1 = read1
        return response


@pytest.fixture(scope="module")
def plane(start_control_plane):
    with start_control_plane(scheduler=False, controllers=False) as plane:
        yield plane


@pytest.fixture
def admin(plane):
    yield plane.admin
    plane.admin.delete(PODS, gracePeriodSeconds=0)
    namespaced = (BUDGETS, DAEMON_SETS, REPLICA_SETS, CLAIMS, LIMIT_RANGES)
    for path in (*namespaced, NODES, CSI_NODES, RUNTIME_CLASSES):
        plane.admin.delete(path)
    plane.admin.delete(CONFIG_MAPS, fieldSelector="metadata.name=nodetide-state")
    plane.admin.delete(LEASES, fieldSelector="metadata.name=cluster-autoscaler")


@pytest.fixture
def connection(plane):
    return from_kubeconfig(str(plane.kubeconfig), None)


@pytest.fixture
def tap(connection):
    return Tap(connection)


@pytest.fixture
def cluster(connection, admin):
    cluster = LiveCluster(connection, WallClock())
    cluster.begin(time.time() + 120)
    yield cluster
    cluster.end()


def cold_view(plane):
    return LiveCluster(from_kubeconfig(str(plane.kubeconfig), None), WallClock()).observe()


def next_invocation(cluster):
    cluster.end()
    cluster.begin(time.time() + 120)


def running_pod(admin, name="web"):
    made = admin.create(PODS, pod(name, metadata={"labels": {"app": "web"}}, nodeName="node-1"))
    admin.patch(f"{PODS}/{name}/status", {"status": RUNNING})
    return Eviction("default", name, made["metadata"]["uid"], grace_seconds=17)


def budget(admin, allowed, name="web"):
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    admin.create(BUDGETS, {"metadata": {"name": name}, "spec": spec})
    if allowed is not None:
        healthy = {"currentHealthy": 1 + allowed, "desiredHealthy": 1}
        status = {"observedGeneration": 1, "disruptionsAllowed": allowed, **healthy}
        admin.patch(f"{BUDGETS}/{name}/status", {"status": status})


def wait_for_caches(plane):
    """Catching up is with the server's cache, which trails another client's write by a moment."""
    for kind in KINDS.values():
        for _ in range(500):
            cached = plane.admin.list(kind.path, resourceVersion=0)
            if versions(cached) == versions(plane.admin.list(kind.path)):
                break
            time.sleep(0.01)


def versions(items):
    return {each["metadata"]["resourceVersion"] for each in items}


def test_the_role_may_list_and_watch_every_kind_but_not_read_secrets_or_delete(plane):
    for kind in KINDS.values():
        group = kind.api.split("/")[2] if kind.api.startswith("/apis") else ""
        assert plane.allows(verb="list", group=group, resource=kind.name)
        assert plane.allows(verb="watch", group=group, resource=kind.name)
    assert not plane.allows(verb="list", resource="secrets")
    assert not plane.allows(verb="delete", resource="pods")


def test_a_cold_view_holds_every_page(cluster, admin, tap, monkeypatch):
    monkeypatch.setattr(lists, "PAGE_SIZE", 2)
    for number in range(5):
        admin.create(PODS, pod(f"web-{number}"))
    assert names(cluster.observe().pods) == [f"web-{number}" for number in range(5)]
    assert tap.listed.count("pods") == 3


def test_a_warm_invocation_sees_changes_and_lists_nothing(cluster, admin, plane, tap):
    admin.create(PODS, pod("old"))
    cluster.observe()
    tap.listed.clear()
    next_invocation(cluster)
    assert names(cluster.observe().pods) == ["old"]
    admin.delete(f"{PODS}/old")
    admin.create(PODS, pod("new"))
    wait_for_caches(plane)
    next_invocation(cluster)
    assert names(cluster.observe().pods) == ["new"]
    assert tap.listed == []


def test_an_expired_watch_relists_that_kind_alone(cluster, admin, plane, tap):
    cluster.observe()
    admin.create(PODS, pod())
    wait_for_caches(plane)
    tap.listed.clear()
    tap.spoil = ["expire"]
    assert names(cluster.observe().pods) == ["web"]
    assert tap.listed == ["pods"]


def test_a_pod_that_turns_unschedulable_ends_the_wait_once(cluster, admin):
    admin.create(PODS, pod())
    cluster.observe()
    assert not cluster.wait_for_pods(0.2)
    later = threading.Timer(0.2, admin.patch, (f"{PODS}/web/status", {"status": UNSCHEDULABLE}))
    later.start()
    assert cluster.wait_for_pods(30)
    later.join()
    admin.patch(f"{PODS}/web", {"metadata": {"labels": {"touched": "yes"}}})
    assert not cluster.wait_for_pods(0.2)


def test_pods_on_a_node_are_read_live(cluster, admin):
    cluster.observe()
    admin.create(PODS, pod("here", nodeName="node-1"))
    admin.create(PODS, pod("there", nodeName="node-2"))
    assert names(cluster.pods_on("node-1")) == ["here"]


def test_a_node_change_keeps_what_others_set_and_shows_in_the_next_view(cluster, admin):
    theirs = {"key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}
    admin.create(NODES, node(metadata={"annotations": {"theirs": "1"}}, taints=[theirs]))
    drivers = [{"name": "ebs.csi.aws.com", "nodeID": "i-1", "allocatable": {"count": 25}}]
    admin.create(CSI_NODES, {"metadata": {"name": "node-1"}, "spec": {"drivers": drivers}})
    ours = Taint("ours", "1", "NoSchedule")
    change = NodeChange((ours,), annotations={"nodetide/drain": "x"}, cordoned=True)

    changed = cluster.change_node(cluster.observe().nodes[0], change)

    assert (changed.taint("ours"), changed.cordoned) == (ours, True)
    assert changed.shape.volume_limits == {"ebs.csi.aws.com": 25}
    assert list(cluster.observe().nodes) == [changed]
    admin.create(NODES, node("schedulable"))
    assert names(cluster.cordoned_nodes()) == ["node-1"]
    assert sorted(names(cluster.current_nodes())) == ["node-1", "schedulable"]
    cluster.change_node(changed, NodeChange((), ("ours",), {"nodetide/drain": None}, False))
    stored = admin.get(f"{NODES}/node-1")
    assert stored["spec"] == {"taints": [theirs]}
    assert stored["metadata"]["annotations"] == {"theirs": "1"}


def test_a_node_that_changed_or_vanished_is_a_conflict(cluster, admin):
    admin.create(NODES, node())
    (seen,) = cluster.observe().nodes
    admin.patch(f"{NODES}/node-1", {"metadata": {"labels": {"new": "label"}}})
    with pytest.raises(Conflict, match="has changed"):
        cluster.change_node(seen, NodeChange(cordoned=True))
    assert admin.delete(f"{NODES}/node-1")
    with pytest.raises(Conflict, match="is gone"):
        cluster.change_node(seen, NodeChange(cordoned=True))


def test_a_node_that_changes_just_before_the_patch_is_a_conflict(cluster, admin, connection):
    admin.create(NODES, node())
    (seen,) = cluster.observe().nodes
    urlopen = connection.pool.urlopen

    def racing(method, url, **options):
        if method == "PATCH":
            admin.patch(f"{NODES}/node-1", {"metadata": {"labels": {"new": "label"}}})
        return urlopen(method, url, **options)

    connection.pool.urlopen = racing
    with pytest.raises(Conflict):
        cluster.change_node(seen, NodeChange(cordoned=True))
    assert admin.get(f"{NODES}/node-1")["spec"] == {}


def test_an_eviction_and_its_effect_on_the_budget_show_in_the_next_view(cluster, admin):
    eviction = running_pod(admin)
    budget(admin, allowed=1)
    cluster.observe()
    assert cluster.evict(eviction) == "evicted"
    after = cluster.observe()
    assert after.pods[0].deleted_at is not None
    assert after.budgets[0].disruptions_allowed == 0
    assert admin.get(f"{PODS}/web")["metadata"]["deletionGracePeriodSeconds"] == 17


@pytest.mark.parametrize("allowed", [0, None], ids=["spent", "not yet processed"])
def test_a_budget_blocks_an_eviction(cluster, admin, allowed):
    eviction = running_pod(admin)
    budget(admin, allowed)
    assert cluster.evict(eviction) == "blocked"
    assert cluster.pods_on("node-1")[0].deleted_at is None


def test_a_pod_under_two_budgets_is_refused(cluster, admin):
    eviction = running_pod(admin)
    budget(admin, 1, "one")
    budget(admin, 1, "two")
    with pytest.raises(Refused, match="more than one PodDisruptionBudget"):
        cluster.evict(eviction)


def test_a_new_pod_with_the_same_name_is_not_evicted(cluster, admin):
    eviction = running_pod(admin)
    admin.delete(f"{PODS}/web", gracePeriodSeconds=0)
    assert cluster.evict(eviction) == "gone"
    running_pod(admin)
    assert cluster.evict(eviction) == "gone"
    assert cluster.pods_on("node-1")[0].deleted_at is None


def test_an_eviction_in_a_namespace_being_deleted_is_for_later(cluster, admin):
    admin.create("/api/v1/namespaces", {"metadata": {"name": "closing"}})
    pods = "/api/v1/namespaces/closing/pods"
    uid = admin.create(pods, pod(metadata={"namespace": "closing"}))["metadata"]["uid"]
    admin.delete("/api/v1/namespaces/closing")
    with pytest.raises(TryLater, match="being terminated"):
        for _ in range(100):
            # Admission learns of the deletion from a cache of its own.
            cluster.evict(Eviction("closing", "absent", uid, 0))
            time.sleep(0.05)
    admin.delete(pods)


def test_a_config_map_is_written_only_at_the_version_read_and_keeps_its_metadata(cluster, admin):
    new = ConfigMap("kube-system", "nodetide-state", {"a": "1", "b": "2"})
    assert cluster.read_config_map("kube-system", "nodetide-state") is None
    created = cluster.write_config_map(new)
    admin.patch(f"{CONFIG_MAPS}/nodetide-state", {"metadata": {"labels": {"team": "x"}}})
    for stale in (new, created):
        with pytest.raises(Conflict):
            cluster.write_config_map(stale)
    read = cluster.read_config_map("kube-system", "nodetide-state")
    written = cluster.write_config_map(replace(read, data={"a": "3"}))
    stored = admin.get(f"{CONFIG_MAPS}/nodetide-state")
    assert (stored["data"], stored["metadata"]["labels"]) == ({"a": "3"}, {"team": "x"})
    admin.delete(f"{CONFIG_MAPS}/nodetide-state")
    with pytest.raises(Conflict):
        cluster.write_config_map(written)


def test_a_lease_is_taken_renewed_and_released(cluster):
    wanted = Lease("kube-system", "cluster-autoscaler", "me", 15, 1.8e9, 1.8e9 + 0.25, 3)
    assert cluster.read_lease("kube-system", "cluster-autoscaler") is None
    taken = cluster.write_lease(wanted)
    assert replace(taken, resource_version=None) == wanted
    renewed = cluster.write_lease(replace(taken, renewed_at=1.8e9 + 5))
    for stale in (wanted, taken):
        with pytest.raises(Conflict):
            cluster.write_lease(stale)
    released = cluster.write_lease(replace(renewed, holder="", duration_seconds=0))
    assert released.holder == ""
    assert cluster.read_lease("kube-system", "cluster-autoscaler") == released


def test_a_renewal_is_one_call_and_keeps_what_others_put_on_the_lease(cluster, admin, tap):
    admin.create(LEASES, {"metadata": {"name": "cluster-autoscaler", "labels": {"team": "x"}}})
    lease = cluster.read_lease("kube-system", "cluster-autoscaler")
    for at in (1.8e9, 1.8e9 + 5):
        lease = cluster.write_lease(replace(lease, holder="me", renewed_at=at))
    assert tap.methods == ["GET", "PUT", "PUT"]
    assert admin.get(f"{LEASES}/cluster-autoscaler")["metadata"]["labels"] == {"team": "x"}


def test_what_the_role_lacks_is_named(cluster):
    with pytest.raises(Refused, match=r"get configmaps other in namespace default.*rbac\.yaml"):
        cluster.read_config_map("default", "other")


@pytest.mark.parametrize(
    ("immutable", "text", "cause"),
    [(True, "new", "immutable"), (False, "x" * 2**21, "Too long")],
    ids=["immutable", "too large"],
)
def test_a_config_map_that_cannot_take_the_data_is_refused(cluster, admin, immutable, text, cause):
    admin.create(CONFIG_MAPS, {"metadata": {"name": "nodetide-state"}, "immutable": immutable})
    stored = cluster.read_config_map("kube-system", "nodetide-state")
    with pytest.raises(Refused, match=cause):
        cluster.write_config_map(replace(stored, data={"state": text}))


def test_a_webhook_that_is_down_makes_writes_and_evictions_try_later(cluster, admin):
    eviction = running_pod(admin)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    webhook = {
        "name": "down.example.com",
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "rules": [rule | {"resources": ["configmaps", "pods/eviction"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }

    def wait_until_in_force(wanted):
        for _ in range(500):
            try:
                admin.create(CONFIG_MAPS, {"metadata": {"name": "probe"}}, dryRun="All")
                in_force = False
            except ApiError:
                in_force = True
            if in_force == wanted:
                return
            time.sleep(0.02)

    admin.create(WEBHOOKS, {"metadata": {"name": "down"}, "webhooks": [webhook]})
    try:
        wait_until_in_force(True)
        with pytest.raises(TryLater, match="failed calling webhook"):
            cluster.write_config_map(ConfigMap("kube-system", "nodetide-state"))
        with pytest.raises(TryLater, match="failed calling webhook"):
            cluster.evict(eviction)
    finally:
        admin.delete(WEBHOOKS)
        wait_until_in_force(False)


def test_a_wrong_token_is_refused(plane):
    connection = from_token(plane.url, plane.certificate_authority.read_text(), lambda: "wrong")
    with pytest.raises(Refused, match="does not accept the credentials"):
        LiveCluster(connection, WallClock()).observe()


def test_a_dump_gives_the_same_view_and_holds_no_secret(cluster, admin):
    secretive = container(
        requests={"cpu": "1"},
        command=["run", "hunter2"],
        args=["--password=hunter2"],
        env=[{"name": "PASSWORD", "value": "hunter2"}],
    )
    notes = {"annotations": {"applied": "hunter2", "nodetide/note": "kept"}}
    autoscaler = container(command=["./cluster-autoscaler", "--token=hunter2"])
    helper = secretive | {"name": "init"}
    admin.create(PODS, pod(metadata=notes, containers=[secretive], initContainers=[helper]))
    admin.create(PODS, pod("autoscaler", containers=[autoscaler]))
    admin.create(NODES, node(metadata=notes))
    admin.create(DAEMON_SETS, daemon_set(containers=[secretive]))
    budget(admin, 1)

    text = json.dumps(cluster.dump())

    assert "hunter2" not in text
    restored = view_of(json.loads(text))
    assert comparable(restored) == comparable(cluster.observe())
    assert names(each for each in restored.pods if each.is_cluster_autoscaler) == ["autoscaler"]


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"containers": [container(limits={"cpu": "2", "example.com/dongle": "1"})]},
        {"initContainers": [container("side", restartPolicy="Always"), container("init")]},
        {"runtimeClassName": "sandboxed"},
        {"priorityClassName": "system-node-critical"},
        {"hostNetwork": True, "containers": [container(ports=[{"containerPort": 9100}])]},
        {"resources": {"limits": {"cpu": "3", "memory": "3Gi"}}},
    ],
    ids=lambda spec: "-".join(spec) or "plain",
)
def test_a_daemon_sets_shape_is_that_of_the_pod_which_the_server_admits(cluster, admin, spec):
    limits = [{"type": "Container", "defaultRequest": {"cpu": "50m"}, "max": {"memory": "1Gi"}}]
    admin.create(LIMIT_RANGES, {"metadata": {"name": "defaults"}, "spec": {"limits": limits}})
    runtime = {"handler": "runsc", "overhead": {"podFixed": {"cpu": "250m"}}}
    runtime["scheduling"] = {"nodeSelector": {"sandbox": "yes"}}
    admin.create(RUNTIME_CLASSES, {"metadata": {"name": "sandboxed"}, **runtime})
    template = admin.create(DAEMON_SETS, daemon_set(**spec))["spec"]["template"]
    # Admission reads LimitRanges from a cache of its own.
    for _ in range(100):
        if admin.create(PODS, pod(), dryRun="All")["spec"]["containers"][0]["resources"]:
            break
        time.sleep(0.05)
    admin.create(PODS, pod(metadata=template["metadata"], **template["spec"]))

    seen = cluster.observe()

    # The controller, not admission, adds the tolerations.
    foreseen, admitted = (
        asdict(replace(each.shape, tolerations=())) for each in (*seen.daemon_sets, *seen.pods)
    )
    assert foreseen == admitted


def change_something(admin, chance):
    name = f"item-{chance.randrange(4)}"
    template = daemon_set(name)["spec"]
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    asking = [container(requests={"cpu": f"{chance.randrange(1, 900)}m"})]
    driver = {"name": "csi", "nodeID": name, "allocatable": {"count": chance.randrange(1, 30)}}
    path, fresh = chance.choice(
        [
            (PODS, pod(name, containers=asking)),
            (PODS, pod(name, containers=asking, nodeName="item-0")),
            (NODES, node(name)),
            (CSI_NODES, {"spec": {"drivers": [driver]}}),
            (DAEMON_SETS, daemon_set(name, containers=asking)),
            (REPLICA_SETS, {"spec": template | {"replicas": chance.randrange(9)}}),
            (BUDGETS, {"spec": {"minAvailable": 1, "selector": template["selector"]}}),
            (CLAIMS, {"spec": size}),
        ]
    )
    if not admin.list(path, fieldSelector=f"metadata.name={name}"):
        admin.create(path, fresh | {"metadata": {"name": name}})
    elif chance.random() < 0.4:
        admin.delete(f"{path}/{name}", gracePeriodSeconds=chance.choice([0, 30]))
    else:
        admin.patch(f"{path}/{name}", {"metadata": {"labels": {"n": str(chance.randrange(99))}}})


@pytest.mark.parametrize("seed", [1, 2])
def test_warm_and_cold_views_agree_whatever_happens_to_the_watches(
    cluster, admin, plane, tap, seed
):
    chance = random.Random(seed)
    cluster.observe()
    for _ in range(15):
        for _ in range(chance.randrange(12)):
            change_something(admin, chance)
        wait_for_caches(plane)
        tap.spoil = chance.choices(["expire", "drop", None], k=chance.randrange(6))
        if chance.random() < 0.5:
            next_invocation(cluster)
        if chance.random() < 0.3:
            cluster.wait_for_pods(0.02)
        assert comparable(cluster.observe()) == comparable(cold_view(plane))


def test_nothing_is_relisted_where_etcd_reports_progress(start_control_plane, monkeypatch):
    """As on kubeadm's clusters, each kind's version then rises with any write to any other."""
    run = ControlPlane._run

    def reporting(self, program, *flags):
        extra = ["--experimental-watch-progress-notify-interval=200ms"] * (program == "etcd")
        run(self, program, *flags, *extra)

    monkeypatch.setattr(ControlPlane, "_run", reporting)
    with start_control_plane(scheduler=False, controllers=False) as plane:
        connection = from_kubeconfig(str(plane.kubeconfig), None)
        cluster = LiveCluster(connection, WallClock())
        cluster.observe()
        written = plane.admin.create(NODES, node())["metadata"]["resourceVersion"]
        for _ in range(500):
            cached = plane.admin.get(PODS, resourceVersion=0)["metadata"]["resourceVersion"]
            if int(cached) >= int(written):
                break
            time.sleep(0.05)
        assert int(cached) >= int(written)
        tap = Tap(connection)
        assert names(cluster.observe().nodes) == ["node-1"]
        assert tap.listed == []
