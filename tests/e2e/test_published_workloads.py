from collections import Counter

import yaml

from nodetide.model import keys
from nodetide.sandbox.objects import name_of, owner_of
from tests.support.data import DATA, needs_data
from tests.support.live import FAST_SCALE_DOWN

FLAGS = (
    *FAST_SCALE_DOWN,
    "--balance-similar-node-groups",
    "--skip-nodes-with-local-storage=false",
    "--max-drain-parallelism=10",
)
MONITORING = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "monitoring"}}


def load(*names):
    texts = ((DATA / "manifests" / f"{name}.yaml").read_text() for name in names)
    return [each for text in texts for each in yaml.safe_load_all(text) if each]


def replicas(manifests):
    kinds = ("Deployment", "StatefulSet")
    return sum(each["spec"].get("replicas", 1) for each in manifests if each["kind"] in kinds)


def all_running(live, workloads, daemons):
    """Every replica, a pod of each DaemonSet on every node, and no node coming or going."""
    nodes = len(live.nodes())
    by_daemon = Counter(owner_of(pod)["kind"] == "DaemonSet" for pod in live.running())
    expected = Counter({False: replicas(workloads), True: len(daemons) * nodes})
    return by_daemon == expected and nodes == sum(live.sizes().values())


@needs_data
def test_published_workloads_go_from_no_nodes_to_all_running_and_back(live):
    for zone in "abc":
        live.world.aws.add_group(zone, (0, 0, 20), instance_type="m5.2xlarge", zones=zone)
    daemons = load("aws-node", "node-exporter")
    applications = load("online-boutique", "argo-cd-ha", "kube-prometheus")
    spread = load("karpenter-spread-zone", "karpenter-spread-hostname-zone")
    spread[0]["spec"]["replicas"] = 9  # It is published with none.
    live.admin.apply([MONITORING, *daemons, *applications, *spread])
    live.wait_for(lambda: len(live.pending()) >= replicas(spread))

    live.passes_until(lambda: all_running(live, applications + spread, daemons), *FLAGS)

    zones = {name_of(node): node["metadata"]["labels"][keys.ZONE] for node in live.nodes()}
    by_zone = Counter(zones[pod["spec"]["nodeName"]] for pod in live.running("zone-spread"))
    assert list(by_zone.values()) == [3, 3, 3]
    # A node holds seven of the 59 one-CPU pods, so nine is the least; allow a spare in each zone.
    assert 9 <= sum(len(group.launched) for group in live.world.aws.groups.values()) <= 12

    # Three Redis replicas that refuse to share a node are all that needs more than one.
    live.delete(spread)
    live.passes_until(
        lambda: len(live.nodes()) == 3 and all_running(live, applications, daemons), *FLAGS
    )
    assert "evict" in live.log

    live.delete(applications)
    live.passes_until(lambda: not any(live.sizes().values()), *FLAGS)
    live.wait_for(lambda: not live.nodes() and not live.pods())
