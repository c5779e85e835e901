import math
import signal
import socket
from types import SimpleNamespace

import pytest
import urllib3

from nodetide.cli.commands import run
from nodetide.cluster.client.failures import Untrusted
from nodetide.model.errors import Refused, TryLater
from nodetide.runtime import bootstrap
from tools.sandbox.control_plane import free_ports

SIGNALS = [signal.SIGINT, signal.SIGTERM]


@pytest.fixture(autouse=True)
def run_on_the_worlds_clock(world, monkeypatch):
    clock = SimpleNamespace(monotonic=world.clock.now, sleep=world.clock.sleep)
    monkeypatch.setattr(run, "time", clock)


@pytest.fixture
def passes(world):
    """When the cluster was looked at, in seconds from the start."""
    start, moments = world.clock.now(), []
    world.faults.before("observe", lambda call: moments.append(call.at - start), times=math.inf)
    return moments


def stop_after(world, seconds, number=signal.SIGTERM):
    world.clock.after(seconds, lambda: signal.raise_signal(number))


def holder(world):
    return world.cluster.leases["kube-system", "cluster-autoscaler"].holder


def test_once_makes_a_single_pass_and_logs_what_it_did(nodetide, world, passes):
    result = nodetide("run", "--once")

    assert (result.status, result.out) == (0, "")
    assert "scale up workers from 0 to 3" in result.err
    assert world.sizes() == {"workers": 3}
    assert passes == [0]


def test_once_watches_when_told_for_how_long(nodetide, passes):
    assert nodetide("run", "--once", "--watch-seconds=25").status == 0
    # The first pass waits briefly for more new pods.
    assert passes == [0, 10.5, 20.5]


def test_a_dry_run_writes_nothing(nodetide, world):
    assert "would scale up workers" in nodetide("run", "--once", "--dry-run").err
    assert world.faults.writes == []


def test_once_fails_when_an_action_does(nodetide, world):
    world.faults.before("SetDesiredCapacity", Refused("not allowed"))

    result = nodetide("run", "--once")

    assert result.status == 1
    assert "not allowed" in result.err
    assert result.err.splitlines()[-1].startswith("nodetide: 1 action failed")


def test_once_fails_on_a_passing_fault(nodetide, world):
    world.faults.before("observe", TryLater("throttled"))

    assert nodetide("run", "--once").error(1) == "throttled"


def test_one_warm_autoscaler_is_invoked_every_minute(nodetide, world, passes, monkeypatch):
    unused = [world.new_autoscaler]
    monkeypatch.setattr(bootstrap, "connect", lambda settings: unused.pop()(settings))
    stop_after(world, 150)

    assert nodetide("run", "--watch-seconds=0").status == 0
    assert passes == [0, 60, 120]


@pytest.mark.parametrize(("fault", "connections"), [(Untrusted("no"), 2), (Refused("no"), 1)])
def test_it_connects_anew_after_a_certificate_that_it_cannot_verify(
    nodetide, world, monkeypatch, fault, connections
):
    made = []
    monkeypatch.setattr(
        bootstrap, "connect", lambda it: made.append(it) or world.new_autoscaler(it)
    )
    world.clock.after(30, lambda: world.faults.before("observe", fault))
    stop_after(world, 150)

    assert nodetide("run", "--watch-seconds=0").status == 0
    assert len(made) == connections


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_stops_it_and_frees_the_lease(nodetide, world, number):
    held, handler = [], signal.getsignal(number)
    world.clock.after(14, lambda: held.append(holder(world)))
    stop_after(world, 15, number)

    result = nodetide("run")

    assert result.status == 0
    assert result.err.endswith(" stopped\n")
    assert held[0] and not holder(world)
    assert signal.getsignal(number) is handler


def test_a_temporary_error_is_logged_and_the_next_invocation_runs(nodetide, world):
    world.faults.before("observe", TryLater("throttled"))
    stop_after(world, 90)

    result = nodetide("run", "--watch-seconds=0")

    assert "throttled; trying again at the next invocation" in result.err
    assert (result.status, world.sizes()) == (0, {"workers": 3})


def test_a_permanent_error_at_the_start_stops_it(nodetide, world):
    world.faults.before("observe", Refused("forbidden"))
    stop_after(world, 90)

    assert nodetide("run").error(1) == "forbidden"


@pytest.mark.parametrize(
    ("fault", "looks"), [(Refused("forbidden"), [0, 60, 60, 120]), (KeyError("odd"), [0, 60, 120])]
)
def test_no_error_stops_it_once_it_has_worked(nodetide, world, passes, fault, looks):
    """After a refusal it looks once more, for forced drains."""
    world.clock.after(30, lambda: world.faults.before("observe", fault))
    stop_after(world, 150)

    result = nodetide("run", "--watch-seconds=0")

    assert (result.status, passes) == (0, looks)
    assert result.err.count(" ERROR ") == 1
    assert "Traceback" not in result.err


def test_address_serves_metrics_and_health_until_the_command_ends(nodetide, world):
    address, replies = f"127.0.0.1:{free_ports(1)[0]}", []
    urls = [f"http://{address}/{path}" for path in ("metrics", "health-check", "other")]
    world.clock.after(58, lambda: replies.extend(urllib3.request("GET", url) for url in urls))
    stop_after(world, 59)

    assert nodetide("run", f"--address={address}").status == 0
    assert [each.status for each in replies] == [200, 200, 404]
    assert b"\ncluster_autoscaler_scaled_up_nodes_total 3.0\n" in replies[0].data
    with socket.create_server(("127.0.0.1", int(address.partition(":")[2]))):
        assert "cannot listen on" in nodetide("run", f"--address={address}").err


def test_an_address_without_a_colon_is_refused(nodetide):
    assert "HOST:PORT" in nodetide("run", "--address=8085").err
