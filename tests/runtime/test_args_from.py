import pytest

from nodetide.model.errors import BadInput, Refused, TryLater
from nodetide.runtime.reporting.metrics.metric_table import METRICS
from nodetide.settings import parse_settings, split_arguments
from nodetide.settings.parsing import with_further_flags
from tests.runtime.records import SIBLING, invoke, keep_holding, set_config_map
from tests.support.embedded import BIG, occupy, resizes

PLACE = ("kube-system", "nodetide-args")
FLAG = "--args-from=configmap:nodetide-args"
ALWAYS = "--schedule=start=*_*_*_*_*,end=0_0_29_2_*,zone=UTC"
DEPLOYED = parse_settings(
    f"{FLAG} --dry-run --nodes=0:5:g --max-nodes-total=20 --cores-total=4:100 --gpu-total=T4:0:8"
)


def edit(world, text):
    set_config_map(world, PLACE, {"args": text})


def events(world):
    return [e.message for e in world.cluster.events.values() if e.reason == "ArgsConfigMapInvalid"]


@pytest.mark.parametrize(
    "flag",
    [
        "--dry-run=false",
        "--cluster-name=other",
        "--kubernetes=https://me:secret@other.example",
        "--nodes=0:6:g",
        "--nodes=0:1:other",
        "--node-group-auto-discovery=asg:tag=a",
        "--namespace=other",
        "--lease-resource-name=other",
        "--args-from=configmap:other",
        "--prices=/etc/passwd",
        "--max-nodes-total=21",
        "--max-nodes-total=0",
        "--max-nodes-per-scaleup=0",
        "--cores-total=4:101",
        "--cores-total=5:100",
        "--memory-total=1:10",
        "--gpu-total=T4:0:9",
        "--gpu-total=A10G:1:2",
        "--sleep-after=1h",
        "--enable-provisioning-requests",
        "--terminate-hook",
        "--passive-namespace=*",
        "--force-delete-unregistered-nodes",
        "--force-delete-failed-nodes",
        "--expendable-pods-priority-cutoff=1",
        "--skip-nodes-with-local-storage=false",
        "--skip-nodes-with-custom-controller-pods=false",
        "--max-graceful-termination-sec=1",
        "--drain-priority-config=0:1",
    ],
)
def test_it_cannot_overstep_the_deployment(flag):
    with pytest.raises(BadInput, match=r"deploy") as error:
        with_further_flags(DEPLOYED, [flag])
    assert "secret" not in str(error.value)


def test_it_cannot_cap_grace_periods_that_the_deployment_leaves_unlimited():
    unlimited = "--max-graceful-termination-sec=0"
    deployed = parse_settings(f"{FLAG} {unlimited}")

    with pytest.raises(BadInput, match="cannot be cut"):
        with_further_flags(deployed, ["--max-graceful-termination-sec=1"])
    assert with_further_flags(deployed, [unlimited]).max_graceful_termination_sec == 0


def test_it_may_tighten_a_limit_and_restate_a_deployed_flag():
    text = "--dry-run --nodes=0:5:g --max-nodes-total=3 --cores-total=0:50 --gpu-total=A10G:0:2"
    settings = with_further_flags(DEPLOYED, split_arguments(text))

    assert (settings.max_nodes_total, settings.cores_total.maximum) == (3, 50_000)
    assert {name: each.maximum for name, each in settings.gpu_total.items()} == {"T4": 8, "A10G": 2}


def test_it_may_protect_more_pods():
    deployed = parse_settings(f"{FLAG} --skip-nodes-with-local-storage=false")
    words = ["--skip-nodes-with-local-storage", "--expendable-pods-priority-cutoff=-20"]
    settings = with_further_flags(deployed, words)

    assert settings.skip_nodes_with_local_storage
    assert settings.expendable_pods_priority_cutoff == -20


def test_a_window_stops_at_the_deployed_limit(world):
    world.configure(FLAG, "--max-nodes-total=2")
    edit(world, f"{ALWAYS},min=g:9")
    world.invoke()

    assert resizes(world) == [("g", 2)]


def test_an_edit_takes_effect_in_the_next_pass_of_an_invocation(world):
    world.configure(FLAG, "--watch-seconds=15")
    edit(world, "")
    results = []

    def on_pass(result):
        results.append(result)
        edit(world, f"{ALWAYS},min=g:1")

    world.new_autoscaler(world.settings).invoke(on_pass=on_pass)

    assert [len(each.results) for each in results[:2]] == [0, 1]
    assert resizes(world) == [("g", 1)]


@pytest.mark.parametrize(
    "fault", ["--max-nodes-totl=1", "--max-nodes-total=9", None, TryLater, Refused]
)
def test_the_last_good_flags_outlast_a_fault_and_a_cold_start(world, fault):
    world.configure(FLAG, "--max-nodes-total=5")
    edit(world, "--max-nodes-total=1")
    world.invoke()
    if fault is None:
        del world.cluster.config_maps[PLACE]
    elif isinstance(fault, str):
        edit(world, fault)
    else:
        world.faults.before(
            "read_config_map", fault("no"), when=lambda call: call.params["name"] == PLACE[1]
        )
    world.deploy("app", 3, cpu=BIG)

    assert invoke(world).degraded is None
    assert METRICS["InvalidArgs"].read(world.results[-1])
    assert resizes(world) == [("g", 1)]
    (message,) = events(world)
    assert message.startswith("--args-from keeps its last good flags")


def test_with_no_good_flags_it_grows_but_removes_nothing(world, spare):
    world.configure(FLAG, "--scale-down-unneeded-time=0s", "--scale-down-delay-after-add=0s")
    assert "nodetide-args does not exist" in invoke(world).degraded
    world.run(3)
    assert spare in world.node_names("pair")

    edit(world, "")
    world.run(5)
    assert spare not in world.node_names("pair")

    world.configure("--args-from=configmap:another")
    world.deploy("app", cpu=BIG)
    assert invoke(world).degraded
    assert world.plan.actions


def test_the_lifecycle_function_reads_it_too(world):
    spot = world.aws.add_group("spot", (0, 1, 1), spot=True)
    occupy(world, world.node_names("spot"))
    world.configure(FLAG, "--max-graceful-termination-sec=3")
    edit(world, "--max-graceful-termination-sec=7")
    world.settle()
    keep_holding(world, SIBLING)
    world.aws.ec2.interrupt(spot.instances[0], reclaim=False)
    notices = [notice for event in world.take_events() for notice in world.notices_in(event)]
    world.new_autoscaler(world.settings).handle(notices)

    (pod,) = (each for each in world.api.list("pods") if "deletionTimestamp" in each["metadata"])
    assert pod["metadata"]["deletionGracePeriodSeconds"] == 7
