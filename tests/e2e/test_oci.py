from collections import Counter

import pytest

from nodetide.model import keys
from nodetide.sandbox.objects import name_of
from nodetide.sandbox.oci.oke_nodes import ON_VIRTUAL_NODES
from tests.support.live import FAST_SCALE_DOWN, deployment
from tools.sandbox.live import LiveOciWorld


@pytest.fixture
def empty_world(control_plane):
    return LiveOciWorld(control_plane)


def test_both_kinds_of_pool_go_from_zero_to_all_pods_running_and_back_beside_virtual_nodes(live):
    oci = live.world.oci
    oci.add_pool("managed", labels={"team": "web"})
    oci.add_pool("own", kind="instancepool", shape="VM.Standard.A1.Flex", ocpus=4, domains="2")
    live.world.add_virtual_nodes(2)
    virtual = live.nodes()
    workloads = [
        deployment("web", 2, cpu="3", nodeSelector={"team": "web"}),
        deployment("arm", 2, cpu="3", nodeSelector={keys.ARCH: "arm64"}),
    ]
    live.admin.apply([*workloads, deployment("webhook", 1, **ON_VIRTUAL_NODES)])
    live.wait_for(lambda: len(live.pending()) == 4 and live.running("webhook"))
    webhook = [name_of(pod) for pod in live.running("webhook")]

    # The virtual nodes alone would be far over both limits.
    flags = (*FAST_SCALE_DOWN, "--cores-total=0:16", "--max-nodes-total=4")
    live.passes_until(lambda: any(live.sizes().values()), *flags)
    live.wait_for(lambda: len(live.running()) == 5)
    assert live.sizes() == {"managed": 2, "own": 2}

    live.delete(workloads)
    with live.nodetide(*flags, "--watch-seconds=600", "--scan-interval=3s"):
        live.wait_for(lambda: len(live.nodes()) == 2)

    assert live.sizes() == {"managed": 0, "own": 0}
    assert live.nodes() == virtual
    assert [name_of(pod) for pod in live.running()] == webhook
    assert Counter(call.operation for call in oci.faults.writes) == {
        "UpdateNodePool": 1,
        "UpdateInstancePool": 1,
        "DeleteNode": 2,
        "DetachInstancePoolInstance": 2,
    }
