"""How `make deploy` judges the deployed function's answers."""

from math import inf

import msgspec
import pytest

from nodetide.model.errors import Refused
from nodetide.sandbox.aws.moto_account import AwsError
from nodetide.sandbox.clock import SimulatedClock
from nodetide.sandbox.embedded import EmbeddedWorld
from tools.deploy.verification import confirm

GOOD = {"passes": 1, "usable_groups": 1}


@pytest.fixture
def world():
    with EmbeddedWorld() as world:
        world.aws.add_group("g")
        yield world


def confirm_in(world, *flags):
    world.configure(*flags)
    confirm(
        "prod",
        lambda: msgspec.to_builtins(world.new_autoscaler(world.settings).invoke()),
        world.clock,
    )


@pytest.mark.parametrize("flags", [[], ["--dry-run"], ["--nodes=0:5:g", "--nodes=0:5:typo"]])
def test_a_function_with_a_group_to_scale_passes(world, capsys, flags):
    confirm_in(world, *flags)

    assert ("warning: --nodes names typo" in capsys.readouterr().err) == ("typo" in str(flags))


@pytest.mark.parametrize("flag", ["--node-group-auto-discovery=asg:tag=typo", "--nodes=0:5:typo"])
def test_flags_that_match_nothing_fail(world, flag):
    with pytest.raises(Refused, match=r"no group to scale; .*typo"):
        confirm_in(world, flag)


def test_a_group_that_cannot_be_read_is_not_usable(world):
    denied = AwsError("UnauthorizedOperation", "no", 403)
    world.faults.before("DescribeLaunchTemplateVersions", denied, times=inf)

    with pytest.raises(Refused, match=r"no group to scale; group g: .*DescribeLaunchTemplate"):
        confirm_in(world)


def test_an_invocation_that_waits_behind_scheduled_ones_is_tried_again_and_standby_is_healthy():
    answers = [*[{"passes": 0}] * 3, GOOD | {"standby": "Cluster Autoscaler runs"}]

    confirm("prod", lambda: answers.pop(0), SimulatedClock())

    assert not answers


@pytest.mark.parametrize(("unreadable", "waited"), [((), 90), (("b",), 0)])
def test_a_policy_is_awaited_only_for_pools_that_it_can_help(capsys, unreadable, waited):
    clock, answer = SimulatedClock(), GOOD | {"group_problems": {"b": "NotAuthorizedOrNotFound"}}
    start = clock.now()

    confirm("prod", lambda: answer, clock, 90, unreadable)

    assert clock.now() - start == waited
    assert "warning: group b: NotAuthorizedOrNotFound" in capsys.readouterr().err
