"""From Kubernetes JSON to the cluster view."""

import msgspec
import pytest
import yaml

from nodetide.cluster.cache.store import ObjectStore, view_of
from nodetide.cluster.kinds import KINDS
from nodetide.cluster.redaction import redacted
from nodetide.cluster.wire import pods as wire
from nodetide.model.errors import BadInput
from nodetide.model.pods import HostPort, InlineVolume, Owner
from nodetide.model.resources import GIB, LARGEST, MIB
from nodetide.model.selectors import Requirement, Toleration
from tests.cluster.objects import UNSCHEDULABLE, container, daemon_set, names, node, pod, view
from tests.support.data import DATA, needs_data

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def decoded(**fields):
    return view(pods=[pod(**fields)]).pods[0]


def cpu(amount, name="main", **fields):
    return container(name, {"cpu": amount}, **fields)


def sidecar(amount, name="side"):
    return cpu(amount, name, restartPolicy="Always")


def named(name, **fields):
    return {"metadata": {"name": name, "namespace": "default", "uid": name}, **fields}


def owned_by(kind, version="apps/v1"):
    reference = {"apiVersion": version, "kind": kind, "name": "o", "uid": "u", "controller": True}
    return {"ownerReferences": [reference]}


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [cpu("1"), cpu("250m", "b")]}, 1250),
        ({"initContainers": [cpu("3", "a"), cpu("2", "b")]}, 3000),
        ({"initContainers": [cpu("500m", "a")]}, 1000),
        ({"initContainers": [sidecar("200m")]}, 1200),
        ({"initContainers": [sidecar("200m"), cpu("2", "after")]}, 2200),
        ({"initContainers": [cpu("2", "before"), sidecar("200m")]}, 2000),
        ({"initContainers": [cpu("2", "a")], "overhead": {"cpu": "100m"}}, 2100),
        ({"resources": {"requests": {"cpu": "4"}}, "overhead": {"cpu": "100m"}}, 4100),
        ({"containers": [cpu("500u"), cpu("500u", "b")]}, 1),
    ],
)
def test_requests_add_up_as_the_scheduler_adds_them(spec, millicores):
    assert decoded(**{"containers": [cpu("1")], **spec}).shape.requests == {"cpu": millicores}


def test_each_resource_has_its_own_peak_and_zeros_are_dropped():
    main = container(requests={"cpu": "2", "memory": "1Gi", "nvidia.com/gpu": "0"})
    init = container("init", {"cpu": "1", "memory": "2Gi"})
    shape = decoded(containers=[main], initContainers=[init]).shape
    assert shape.requests == {"cpu": 2000, "memory": 2 * GIB}


def test_pod_level_requests_replace_only_the_resources_that_they_name():
    main = container(requests={"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": "1"})
    shape = decoded(containers=[main], resources={"requests": {"memory": "4Gi"}}).shape
    assert shape.requests == {"cpu": 1000, "memory": 4 * GIB, "nvidia.com/gpu": 1}


@pytest.mark.parametrize(
    ("asked", "allocated", "actual", "reason", "millicores"),
    [
        ("2", "1", "1", "Deferred", 2000),
        ("1", "1", "2", None, 2000),
        ("1", "3", "2", None, 3000),
        ("64", "1", "1", "Infeasible", 1000),
    ],
)
def test_a_pod_in_mid_resize_holds_the_most_it_may_get(
    asked, allocated, actual, reason, millicores
):
    held = {"allocatedResources": {"cpu": allocated}, "resources": {"requests": {"cpu": actual}}}
    pending = [{"type": "PodResizePending", "status": "True", "reason": reason}] if reason else []
    status = {"containerStatuses": [{"name": "main", **held}], "conditions": pending}
    assert decoded(containers=[cpu(asked)], status=status).shape.requests == {"cpu": millicores}

    whole = decoded(resources={"requests": {"cpu": asked}}, status={**held, "conditions": pending})
    assert whole.shape.requests["cpu"] == millicores


def test_a_pod_level_status_replaces_only_what_the_pod_level_spec_names():
    held = {"cpu": "500m", "memory": "4Gi"}
    growing = pod(
        containers=[container(requests={"cpu": "2"})],
        resources={"requests": {"memory": "4Gi"}},
        status={"allocatedResources": held, "resources": {"requests": held}},
    )
    assert view(pods=[growing]).pods[0].shape.requests["cpu"] == 2000


def test_replicas_at_different_steps_of_a_pod_level_resize_hold_different_amounts():
    pods = [
        pod(f"p{n}", resources={"requests": {"cpu": "1"}}, status={"resources": {"requests": held}})
        for n, held in enumerate([{"cpu": "2"}, {"cpu": "1"}])
    ]
    assert [each.shape.requests["cpu"] for each in view(pods=pods).pods] == [2000, 1000]


