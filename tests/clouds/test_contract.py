"""What the core may expect of any cloud. Each has one group, of 1 to 5, with two instances."""

import math
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from nodetide.clouds.aws.api.clients import Clients
from nodetide.clouds.aws.cloud import AwsCloud
from nodetide.clouds.oci.cloud import OciCloud
from nodetide.clouds.protocol import WRITE_SECONDS
from nodetide.model import keys
from nodetide.model.errors import Refused, TryLater
from nodetide.model.groups import Price
from nodetide.model.resources import CPU, DISK, MEMORY, PODS
from nodetide.sandbox.aws.in_process import InProcessSession
from nodetide.sandbox.aws.moto_account import AwsError
from nodetide.sandbox.aws.scaling_group import NO_CAPACITY
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG, SimulatedAws
from nodetide.sandbox.clock import SimulatedClock
from nodetide.sandbox.oci.in_process import InProcessClients
from nodetide.sandbox.oci.pools import OUT_OF_CAPACITY, OciError
from nodetide.sandbox.oci.simulated import SimulatedOci
from nodetide.settings import parse_settings
from tools.sandbox.oci_server import OciServer

SIZE = (1, 2, 5)


def on_aws(stack, tags):
    clock = SimulatedClock(lambda: aws.step())
    aws = SimulatedAws(clock)
    stack.callback(aws.close)
    group = aws.add_group("web", SIZE, tags=tags)
    clients = Clients(clock, InProcessSession(aws), readers=1)
    return SimpleNamespace(
        cloud=AwsCloud(parse_settings([DISCOVERY_FLAG]), clock, clients),
        clock=clock,
        faults=aws.faults,
        group=group,
        id=group.name,
        no_capacity=NO_CAPACITY,
        throttled=AwsError("Throttling", "Rate exceeded"),
    )


def on_oci(stack, tags, kind, over_http):
    clock = SimulatedClock(lambda: oci.step())
    oci = SimulatedOci(clock)
    group = oci.add_pool("web", SIZE, kind=kind, tags=tags)
    if over_http:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in stack.enter_context(OciServer(oci)).environment.items():
            patch.setenv(name, value)
    clients = None if over_http else InProcessClients(oci, clock)
    return SimpleNamespace(
        cloud=OciCloud(parse_settings(oci.flags), clock, clients),
        clock=clock,
        faults=oci.faults,
        group=group,
        id=group.id,
        no_capacity=OUT_OF_CAPACITY,
        throttled=OciError(429, "TooManyRequests"),
    )


@pytest.fixture
def tags():
    return {}


@pytest.fixture(params=["aws", "nodepool", "instancepool", "nodepool-http", "instancepool-http"])
def at(request, tags):
    kind, _, http = request.param.partition("-")
    with ExitStack() as stack:
        yield on_aws(stack, tags) if kind == "aws" else on_oci(stack, tags, kind, bool(http))


def read(at):
    (group,) = at.cloud.read_fleet().groups
    return group


def members(at):
    return {each.id for each in at.cloud.read_size(at.id).instances if each.counts}


def test_a_group_is_read_whole_without_a_write(at):
    group = read(at)

    assert (group.id, group.problem, group.launch_failure) == (at.id, None, None)
    assert (group.size.minimum, group.size.target, group.size.maximum) == SIZE
    assert members(at) == {each.id for each in group.size.instances}
    assert members(at) == {each.id for each in at.group.members}
    (machine,), (zone,) = group.machines, group.zones
    for instance in group.size.instances:
        assert (instance.instance_type, instance.zone) == (machine.instance_type, zone.name)
        assert not instance.outdated
    assert zone.labels[keys.ZONE] == zone.name
    assert keys.ZONE not in machine.estimate.labels
    for name in (CPU, MEMORY, DISK, PODS):
        assert 0 < machine.estimate.allocatable[name] <= machine.estimate.capacity[name]
    assert machine.estimated_usd_per_hour > 0
    assert at.faults.writes == []


