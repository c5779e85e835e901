import time
from itertools import pairwise
from math import inf

import pytest

from nodetide.clouds.protocol import WRITE_SECONDS
from nodetide.model.errors import Conflict, TryLater
from nodetide.runtime.bootstrap import SystemClock
from nodetide.sandbox.faults import Crash
from tests.runtime.records import (
    DESCRIBE,
    GROW,
    OTHER_HOLDER,
    SIBLING,
    TERMINATE,
    invoke,
    keep_holding,
    lease,
    set_lease,
    statuses,
)
from tests.support.embedded import BIG, evictions, resizes, writes_but_reports


def lease_writes(world):
    return [call.params["lease"] for call in world.faults.written("write_lease")]


def test_each_invocation_has_its_own_identity_and_releases_by_emptying_it(world):
    world.invoke()
    world.invoke()

    first, released, second, released_again = (each.holder for each in lease_writes(world))
    assert first.startswith("nodetide-")
    assert second not in ("", first)
    assert released == released_again == ""


def test_the_lease_follows_the_flags_and_is_taken_without_leader_election(world):
    world.configure(
        "--namespace=ops",
        "--leader-elect=false",
        "--leader-elect-resource-name=scaler",
        "--leader-elect-lease-duration=40s",
    )
    world.invoke()

    assert world.cluster.leases["ops", "scaler"].duration_seconds == 40
    assert list(world.cluster.config_maps) == [
        ("ops", "nodetide-state"),
        ("ops", "nodetide-status"),
    ]


@pytest.mark.parametrize("flag", ["--scan-interval=50s", "--leader-elect-renew-deadline=14s"])
@pytest.mark.parametrize("watch_works", [True, False])
def test_the_lease_never_lapses_while_an_invocation_stays(world, monkeypatch, flag, watch_works):
    def broken(seconds):
        raise TryLater("connection reset")

    if not watch_works:
        monkeypatch.setattr(world.cluster, "wait_for_pods", broken)
    world.configure("--watch-seconds=55", flag)
    world.invoke()

    times = [call.at for call in world.faults.written("write_lease")]
    assert times[-1] - times[0] == 55
    assert max(later - earlier for earlier, later in pairwise(times)) <= 10


def test_the_lease_is_renewed_between_slow_reads(world):
    left = []

    def slow_down():
        for operation in ("observe", DESCRIBE):
            world.faults.after(operation, lambda _: world.clock.sleep(10))
        world.faults.after(
            DESCRIBE, lambda _: left.append(lease(world).renewed_at + 15 - world.clock.now())
        )

    world.configure("--watch-seconds=15")
    world.clock.after(5, slow_down)

    world.invoke()

    assert left[0] > 0


@pytest.mark.parametrize("operation", ["observe", DESCRIBE])
def test_the_lease_is_renewed_while_a_slow_read_is_under_way(world, monkeypatch, operation):
    renewed = []

    def outlast_the_lease(_):
        for _ in range(3):
            world.clock.sleep(10)
            for _ in range(3000):
                if lease(world).renewed_at > world.clock.now() - 1:
                    break
                time.sleep(0.01)
            renewed.append(lease(world).renewed_at > world.clock.now() - 1)

    monkeypatch.setattr(
        world.clock, "repeating", lambda _, work: SystemClock().repeating(0.01, work)
    )
    world.configure("--watch-seconds=15")
    world.clock.after(5, lambda: world.faults.after(operation, outlast_the_lease))

    world.invoke()

    assert renewed == [True] * 3


@pytest.mark.parametrize("error", [Conflict("no"), KeyboardInterrupt(), SystemExit(), KeyError()])
def test_the_lease_is_released_however_the_pass_ends(world, error):
    world.faults.before("write_config_map", error)

    with pytest.raises(type(error)):
        world.invoke()
    assert [bool(each.holder) for each in lease_writes(world)] == [True, False]


def test_a_failed_release_is_reported_and_spoils_nothing(world, caplog):
    world.faults.before(
        "write_lease", TryLater("down"), when=lambda c: not c.params["lease"].holder
    )

    assert invoke(world).passes == 1
    assert "the Lease is left to expire" in caplog.text


def test_an_invocation_waits_for_the_previous_one_and_sees_what_it_left(world):
    start = world.clock.now()
    set_lease(world, SIBLING)
    world.clock.after(6, lambda: world.deploy("app", cpu=BIG))
    world.clock.after(7, lambda: set_lease(world, ""))
    world.invoke()

    assert 7 <= world.faults.writes[0].at - start <= 8
    assert resizes(world) == [("g", 1)]