def test_a_pods_own_status_counts_only_if_it_has_requests_of_its_own():
    held = {"cpu": "3", "memory": "2Gi"}
    status = {"allocatedResources": held, "resources": {"requests": held}}
    main = [container(requests={"cpu": "1", "memory": "1Gi"})]

    assert decoded(containers=main, status=status).shape.requests == {"cpu": 1000, "memory": GIB}
    shape = decoded(containers=main, resources={"requests": {"cpu": "2"}}, status=status).shape
    assert shape.requests == {"cpu": 3000, "memory": GIB}


@pytest.mark.parametrize(
    ("spelling", "amount"),
    [
        *((f"3{unit}", 3 * 1000**power) for power, unit in enumerate("kMGTPE", start=1)),
        *((f"3{unit}i", 3 * 1024**power) for power, unit in enumerate("KMGTPE", start=1)),
        *((each, 1500) for each in ("1500", "+1500", "1500.", "01500", "1.5k", "1.5e3", "15E2")),
        *((each, 1500) for each in ("15e+2", "15000e-1", "1500000m", "1500000000u", 1500, 1.5e3)),
        (".5Ki", 512),
        ("1.5Gi", 1536 * MIB),
        ("1n", 1),
        ("1001m", 2),
        ("9Ei", LARGEST),
        ("1e999999999", LARGEST),
    ],
)
def test_every_spelling_of_a_quantity_is_read(spelling, amount):
    shape = decoded(containers=[container(requests={"memory": spelling})]).shape
    assert shape.requests == {"memory": amount}


@pytest.mark.parametrize("spelling", ["", "1K", "1ki", "1 Gi", "1GB", "1e", "1e1.5", "0x10", "NaN"])
def test_a_malformed_quantity_in_a_snapshot_is_named_with_its_pod(spelling):
    with pytest.raises(BadInput, match=r"pods 'default/web': container main: .*requests\.cpu"):
        decoded(containers=[cpu(spelling)])


def test_a_snapshot_without_a_kind_is_not_an_empty_cluster():
    with pytest.raises(BadInput, match="nodes are missing"):
        view_of({kind: [] for kind in KINDS if kind != "nodes"})


def test_replicas_share_a_shape_and_others_do_not():
    others = [pod("c", metadata={"labels": {"a": "b"}}), pod("d", containers=[cpu("1")])]
    pods = view(pods=[pod("a"), pod("b", nodeName="node-1"), *others]).pods
    assert pods[0].shape is pods[1].shape
    assert len({each.shape for each in pods}) == 3


def test_only_the_schedulers_verdict_makes_a_pod_unschedulable():
    gated = {
        "conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}]
    }
    verdicts = [decoded(status=each).unschedulable for each in (UNSCHEDULABLE, gated, {})]
    assert verdicts == [True, False, False]


def test_a_custom_kind_is_not_taken_for_the_built_in_one_of_the_same_name():
    custom = decoded(metadata=owned_by("DaemonSet", "apps.kruise.io/v1alpha1"))
    assert custom.owner == Owner("DaemonSet.apps.kruise.io", "o", "u")
    assert decoded(metadata=owned_by("DaemonSet")).is_daemon


def test_a_running_daemon_is_not_pinned_to_its_node_but_a_pending_one_is():
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-1"]}]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
    daemon = {"metadata": owned_by("DaemonSet"), "affinity": affinity}
    assert decoded(**daemon, nodeName="node-1").shape.node_terms is None
    assert decoded(**daemon).shape.node_terms[0].fields[0].values == ("node-1",)


def pinned_to(*nodes, operator="In"):
    fields = [{"key": "metadata.name", "operator": operator, "values": [each]} for each in nodes]
    terms = [{"matchFields": [each]} for each in fields]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


KRUISE = owned_by("DaemonSet", "apps.kruise.io/v1alpha1")
AGENT = owned_by("Agent", "example.com/v1")
DAEMON_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": effect}
    for effect, keys in {
        "NoExecute": ("not-ready", "unreachable"),
        "NoSchedule": ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"),
    }.items()
    for key in keys
]


@pytest.mark.parametrize(
    ("owner", "tolerations"),
    [
        (KRUISE, []),
        (owned_by("ExtendedDaemonSetReplicaSet", "datadoghq.com/v1alpha1"), []),
        (AGENT, DAEMON_TOLERATIONS),
    ],
)
def test_another_controllers_daemon_is_a_daemon(owner, tolerations):
    daemon = {"metadata": owner, "tolerations": tolerations, "affinity": pinned_to("node-1")}
    running, waiting = decoded(**daemon, nodeName="node-1"), decoded(**daemon)
    assert (running.is_daemon, waiting.is_daemon) == (True, True)
    assert running.shape.node_terms is None
    assert waiting.shape.node_terms[0].fields[0].values == ("node-1",)


