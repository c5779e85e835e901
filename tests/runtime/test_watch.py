from math import inf

import pytest

from nodetide.model.errors import TryLater
from nodetide.sandbox.aws.moto_account import throttling
from tests.runtime.records import GROW, invoke, lease, statuses
from tests.support.embedded import BIG, resizes, tainted_nodes


def pass_times(world, *flags, seconds=None):
    world.configure(*flags)
    start = world.clock.now()
    invoke(world, seconds)
    return [result.plan.at - start for result in world.results]


def test_passes_come_every_scan_interval_until_the_watch_ends(world):
    assert pass_times(world, "--watch-seconds=55", "--scan-interval=20s") == [0, 20, 40]


def test_without_a_watch_there_is_one_pass_and_no_waiting(world):
    world.deploy("app", cpu=BIG)
    start = world.clock.now()

    assert pass_times(world, "--watch-seconds=0") == [0]
    assert world.clock.now() == start


def test_a_burst_is_served_at_once_by_one_plan(world):
    for number in range(5):
        world.clock.after(2.9 + 0.3 * number, lambda n=number: world.deploy(f"app{n}", cpu=BIG))
    times = pass_times(world, "--watch-seconds=9")

    assert resizes(world) == [("g", 5)]
    assert len(times) == 2
    assert times[1] <= 5


def test_a_pass_that_finds_a_burst_under_way_waits_for_its_end(world):
    world.deploy("app0", cpu=BIG)
    for number in range(1, 5):
        world.clock.after(0.3 * number, lambda n=number: world.deploy(f"app{n}", cpu=BIG))

    pass_times(world, "--watch-seconds=9")

    assert resizes(world) == [("g", 5)]


@pytest.mark.parametrize(("pods", "first_pass_by"), [(80, 9.5), (140, 11.5)])
def test_a_flood_is_gathered_for_up_to_ten_seconds(world, pods, first_pass_by):
    world.deploy("app", 0)
    for number in range(pods):
        world.clock.after(1 + 0.1 * number, lambda n=number: world.scale("app", n + 1))

    times = pass_times(world, "--watch-seconds=13", "--scan-interval=1m")
    assert first_pass_by - 0.7 <= times[1] <= first_pass_by


def test_an_endless_trickle_does_not_put_off_the_pass(world):
    for number in range(30):
        world.clock.after(1 + 0.4 * number, lambda n=number: world.deploy(f"app{n}"))

    assert pass_times(world, "--watch-seconds=15", "--scan-interval=1m")[1] <= 6.5


def test_a_pod_that_fits_nowhere_does_not_keep_waking_it(world):
    world.deploy("huge", cpu="500")
    world.clock.sleep(5)

    assert pass_times(world, "--watch-seconds=25") == [0, 10, 20]


def test_a_timer_that_runs_out_brings_the_next_pass_forward(world, spare):
    world.run(3, until=lambda: tainted_nodes(world))
    world.results.clear()
    flags = "--watch-seconds=30", "--scan-interval=1m", "--node-delete-delay-after-taint=7s"

    assert pass_times(world, *flags)[:2] == [0, 7]


def test_a_failing_action_is_retried_ever_more_slowly(world):
    world.deploy("app", cpu=BIG)
    world.clock.sleep(5)
    world.faults.before(GROW, throttling(), times=inf)

    assert pass_times(world, "--watch-seconds=30") == [0, 1, 3, 7, 15, 25]


def test_a_transient_error_is_retried_within_the_watch(world):
    world.faults.before("observe", TryLater("connection reset"))

    assert pass_times(world, "--watch-seconds=10") == [5]


def test_an_invocation_without_one_good_pass_fails(world):
    world.configure("--watch-seconds=20")
    world.faults.before("observe", TryLater("connection reset"), times=inf)

    with pytest.raises(TryLater, match="connection reset"):
        invoke(world)


def test_the_watch_ends_in_time_for_the_deadline(world):
    assert pass_times(world, "--watch-seconds=600", seconds=45) == [0, 10, 20]
    assert lease(world).holder == ""


def test_actions_that_the_deadline_leaves_no_time_for_are_skipped_and_are_no_failures(world):
    world.aws.add_group("h")
    world.deploy("app", 12, cpu=BIG)
    world.faults.after(GROW, lambda _: world.clock.sleep(7))
    invoke(world, seconds=14)

    assert statuses(world) == ["done", "skipped"]
    assert lease(world).holder == ""
    invoke(world)
    assert sum(world.sizes().values()) == 12
