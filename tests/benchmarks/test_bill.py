import pytest

from benchmarks.bill import cluster
from benchmarks.bill.bursts import Burst, Request, Targets, named, read_trace
from benchmarks.bill.lower_bound import NodeType, lower_bound
from benchmarks.bill.phases import Figures, Trial
from benchmarks.bill.report import measurements
from benchmarks.bill.workloads import beside_daemons
from benchmarks.harness.bench import Bench
from nodetide.model.errors import BadInput

SMALL = NodeType(Request(2000, 4096), 110, 1.0)
LARGE = NodeType(Request(8000, 16384, 1), 110, 6.0)
TARGETS = Targets(1.2, 1.15, 1.05, 10)
HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n"


@pytest.mark.parametrize(
    ("pods", "dollars"),
    [
        ([Request(1500, 1)] * 3, 2.25),
        ([Request(4000, 1)], 3.0),
        ([Request(1000, 1, 1), *[Request(1000, 1)] * 8], 6.5),
        ([Request(1, 1)] * 220, 2.0),
    ],
)
def test_the_lower_bound_divides_pods_among_the_types_that_could_hold_them_whole(pods, dollars):
    assert lower_bound(pods, [SMALL, LARGE]) == pytest.approx(dollars)


def test_a_trace_gives_the_pods_that_kubernetes_can_express(tmp_path):
    (trace := tmp_path / "pods.csv").write_text(HEADER + "a,10,20,0,0\nb,1,2,1,500\nc,3,4,1,1000\n")
    assert read_trace(trace) == [Request(10, 20), Request(3, 4, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [(HEADER + "a,1,x,0,0\n", "line 2"), ("a,b\n1,2\n", "cpu_milli"), (HEADER, "has 0 pods")],
)
def test_a_faulty_trace_is_refused(tmp_path, text, message):
    (trace := tmp_path / "pods.csv").write_text(text)
    with pytest.raises(BadInput, match=message):
        named("cpu", 1, read_trace(trace))


def test_the_lower_bound_allows_for_the_daemon_sets():
    assert beside_daemons(SMALL) == NodeType(Request(1800, 3840), 108, 1.0)


@pytest.mark.usefixtures("start_control_plane")
def test_a_burst_runs_on_the_real_scheduler_and_settles_once_half_has_left(tmp_path):
    bench = Bench(1, tmp_path, not_ready_seconds=0.5)
    burst = Burst("tiny", [Request(3000, 1024)] * 2, ["m5.xlarge"], TARGETS)
    with Trial.open(bench, burst, {"m5.xlarge": 0.25}, 1) as trial:
        first = trial.burst()
        trial.halve(1)
        last = trial.settle("half", with_forecast=False)
    assert (first.usd_per_hour, first.waves, first.unscheduled_daemons) == (0.5, 1, 0)
    assert first.bill == pytest.approx(3720 / 3000)
    assert first.mean_wait > cluster.JOIN_SECONDS + bench.not_ready_seconds
    assert (last.usd_per_hour, last.evictions) == (0.25, 0)


def test_means_meet_or_miss_their_targets_but_steering_is_judged_by_its_worst_seed():
    one = Figures(10, 10, 1, 0, 0, 5, 9, 0, 20, forecast=9)
    other = one._replace(usd_per_hour=12, waves=2, forecast=12.24)
    by_phase = [{"settled": each, "steered": each} for each in (one, other)]
    found = {m.case: m for m in measurements(Burst("b", [], [], TARGETS), by_phase)}
    assert found["b, settled: bill"].detail == "by seed 1, 1.2"
    assert {case: each.value for case, each in found.items() if not each.is_met} == {
        "b, settled: error of savings": pytest.approx(6),
        "b, steered: bill": pytest.approx(1.1),
        "b, steered: most waves": 2,
    }