@pytest.mark.parametrize(
    ("owner", "tolerations", "affinity"),
    [
        (owned_by("VirtualMachineInstance", "kubevirt.io/v1"), [], pinned_to("node-1")),
        (owned_by("BroadcastJob", "apps.kruise.io/v1alpha1"), [], pinned_to("node-1")),
        (AGENT, [{"operator": "Exists"}], pinned_to("node-1")),
        (AGENT, DAEMON_TOLERATIONS[:2], pinned_to("node-1")),
        (AGENT, DAEMON_TOLERATIONS, {}),
        (owned_by("Job", "batch/v1"), DAEMON_TOLERATIONS, pinned_to("node-1")),
        ({}, DAEMON_TOLERATIONS, pinned_to("node-1")),
        (KRUISE, [], pinned_to("node-1", "node-2")),
        (KRUISE, [], pinned_to("node-2")),
        (KRUISE, [], pinned_to("node-2", operator="NotIn")),
    ],
)
def test_work_that_only_looks_like_a_daemon_is_not_one(owner, tolerations, affinity):
    seen = decoded(metadata=owner, tolerations=tolerations, affinity=affinity, nodeName="node-1")
    assert not seen.is_daemon
    assert (seen.shape.node_terms is not None) == bool(affinity)


def through_a_snapshot(source):
    return redacted(msgspec.convert(source, wire.Pod))


@pytest.mark.parametrize("stored", [dict, through_a_snapshot])
def test_a_pod_preempts_unless_its_policy_is_never(stored):
    policies = ({}, {"preemptionPolicy": "Never"}, {"preemptionPolicy": "PreemptLowerPriority"})
    pods = [stored(pod(f"web-{number}", **each)) for number, each in enumerate(policies)]
    assert [each.shape.preempts for each in view(pods=pods).pods] == [True, False, True]


@pytest.mark.parametrize("stored", [dict, through_a_snapshot])
@pytest.mark.parametrize(
    ("node_name", "message", "kept"),
    [
        ("", "0/3 nodes are available", "0/3 nodes are available"),
        ("", "x" * 5000, "x" * 1021 + "..."),
        ("node-1", "0/3 nodes are available", ""),
    ],
    ids=["unbound", "long", "bound"],
)
def test_the_schedulers_message_is_kept_while_the_pod_is_unbound(stored, node_name, message, kept):
    status = {"conditions": [UNSCHEDULABLE["conditions"][0] | {"message": message}]}
    source = stored(pod(status=status, nodeName=node_name))
    assert view(pods=[source]).pods[0].scheduler_message == kept


def test_a_snapshot_leaves_out_other_conditions_messages():
    gate = {"type": "example.com/gate", "status": "False"}
    stored = through_a_snapshot(pod(status={"conditions": [gate | {"message": "token=secret"}]}))
    assert stored["status"]["conditions"] == [gate]


def test_volumes_are_sorted_into_claims_local_storage_and_disks():
    seen = decoded(
        volumes=[
            {"name": "data", "persistentVolumeClaim": {"claimName": "claim"}},
            {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}},
            {"name": "tmp", "emptyDir": {}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
            {"name": "host", "hostPath": {"path": "/var"}},
            {"name": "disk", "awsElasticBlockStore": {"volumeID": "aws://us-east-1a/vol-1"}},
            {"name": "key", "secret": {"secretName": "key"}},
        ]
    )
    assert (seen.claims, seen.local_volumes) == (("claim", "web-scratch"), ("tmp", "host"))
    assert seen.host_paths == ("host",)
    disk = InlineVolume("awsElasticBlockStore", "vol-1", False, "ebs.csi.aws.com")
    assert seen.shape.inline_volumes == (disk,)


@pytest.mark.parametrize(
    ("source", "local"),
    [({"local": {"path": "/a"}}, True), ({"hostPath": {"path": "/a"}}, True), ({"nfs": {}}, False)],
)
def test_a_volume_on_a_nodes_own_disk_is_local(source, local):
    assert view(persistentvolumes=[named("v", spec=source)]).storage.volumes["v"].local is local


def test_a_protection_is_kept_however_its_key_is_spelt():
    kept = {
        "Cluster-Autoscaler.kubernetes.io/Safe-To-Evict": "false",
        "cluster_autoscaler.kubernetes.io/scale_down_disabled": "true",
        "karpenter.sh/Do_Not_Disrupt": "true",
    }
    metadata = {"annotations": kept | {"example.com/password": "secret"}}
    seen = view(pods=[pod(metadata=metadata)], nodes=[node(metadata=metadata)])
    assert seen.pods[0].annotations == seen.nodes[0].annotations == kept