def test_an_invocation_times_out_on_a_holder_that_stays(world, caplog):
    world.deploy("app", cpu=BIG)
    keep_holding(world, SIBLING)

    assert invoke(world).passes == 0
    assert world.faults.writes == []
    assert f"{SIBLING} still holds the Lease" in caplog.text


def test_a_dead_holder_is_replaced_only_once_its_lease_has_run_out(world):
    world.deploy("app", cpu=BIG)
    start = world.clock.now()
    world.faults.before(GROW, Crash())
    world.invoke()
    world.invoke()

    (grow,) = world.faults.written(GROW)
    assert 15 < grow.at - start < 20


def test_a_dead_holder_whose_clock_ran_ahead_is_replaced_as_soon(world):
    set_lease(world, SIBLING, age=-86_400)

    assert invoke(world).passes == 1


@pytest.mark.parametrize("clock_lag", [0, 3600])
def test_another_live_holder_keeps_the_lease_even_if_its_clock_is_behind(world, clock_lag):
    world.deploy("app", cpu=BIG)
    keep_holding(world, OTHER_HOLDER, age=clock_lag)

    assert OTHER_HOLDER in invoke(world).standby
    assert writes_but_reports(world) == []


def test_of_two_invocations_that_find_the_lease_free_only_one_acts_at_a_time(world):
    world.deploy("app", cpu=BIG)
    world.faults.before("write_lease", lambda _: invoke(world))
    invoke(world)

    assert len(world.results) == 2
    assert resizes(world) == [("g", 1)]


def test_a_renewal_whose_reply_is_lost_does_not_cost_the_lease(world):
    world.configure("--watch-seconds=25")
    start = world.clock.now()
    world.faults.after("write_lease", TryLater("timed out"), when=lambda call: call.at > start)

    assert invoke(world).passes == 3
    assert lease(world).holder == ""


def test_a_holder_that_was_frozen_while_reading_writes_nothing_more(world):
    def freeze(call):
        world.clock.sleep(30)
        set_lease(world, SIBLING)

    def add_work():
        world.faults.after(DESCRIBE, freeze)
        world.deploy("app", cpu=BIG)
        world.faults.writes.clear()

    world.configure("--watch-seconds=15")
    world.clock.after(1, add_work)

    invoke(world)

    assert world.faults.writes == []
    assert lease(world).holder == SIBLING


def test_losing_the_lease_between_actions_reports_the_done_and_skips_the_rest(world):
    def freeze(call):
        world.clock.sleep(30)
        set_lease(world, SIBLING)

    for name in ("a", "b", "c"):
        world.aws.add_group(name, (0, 0, 1))
    world.deploy("app", 13, cpu=BIG)
    world.faults.after(GROW, freeze)
    summary = invoke(world)

    assert statuses(world) == ["done", "skipped", "skipped", "skipped"]
    assert (summary.actions, summary.failed_actions, len(resizes(world))) == (1, 0, 1)


@pytest.mark.parametrize(("frozen_after", "evicted"), [("evict", 1), ("change_node", 2)])
def test_losing_the_lease_in_a_drain_stops_it_at_once(world, spare, frozen_after, evicted):
    def freeze(call):
        world.clock.sleep(30)
        keep_holding(world, SIBLING)

    def is_the_moment(call):
        return call.operation == "evict" or "terminating" in str(call.params["change"])

    world.faults.after(frozen_after, freeze, when=is_the_moment)
    world.run(4)

    assert len(evictions(world)) == evicted
    assert world.faults.written(TERMINATE) == []


@pytest.mark.parametrize("duration", [6, 15])
def test_a_cloud_write_starts_only_under_a_lease_that_outlasts_it(world, spare, duration):
    def note(call):
        left[call.operation] = lease(world).renewed_at + lease(world).duration_seconds - call.at

    left = {}
    world.configure(
        "--scale-down-unneeded-time=0s",
        "--scale-down-delay-after-add=0s",
        f"--leader-elect-lease-duration={duration}s",
        f"--leader-elect-renew-deadline={duration - 1}s",
    )
    world.faults.after(DESCRIBE, lambda _: world.clock.sleep(4.5), times=inf)
    for operation in (GROW, TERMINATE):
        world.faults.before(operation, note)
    world.run(5, until=lambda: TERMINATE in left)
    world.deploy("app", cpu=BIG)
    world.run(5, until=lambda: GROW in left)

    assert min(left.values()) >= WRITE_SECONDS


def test_no_cloud_write_starts_while_renewals_are_too_slow_to_cover_it(world):
    world.deploy("app", cpu=BIG)
    world.faults.after("write_lease", lambda _: world.clock.sleep(8), times=inf)
    invoke(world)

    assert resizes(world) == []
    assert "too slow" in world.results[-1].results[0].detail
