import pytest

from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.aws.scaling_group import NO_CAPACITY
from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from tests.support import kueue
from tests.support.embedded import BIG, launches
from tests.support.provisioning import ENABLE, request, template


@pytest.fixture
def fresh():
    return False


def rule(kind, app, key):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def gang(pods):
    return manifests.job("job", pods, cpu=BIG, affinity=rule("podAffinity", "job", keys.ZONE))


def stored(world, name):
    return world.api.get("provisioningrequests", name)


def until_ready(world, name):
    world.run(10, every=30, until=lambda: kueue.check_state(stored(world, name)) == "Ready")
    return stored(world, name)


def test_a_job_that_must_share_a_zone_gets_one_where_it_fits_and_can_launch(world):
    world.aws.add_group("small", (0, 0, 2), zones="a")
    world.aws.add_group("out", (0, 0, 6), zones="b").launch_error = NO_CAPACITY
    world.aws.add_group("sound", (0, 0, 6), zones="c")
    world.apply(gang(4))

    world.run(10, every=30, until=lambda: len(world.running("job")) == 4)

    assert launches(world) == {"small": 0, "out": 0, "sound": 4}


def test_a_job_whose_pods_take_turns_gets_the_nodes_that_there_are(world):
    world.aws.add_group("small", (0, 0, 2), zones="a")
    job = gang(4)
    job["spec"]["completions"] = 100
    world.apply(job)

    world.run(1, every=30)

    assert world.sizes() == {"small": 2}


def test_a_job_whose_launch_fails_half_way_gets_no_nodes_in_another_zone(world):
    short = world.aws.add_group("b", (0, 0, 6), zones="b")
    short.launch_error, short.launches_left = NO_CAPACITY, 2
    world.aws.add_group("c", (0, 0, 6), zones="c")
    world.apply(gang(4))

    world.run(2, every=10)

    assert (len(world.running("job")), launches(world)) == (2, {"b": 2, "c": 0})


def test_on_oci_a_job_shares_an_availability_domain():
    with EmbeddedOciWorld() as world:
        world.oci.add_pool("all", domains="123")
        world.oci.add_pool("one", (0, 0, 2), domains="1")
        world.oci.add_pool("two", (0, 0, 6), domains="2")
        world.apply(gang(4))

        world.run(20, every=60, until=lambda: len(world.running("job")) == 4)

        assert world.sizes() == {"all": 0, "one": 0, "two": 4}


def test_a_job_that_kueue_preempts_is_admitted_again_each_time(world):
    world.configure(ENABLE)
    world.aws.add_group("g", (0, 2, 9))
    world.apply(template("pod", cpu=BIG), request("a", pod=2))

    for _ in range(4):
        world.apply(kueue.admitted_job(until_ready(world, "a"), cpu=BIG))
        world.run(1, every=30)
        assert len(world.running("a")) == 2
        world.api.remove("jobs", world.api.get("jobs", "a"))
        for pod in list(world.api.list("pods")):
            world.api.delete_pod(pod, 0)
        world.run(1, every=30)

    assert world.sizes() == {"g": 2}


def test_pods_that_keep_apart_by_a_label_that_their_template_lacks_all_run(world):
    world.configure(ENABLE)
    world.aws.add_group("g")
    apart = rule("podAntiAffinity", "a", keys.HOSTNAME)
    world.apply(template("pod", affinity=apart), request("a", pod=3))

    world.apply(kueue.admitted_job(until_ready(world, "a"), affinity=apart))
    world.run(4, every=30, until=lambda: len(world.running("a")) == 3)

    assert launches(world) == {"g": 3}


def test_a_gpu_node_that_a_small_pod_takes_is_replaced_before_the_job_starts(world):
    world.configure(ENABLE)
    world.aws.add_group("gpu", instance_type="g5.48xlarge")
    whole = {"limits": {"nvidia.com/gpu": "8"}}
    world.apply(template("pod", **whole), request("a", pod=3))
    until_ready(world, "a")

    world.deploy("small", limits={"nvidia.com/gpu": "1"})
    world.invoke()

    assert world.sizes() == {"gpu": 4}
    assert "lost the capacity for 1 pod" in str(stored(world, "a")["status"])