def test_only_hard_spread_counts_and_its_label_keys_narrow_the_selector():
    hard = {"topologyKey": "zone", "maxSkew": 1, "labelSelector": {}, "matchLabelKeys": ["rev"]}
    soft = hard | {"whenUnsatisfiable": "ScheduleAnyway"}
    seen = decoded(metadata={"labels": {"rev": "7"}}, topologySpreadConstraints=[hard, soft])
    (spread,) = seen.shape.spread
    assert spread.selector.requirements == (Requirement("rev", "In", ("7",)),)


def test_a_daemon_set_gains_the_controllers_tolerations_and_its_host_ports():
    serving = [container(ports=[{"containerPort": 9100}])]
    sets = [daemon_set("plain"), daemon_set("host", hostNetwork=True, containers=serving)]
    plain, host = (each.shape for each in view(daemonsets=sets).daemon_sets)
    assert (
        Toleration("node.kubernetes.io/not-ready", "Exists", "", "NoExecute") in plain.tolerations
    )
    extra = set(host.tolerations) - set(plain.tolerations)
    assert [each.key for each in extra] == ["node.kubernetes.io/network-unavailable"]
    assert host.host_ports == (HostPort(9100),)


def test_a_daemon_set_follows_the_limit_range_of_its_own_namespace():
    store = ObjectStore()
    store.put("daemonsets", daemon_set(containers=[container(limits={"cpu": "1"})]))
    before = store.view()
    for namespace, memory in (("default", "64Mi"), ("other", "1Gi")):
        limits = [{"type": "Container", "defaultRequest": {"cpu": "10m", "memory": memory}}]
        metadata = {"name": memory, "namespace": namespace}
        store.put("limitranges", {"metadata": metadata, "spec": {"limits": limits}})
    assert store.view().daemon_sets[0].shape.requests == {"cpu": 1000, "memory": 64 * MIB}
    assert before.daemon_sets[0].shape.requests == {"cpu": 1000}


@needs_data
def test_published_daemon_sets_are_read():
    files = [DATA / "manifests" / name for name in ("aws-node.yaml", "node-exporter.yaml")]
    found = [each for file in files for each in yaml.safe_load_all(file.read_text()) if each]
    sets = view(daemonsets=[each for each in found if each["kind"] == "DaemonSet"]).daemon_sets
    assert names(sets) == ["aws-node", "node-exporter"]
    assert all(each.shape.requests["cpu"] > 0 and each.shape.host_ports for each in sets)


@pytest.mark.parametrize(
    ("image", "command", "expected"),
    [
        ("registry.test/autoscaling/cluster-autoscaler:v1.34.0", [], True),
        ("registry.test:5000/oracle/oci-cluster-autoscaler@sha256:00", [], True),
        ("cluster-autoscaler-arm64:v1", [], True),
        ("renamed:1", ["./cluster-autoscaler", "--v=4"], True),
        ("renamed:1", ["sh", "-c", "cd /; exec /cluster-autoscaler --v=4"], True),
        ("pause:3.9", [], False),
        ("cluster-autoscaler-operator:1", [], False),
        ("cluster-proportional-autoscaler:1", [], False),
        ("cluster-autoscaler/pause:1", [], False),
        ("cluster-autoscaler:v1", ["sleep", "infinity"], False),
        ("kubectl:1", ["kubectl", "logs", "deploy/cluster-autoscaler"], False),
    ],
)
def test_cluster_autoscaler_is_known_by_what_it_runs(image, command, expected):
    running = [container(image=image, command=command)]
    seen = decoded(name="cluster-autoscaler", containers=running)
    assert seen.is_cluster_autoscaler is expected


@pytest.mark.parametrize(
    ("true", "ready"),
    [(["Ready"], True), ([], False), (["Ready", "NetworkUnavailable"], False)],
)
def test_a_node_is_ready_only_if_it_can_take_pods(true, ready):
    conditions = [{"type": each, "status": "True"} for each in true]
    assert view(nodes=[node(status={"conditions": conditions})]).nodes[0].ready is ready


def test_a_claim_is_bound_only_once_the_controller_says_so():
    spec = {"volumeName": "pv", "resources": {"requests": {"storage": "5Gi"}}}
    done = {"name": "done", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claims = [named("early", spec=spec), {"metadata": done, "spec": spec}]
    seen = view(persistentvolumeclaims=claims).storage.claims
    assert (seen["default/early"].bound, seen["default/done"].bound) == (False, True)
    assert seen["default/done"].size == 5 * GIB


def test_controllers_are_counted_by_uid_even_at_zero():
    seen = view(
        replicasets=[named("idle", spec={"replicas": 0})],
        jobs=[named("batch", spec={"parallelism": 4})],
    )
    assert seen.controllers == {"idle": 0, "batch": 4}