def test_growth_is_absolute_and_leaves_the_configuration_alone(at):
    before = read(at).configuration

    at.cloud.grow(at.id, 4)
    at.cloud.grow(at.id, 4)
    assert at.cloud.read_size(at.id).target == 4
    at.clock.sleep(60)

    assert (len(members(at)), read(at).configuration) == (4, before)


def test_growth_past_the_maximum_is_refused(at):
    with pytest.raises(Refused, match=at.id):
        at.cloud.grow(at.id, 6)
    assert at.group.desired == 2


def test_termination_takes_that_instance_and_lowers_the_size_once(at):
    at.cloud.grow(at.id, 3)
    at.clock.sleep(60)
    before, victim = members(at), at.group.members[1].id

    at.cloud.terminate(at.id, victim)
    with suppress(Refused):
        at.cloud.terminate(at.id, victim)
    at.clock.sleep(120)

    assert (members(at), at.group.desired) == (before - {victim}, 2)


def test_at_the_minimum_an_instance_can_only_be_replaced(at):
    first, second = sorted(members(at))
    at.cloud.terminate(at.id, first)
    at.clock.sleep(120)

    with pytest.raises(Refused):
        at.cloud.terminate(at.id, second)
    at.cloud.terminate(at.id, second, replace=True)
    at.clock.sleep(120)

    assert len(members(at) - {second}) == at.group.desired == 1


def test_a_failed_launch_shows_and_is_cancelled_without_a_victim(at):
    before = members(at)
    at.group.launch_error = at.no_capacity
    at.cloud.grow(at.id, 4)
    at.clock.sleep(20)
    group = read(at)
    assert "capacity" in group.launch_failure.cause
    assert (group.size.delivered, group.size.target) == (2, 4)

    if group.can_protect:
        at.cloud.protect(at.id, sorted(before), True)
    at.cloud.shrink(at.id, 2, at.cloud.read_size(at.id).version)
    at.clock.sleep(120)

    assert (members(at), at.group.desired, read(at).launch_failure) == (before, 2, None)


def test_a_throttled_read_is_retried_but_a_write_is_not(at):
    at.faults.before("*", at.throttled, times=2)
    assert read(at).problem is None

    at.faults.before("*", at.throttled, when=lambda call: call.writes)
    with pytest.raises(TryLater):
        at.cloud.grow(at.id, 3)
    assert at.group.desired == 2


def test_retries_end_before_the_deadline(at):
    deadline = at.clock.now() + WRITE_SECONDS + 1
    at.cloud.begin(deadline)
    at.faults.before("*", at.throttled, times=math.inf)

    with pytest.raises(TryLater):
        at.cloud.read_size(at.id)
    assert at.clock.now() + WRITE_SECONDS <= deadline


def test_no_call_starts_that_could_outlast_the_deadline(at):
    at.cloud.begin(at.clock.now() + WRITE_SECONDS - 1)

    with pytest.raises(TryLater, match="nearly out of time"):
        at.cloud.grow(at.id, 3)
    assert not at.faults.calls


def test_a_missing_group_is_refused_by_name(at):
    with pytest.raises(Refused, match=f"{at.id}gone"):
        at.cloud.read_size(f"{at.id}gone")


def test_hooks_that_do_not_wait_are_no_error(at):
    before = members(at)

    at.cloud.set_hooks(at.id, [])
    at.cloud.heartbeat(at.id, min(before), "terminate")
    at.cloud.complete_hook(at.id, min(before), "terminate")

    assert (members(at), read(at).hooks) == (before, ())


def test_a_fresh_price_that_is_known_is_kept(at):
    group = read(at)
    known = {group.price_key(group.machines[0]): Price(0.5, "list", at.clock.now())}

    assert at.cloud.quote([group], known) == known


@pytest.mark.parametrize("tags", [{"nodetide/paused": "true"}])
def test_a_tag_pauses_the_fleet(at):
    assert at.id in at.cloud.read_fleet().paused
