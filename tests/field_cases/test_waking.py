"""A sleeping cluster says that it sleeps, and can be woken."""

import pytest

from nodetide.model import keys
from nodetide.model.controls import format_time
from nodetide.model.errors import BadInput
from nodetide.settings import parse_settings, to_arguments
from tests.support.embedded import all_warnings, delete_config_map, launches, put_config_map

FLAGS = ("--sleep-after=2m", "--passive-namespace=dev,pr-*", "--scale-down-delay-after-add=0s")


@pytest.fixture
def asleep(world):
    world.aws.add_group("g")
    world.configure(*FLAGS)
    world.deploy("web", namespace="pr-12")
    world.deploy("db", namespace="dev", kind="StatefulSet")
    world.run(1, every=30)
    assert launches(world) == {"g": 0}
    return world


def wake(world, **data):
    put_config_map(world, keys.WAKE_CONFIG_MAP, **data)


def wakes(world):
    world.run(5, every=30, until=lambda: world.running("web"))


def sleeps_for_good(world, minutes=6):
    world.run(minutes, every=30, until=lambda: not world.nodes())
    before = launches(world)
    world.run(3, every=60)
    assert launches(world) == before


def test_an_empty_config_map_holds_it_awake_until_it_is_deleted(asleep):
    wake(asleep)
    wakes(asleep)
    asleep.run(6, every=60)
    assert asleep.running("web")

    delete_config_map(asleep, keys.WAKE_CONFIG_MAP)
    sleeps_for_good(asleep)


def test_a_hold_ends_by_itself(asleep):
    wake(asleep, until=format_time(asleep.clock.now() + 300))
    wakes(asleep)
    sleeps_for_good(asleep, 12)


def test_a_hold_that_cannot_be_read_holds_and_says_so(asleep):
    wake(asleep, until="soon")
    wakes(asleep)
    assert "nodetide-wake cannot be read: until is 'soon'" in all_warnings(asleep)


def test_asking_for_sleep_ends_the_idle_timer_only_once(asleep):
    asleep.configure(*FLAGS, "--sleep-after=1h")
    wake(asleep)
    wakes(asleep)

    wake(asleep, **{"sleep-at": format_time(asleep.clock.now())})
    sleeps_for_good(asleep, 3)

    asleep.deploy("job")
    wakes(asleep)
    asleep.remove("job")
    asleep.run(5, every=60)
    assert asleep.running("web")


def test_a_window_wakes_it_without_a_minimum(asleep):
    window = "--schedule=start=0_0_1_1_*,end=59_23_31_12_*,zone=UTC,sleep=off"
    asleep.configure(*FLAGS, window)

    wakes(asleep)
    asleep.run(5, every=60)

    assert asleep.running("web")
    assert window in to_arguments(asleep.settings)


def patch(world, kind, name, change):
    (found,) = (each for each in world.api.list(kind) if each["metadata"]["name"] == name)
    for key, value in change.items():
        found = found | {key: found.get(key, {}) | value}
    world.api.update(kind, found)


ROLLOUTS = {
    "a new ReplicaSet": lambda world: world.deploy("web-v2", namespace="pr-12"),
    "a rollback": lambda world: patch(
        world,
        "replicasets",
        "web",
        {"metadata": {"annotations": {"deployment.kubernetes.io/revision": "3"}}},
    ),
    "a StatefulSet": lambda world: patch(
        world, "statefulsets", "db", {"status": {"updateRevision": "db-7d4b9"}}
    ),
}


@pytest.mark.parametrize("rollout", ROLLOUTS)
def test_a_new_revision_wakes_it_once(asleep, rollout):
    ROLLOUTS[rollout](asleep)
    wakes(asleep)
    sleeps_for_good(asleep)


def test_a_rollout_that_never_finishes_does_not_keep_it_awake(asleep):
    asleep.deploy("huge", namespace="dev", cpu="999")
    wakes(asleep)
    asleep.clock.sleep(900)
    sleeps_for_good(asleep)


def test_neither_more_replicas_nor_lost_state_wake_it(asleep):
    asleep.scale("web", 3)
    asleep.invoke()
    delete_config_map(asleep, keys.STATE_CONFIG_MAP)
    asleep.run(2, every=30)

    assert launches(asleep) == {"g": 0}


def test_passive_pods_get_an_event_that_says_how_to_wake_it(asleep):
    events = [each for each in asleep.cluster.events.values() if each.reason == "ClusterAsleep"]

    assert {each.subject.namespace for each in events} == {"dev", "pr-12"}
    assert "`nodetide wake" in events[0].message
    assert "kube-system/nodetide-wake" in events[0].message


def test_a_namespace_that_no_pattern_matches_is_not_passive(asleep):
    asleep.deploy("app", namespace="prod")
    wakes(asleep)
    asleep.run(5, every=60)

    assert asleep.running("app")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--passive-namespace=pr-[0-9]+", "a pattern of one such as pr-"),
        ("--schedule=start=0_9_*_*_*,end=0_17_*_*_*,zone=UTC,sleep=on", "sleep can only be off"),
    ],
)
def test_bad_flags_are_refused(flag, cause):
    with pytest.raises(BadInput, match=cause):
        parse_settings(["--sleep-after=1m", flag])
