"""A steered burst on the real scheduler, and the policy that confines the patches."""

from collections import Counter
from dataclasses import replace

import pytest

from nodetide.cluster.client.connection import from_token
from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.instances import NodeProfile
from nodetide.sandbox.objects import name_of
from nodetide.settings import Settings
from tests.support.live import Driver, deployment
from tests.support.steering import BURST
from tools.admin import AdminClient, ApiError
from tools.deploy import rbac
from tools.rbac import manifests_for
from tools.sandbox.live import LiveWorld

PODS = "/api/v1/namespaces/default/pods"
BOTH = Settings(steer_placement=True, patch_pods=True)
"""As the release's rbac-patch-pods.yaml has them."""
OURS = {"key": keys.HOLD_TAINT, "operator": "Equal", "value": "1", "effect": "NoSchedule"}


@pytest.fixture(scope="module")
def live(start_control_plane, tmp_path_factory):
    folder = tmp_path_factory.mktemp("steering")
    with start_control_plane(taints_new_nodes=True) as plane, LiveWorld(plane) as world:
        plane.apply_rbac(rbac.write(manifests_for(BOTH), folder))
        yield Driver(world, folder / "nodetide.log")


def test_each_pod_lands_as_planned_and_the_daemon_sets_still_fit(live):
    """The first node is Ready while the others' small pods are pending, and would fit on it."""
    profile = NodeProfile(join_seconds=0, not_ready_seconds=600)
    group = live.world.aws.add_group("g", (0, 0, 9), node=profile)
    everywhere = [{"operator": "Exists"}]
    burst = {"large": BURST["large"], "small": (4, "500m")}
    live.admin.apply(
        [
            manifests.workload("cni", kind="DaemonSet", cpu="50m", tolerations=everywhere),
            manifests.workload("logs", kind="DaemonSet", cpu="600m"),
            *(deployment(app, replicas, cpu=cpu) for app, (replicas, cpu) in burst.items()),
        ]
    )
    live.wait_for(lambda: len(live.pending()) == 8)

    def held():
        return [
            node for node in live.nodes() if "hold" in str(node["spec"]) + str(node["metadata"])
        ]

    with live.nodetide("--steer-placement", "--scan-interval=5m"):
        live.wait_for(lambda: len(held()) == 4)
        first, *others = group.instances
        first.node = replace(profile, not_ready_seconds=0)
        live.wait_for(lambda: len(held()) == 3)
        for instance in others:
            instance.node = first.node
        live.wait_for(lambda: len(live.running()) == 16 and not held())

    pods = sorted(
        (pod["metadata"]["labels"]["app"], pod["spec"]["nodeName"]) for pod in live.pods()
    )
    assert Counter(pods).most_common(1)[0][1] == 1 and len(group.launched) == 4
    assert not any(node["spec"].get("unschedulable") for node in live.nodes())
    assert "ERROR" not in live.log and "Ready for 20 s" not in live.log


def test_the_policy_allows_only_our_toleration_on_an_unbound_pod(live):
    plane = live.world.plane
    token = (plane.directory / "tokens.csv").read_text().splitlines()[1].partition(",")[0]
    us = AdminClient(from_token(plane.url, plane.certificate_authority.read_text(), lambda: token))
    spec = {"containers": [{"name": "main", "image": "pause"}], "schedulerName": "nobody"}
    unbound, bound = (
        live.admin.create(PODS, {"metadata": {"generateName": "p-"}, "spec": spec | more})
        for more in ({}, {"nodeName": "somewhere"})
    )
    present = unbound["spec"]["tolerations"]

    def patch(pod, tolerations, spec=(), **metadata):
        change = {"metadata": metadata, "spec": {"tolerations": tolerations, **dict(spec)}}
        return us.patch(f"{PODS}/{name_of(pod)}?dryRun=All", change)

    steered = [*present, OURS]
    assert patch(unbound, steered)["spec"]["tolerations"] == steered
    for refused in (
        lambda: patch(bound, steered),
        lambda: patch(unbound, [*present, OURS | {"key": "dedicated"}]),
        lambda: patch(unbound, [*present, {"operator": "Exists"}]),
        lambda: patch(unbound, [*(each | {"tolerationSeconds": 1} for each in present), OURS]),
        lambda: patch(unbound, steered, {"containers": [{"name": "main", "image": "other"}]}),
        lambda: patch(unbound, steered, {"activeDeadlineSeconds": 1}),
        lambda: patch(unbound, steered, labels={keys.TEMPLATE_HASH: "other"}),
        lambda: patch(unbound, steered, annotations={keys.RELEASED: "{}"}),
    ):
        with pytest.raises(ApiError, match="nodetide may") as refusal:
            refused()
        assert refusal.value.status == 403
