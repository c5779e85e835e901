"""Finds devices for all of a pod's claims on one node, as the scheduler's allocator does.

A set of devices is an integer with a bit for each. Devices that no request or constraint tells
apart are never tried in each other's place, so a search among like devices does not backtrack.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

MOST_DEVICES_IN_A_CLAIM = 32
MOST_STEPS = 5_000
_MOST_STEPS_FOR_ALL = 200_000
_STEPS_ALWAYS_ALLOWED = 200


class Option(Struct, frozen=True):
    """One way to serve a request."""

    matching: int
    count: int
    admin_access: bool
    constraints: tuple[int, ...]
    """Indices into the search's `groups`."""


class Request(NamedTuple):
    claim: int
    options: tuple[Option, ...]


class Choice(NamedTuple):
    claim: int
    devices: int
    admin_access: bool


class TooManySteps(Exception):
    """Its message is a noun phrase for what is not simulated."""


class Budget:
    """The steps that all long searches share, since one claim can need one on every node."""

    left = _MOST_STEPS_FOR_ALL


def allocate(
    requests: Sequence[Request], groups: Sequence[Sequence[int]], taken: int, budget: Budget
) -> tuple[Choice, ...] | None:
    """The first solution, with a choice for each request. Raises TooManySteps.

    `groups` has, for each constraint, the sets of devices that share a value of its attribute.
    """
    return _Search(requests, groups, taken, budget).serve((), tuple(sum(each) for each in groups))


class _Search:
    def __init__(
        self,
        requests: Sequence[Request],
        groups: Sequence[Sequence[int]],
        taken: int,
        budget: Budget,
    ) -> None:
        self._requests, self._groups, self._taken = requests, groups, taken
        self._distinctions = {option.matching for each in requests for option in each.options}
        self._distinctions.update(group for each in groups for group in each)
        self._steps, self._budget = 0, budget

    def serve(
        self, chosen: tuple[Choice, ...], allowed: tuple[int, ...]
    ) -> tuple[Choice, ...] | None:
        """`allowed` has, for each constraint, the devices that would still meet it."""
        if len(chosen) == len(self._requests):
            return chosen
        claim, options = self._requests[len(chosen)]
        in_use, in_claim = self._taken, 0
        for each in chosen:
            in_use |= each.devices
            in_claim |= each.devices if each.claim == claim else 0
        for option in options:
            if not 0 < option.count <= MOST_DEVICES_IN_A_CLAIM - in_claim.bit_count():
                continue
            free = option.matching & ~(in_claim if option.admin_access else in_use)
            for devices, left in self._picks(option, free, in_use, allowed):
                choice = Choice(claim, devices, option.admin_access)
                if solution := self.serve((*chosen, choice), left):
                    return solution
        return None

    def _picks(
        self, option: Option, free: int, in_use: int, allowed: tuple[int, ...], picked: int = 0
    ) -> Iterator[tuple[int, tuple[int, ...]]]:
        missing = option.count - picked.bit_count()
        if not missing:
            yield picked, allowed
            return
        for constraint in option.constraints:
            free &= allowed[constraint]
        while free.bit_count() >= missing:
            self._count_step()
            device = free & -free
            narrowed = list(allowed)
            for constraint in option.constraints:
                narrowed[constraint] = next(g for g in self._groups[constraint] if g & device)
            yield from self._picks(option, free ^ device, in_use, tuple(narrowed), picked | device)
            alike = free
            for devices in (in_use, *self._distinctions):
                alike &= devices if devices & device else ~devices
            free ^= alike

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise TooManySteps(f"a search of over {MOST_STEPS:,} steps")
        if self._steps > _STEPS_ALWAYS_ALLOWED:
            self._budget.left -= 1
            if self._budget.left < 0:
                raise TooManySteps("long searches on this many nodes")
