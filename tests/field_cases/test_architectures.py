"""A workload stays on the CPU architecture that it is known to run on."""

import pytest

from nodetide.model import keys
from tests.support.embedded import BIG, QUICK, codes, evictions, occupy

pytestmark = pytest.mark.parametrize("fresh", [True])

_EITHER = {"matchExpressions": [{"key": keys.ARCH, "operator": "In", "values": ["amd64", "arm64"]}]}
_REQUIRED = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [_EITHER]}}
CONSENT = {"affinity": {"nodeAffinity": _REQUIRED}}


@pytest.mark.parametrize(
    ("pod", "maximum", "sizes"),
    [
        ({}, 5, {"x86": 3, "arm": 0}),
        (CONSENT, 5, {"x86": 1, "arm": 2}),
        ({}, 2, {"x86": 2, "arm": 0}),
    ],
    ids=["silent", "consenting", "own group full"],
)
def test_cheaper_arm_nodes_are_added_only_for_replicas_that_consent(world, pod, maximum, sizes):
    world.aws.add_group("x86", (0, 1, maximum))
    world.aws.add_group("arm", instance_type="m6g.xlarge")
    occupy(world, world.node_names(), **pod)
    world.scale("busy", 3)

    world.invoke()

    assert world.sizes() == sizes


def test_a_pending_pod_that_no_group_of_its_architecture_could_run_gets_another(world):
    world.aws.add_group("x86", (0, 1, 5))
    world.aws.add_group("arm", instance_type="m6g.2xlarge")
    world.deploy("large", cpu="6")

    world.invoke()

    assert world.sizes() == {"x86": 1, "arm": 1}


@pytest.mark.parametrize("consents", [False, True])
def test_scale_down_moves_a_pod_to_another_architecture_only_if_it_consents(world, consents):
    (x86,) = world.aws.add_group("x86", (0, 1, 5)).instances
    (arm,) = world.aws.add_group("arm", (1, 1, 5), instance_type="m6g.xlarge").instances
    occupy(world, [arm.node_name], BIG)
    occupy(world, [x86.node_name], "100m", "app", **(CONSENT if consents else {}))
    world.configure(*QUICK)

    world.run(2, every=30)

    assert len(evictions(world)) == consents
    assert consents or codes(world, x86.node_name) == ["other-platform"]
