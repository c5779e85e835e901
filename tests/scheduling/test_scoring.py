"""The scoring strategy, from the flag or from EKS to the choice of a node."""

import msgspec
import pytest

from nodetide.cluster.kinds import ALL_KINDS
from nodetide.model.errors import BadInput
from nodetide.model.scoring import Scoring
from nodetide.runtime.snapshots import snapshot
from nodetide.sandbox.aws.moto_account import AwsError
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.settings import parse_settings
from tests.clouds.aws.stubbed import DISCOVERY, StubbedAws
from tests.planning.builders import GPU

WEIGHTED = Scoring("MostAllocated", (("cpu", 3), (GPU, 100)))


@pytest.mark.parametrize(
    ("text", "scoring"),
    [
        ("", None),
        ("mostallocated", Scoring("MostAllocated")),
        ("MostAllocated, nvidia.com/gpu = 100,cpu=3,", WEIGHTED),
        (str(WEIGHTED), WEIGHTED),
    ],
)
def test_the_flag_is_read_as_people_type_it(text, scoring):
    assert parse_settings([f"--scheduler-scoring={text}"]).scheduler_scoring == scoring


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("RequestedToCapacityRatio", "neither LeastAllocated nor MostAllocated"),
        ("MostAllocated,cpu", "needs a weight from 1 to 100"),
        ("MostAllocated,cpu=0", "needs a weight from 1 to 100"),
        ("MostAllocated,cpu=1,cpu=2", "named twice"),
        ("MostAllocated,gpu=1", "not a resource"),
    ],
)
def test_a_bad_flag_names_its_fault(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_settings([f"--scheduler-scoring={text}"])


def test_eks_is_asked_once_and_its_answer_outlasts_a_failure_and_a_snapshot():
    aws = StubbedAws()
    aws.add_group("workers")
    weights = [{"name": GPU, "weight": 100}, {"name": "cpu", "weight": 3}]
    fit = {"nodeResourcesFit": {"scoringStrategy": {"type": "MostAllocated", "resources": weights}}}
    assert aws.fleet(DISCOVERY, "--cluster-name=prod").scoring == Scoring()
    aws.answers["DescribeCluster"] = lambda _: {"cluster": {"kubeSchedulerConfig": fit}}
    aws.calls.clear()
    cloud = aws.cloud(DISCOVERY, "--cluster-name=prod")
    assert (cloud.read_fleet().scoring, aws.counts()["DescribeCluster"]) == (WEIGHTED, 1)

    aws.fail("DescribeCluster", AwsError("AccessDeniedException", "No.", 403))
    aws.clock.sleep(3600)
    fleet = cloud.read_fleet()
    assert any("cluster prod" in each for each in fleet.warnings)
    taken = snapshot.Snapshot(
        at=1e9, arguments=[], fleet=fleet, cluster={kind: [] for kind in ALL_KINDS}
    )
    assert snapshot.read_snapshot(msgspec.json.encode(taken)).world.fleet.scoring == WEIGHTED


@pytest.mark.parametrize(("strategy", "hosts"), [("LeastAllocated", 3), ("MostAllocated", 1)])
def test_the_embedded_scheduler_spreads_or_packs(strategy, hosts):
    with EmbeddedWorld() as world:
        world.scoring = Scoring(strategy)
        world.aws.add_group("workers", (3, 3, 3))
        world.clock.sleep(600)
        world.deploy("web", 3, cpu="500m")
        assert len({pod.node_name for pod in world.api.store.view().pods}) == hosts
