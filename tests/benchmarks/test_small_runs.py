import sys

import pytest

from benchmarks import many_groups, scale
from benchmarks.harness.autoscalers import Artifact
from benchmarks.harness.bench import Bench
from benchmarks.harness.measuring import Baseline, Measurement


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")
def test_the_handler_can_be_measured_on_a_replayed_cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(scale, "SHAPES", {"few pod specs": 100})
    bench = Bench(1, tmp_path)
    bench.artifact = Artifact.from_source()

    cold, warm, memory = scale.run(bench, sizes=[10])

    assert cold.detail.startswith("300 running pods, 30 pending")
    assert min(cold.value, warm.value, memory.value) > 0


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")
def test_the_handler_reads_every_group_through_the_slow_proxy(tmp_path, monkeypatch):
    monkeypatch.setattr(many_groups, "_STARTS", 1)
    bench = Bench(1, tmp_path)
    bench.artifact = Artifact.from_source()

    (cold,) = many_groups.run(bench, groups=2)

    assert cold.case == "2 groups: cold loop"
    assert cold.value > many_groups.LATENCY_SECONDS


@pytest.mark.parametrize(("ours", "met"), [(2.0, True), (2.1, False)])
def test_a_target_may_be_a_share_of_cluster_autoscalers_figure(ours, met):
    assert Measurement("case", ours, "s", baseline=Baseline(8.0, 1 / 4)).is_met is met
