"""Matches claims to devices, once for all the nodes that the claims cannot tell apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from nodetide.model.devices import ClaimSpec, Device, DeviceClass, DevicePool, DeviceRequest
from nodetide.scheduling.arrays import UNLIMITED, IntArray
from nodetide.scheduling.devices import allocator
from nodetide.scheduling.devices.allocator import Choice, Option, Request
from nodetide.scheduling.filters.result import Refusal
from nodetide.scheduling.index.node_table import NodeTable

if TYPE_CHECKING:
    from nodetide.scheduling.devices.cel import Selector

NO_DEVICES = "devices"
UNSIMULATED = "resource-claims"
SELECTOR_FAILS = "device-selector"

_MOST_COST_FOR_A_SELECTOR = 1_000_000_000
_MOST_COST_FOR_ALL = 2_000_000_000
"""The budget of the cheap selectors. The others have one of their own, as large."""
_MOST_COST_OF_A_CHEAP_ONE = 250_000
"""On one device."""
_COST_ALWAYS_ALLOWED = 2_000_000
"""For each selector, so that nothing stops one that tells few devices apart."""
_TOO_COSTLY = "a CEL selector that costs too much on this many distinct devices"

Names = frozenset[str] | None
"""Of attributes and capacities, without their domains. None for all."""


class Outcome(NamedTuple):
    """How many pods with the same claims fit on one node, with some of its devices taken."""

    slots: int
    choices: tuple[Choice, ...] = ()
    """The devices for the first of them."""
    refusal: Refusal | None = None


def unsimulated(what: str, *, local: bool = True) -> Refusal:
    return Refusal(UNSIMULATED, f"resource claims are not simulated with {what}", local=local)


def devices_of(pools: Iterable[DevicePool]) -> Iterator[tuple[DevicePool, Device]]:
    """Each device with its pool, in the order of their bits."""
    return ((pool, device) for pool in pools for device in pool.devices)


class Matcher:
    """Evaluates selectors and caches the results. All forks of a simulation share one."""

    def __init__(self, classes: Mapping[str, DeviceClass], shared: Sequence[DevicePool]) -> None:
        self._classes, self._shared = classes, shared
        self._numbers: dict[Hashable, int] = {}
        self._examples: list[tuple[DevicePool, ...]] = []
        self._verdicts: dict[str, dict[Hashable, bool | str]] = defaultdict(dict)
        self._spent = {True: 0.0, False: 0.0}
        """By whether the selectors are cheap."""
        self.steps = allocator.Budget()
        self._names: dict[tuple[ClaimSpec, ...], Names] = {}
        self._reaching: dict[tuple[ClaimSpec, ...], tuple[int, ...]] = {}
        self._fits: dict[Hashable, Fit] = {}

    def fault(self, spec: ClaimSpec) -> Refusal | None:
        """Why no node can serve this claim, whatever its devices."""
        if spec.unsimulated:
            return unsimulated(spec.unsimulated, local=False)
        for request in _requests([spec]):
            name = request.device_class
            if name not in self._classes:
                return Refusal(NO_DEVICES, f"DeviceClass {name} does not exist", name, local=False)
            for why in (self._classes[name].unsimulated, *map(_compiled, self._cel(request))):
                if why and isinstance(why, str):
                    return unsimulated(why, local=False)
        return None

    def layouts(self, specs: tuple[ClaimSpec, ...], table: NodeTable) -> IntArray:
        """A number for each node, the same where these claims see the same devices."""
        if specs not in self._names:
            self._names[specs] = self._names_read(specs)
        names = self._names[specs]
        return table.shape_column(
            ("devices", names), lambda shape: self._layout(shape.device_pools, names)
        )

    def shared_pools(self, specs: tuple[ClaimSpec, ...]) -> tuple[int, ...]:
        """The indices of the shared pools that matter to these claims."""
        if specs not in self._reaching:
            self._reaching[specs] = tuple(
                index
                for index, pool in enumerate(self._shared)
                for requests in [list(_requests(specs))]
                if any(not pool.is_complete and each.count is None for each in requests)
                or any(self.evaluate(r, pool.driver, d) for r in requests for d in pool.devices)
            )
        return self._reaching[specs]

    def fit(self, specs: tuple[ClaimSpec, ...], layout: int, shared: tuple[int, ...]) -> Fit:
        """The claims matched to the nodes of a layout that reach these shared pools."""
        key = (specs, layout, shared)
        if key not in self._fits:
            pools = [(pool, i in shared) for i, pool in enumerate(self._shared)] if shared else []
            self._fits[key] = Fit(self, specs, self._examples[layout], pools)
        return self._fits[key]

    def evaluate(self, request: DeviceRequest, driver: str, device: Device) -> bool | str:
        """Whether the device matches, or the error that a selector ends in."""
        for expression in self._cel(request):
            selector, verdicts = _compiled(expression), self._verdicts[expression]
            assert not isinstance(selector, str)
            key = _equivalence_key(driver, device, selector.reads)
            if key not in verdicts:
                if (cost := (len(verdicts) + 1) * selector.cost) > _COST_ALWAYS_ALLOWED:
                    is_cheap = selector.cost <= _MOST_COST_OF_A_CHEAP_ONE
                    is_spent = self._spent[is_cheap] > _MOST_COST_FOR_ALL
                    if is_spent or cost > _MOST_COST_FOR_A_SELECTOR:
                        return _TOO_COSTLY
                    self._spent[is_cheap] += selector.cost
                verdicts[key] = selector.evaluate(driver, device)
            if verdicts[key] is not True:
                return verdicts[key]
        return True

    def _cel(self, request: DeviceRequest) -> tuple[str, ...]:
        return self._classes[request.device_class].selectors + request.selectors

    def _names_read(self, specs: tuple[ClaimSpec, ...]) -> Names:
        names = {each.attribute.rpartition("/")[2] for spec in specs for each in spec.constraints}
        for request in _requests(specs):
            for selector in map(_compiled, self._cel(request)):
                if isinstance(selector, str) or selector.reads is None:
                    return None
                names |= selector.reads
        return frozenset(names)

    def _layout(self, pools: tuple[DevicePool, ...], names: Names) -> int:
        key = tuple(
            (
                pool.is_complete,
                *(_equivalence_key(pool.driver, each, names) for each in pool.devices),
            )
            for pool in pools
        )
        number = self._numbers.setdefault(key, len(self._numbers))
        if number == len(self._examples):
            self._examples.append(pools)
        return number


class Fit:
    """A pod's claims matched to the devices of one kind of node, whose own devices come first."""

    def __init__(
        self,
        matcher: Matcher,
        specs: Sequence[ClaimSpec],
        own: Sequence[DevicePool],
        shared: Sequence[tuple[DevicePool, bool]],
    ) -> None:
        self.own_count = sum(len(pool.devices) for pool in own)
        self._matcher, self._specs = matcher, specs
        pools = [*((pool, True) for pool in own), *shared]
        every = [(pool, each, reached) for pool, reached in pools for each in pool.devices]
        self._devices = {
            1 << position: (pool.driver, device)
            for position, (pool, device, reached) in enumerate(every)
            if reached and pool.is_complete
        }
        self._is_incomplete = any(reached and not pool.is_complete for pool, reached in pools)
        self._unsimulated: dict[int, Refusal] = {}
        """By device, why it is left out although a request may match it."""
        self._errors: list[tuple[int, Refusal]] = []
        """The devices on which a selector fails. -1 if it is tried even on one that is taken."""
        self._groups: list[list[int]] = []
        self._requests: list[Request] = []
        self._outcomes: dict[int, Outcome] = {}
        for claim, spec in enumerate(specs):
            first = len(self._groups)
            self._groups += [self._sharing(each.attribute) for each in spec.constraints]
            for alternatives in spec.requests:
                options = tuple(self._option(each, spec, first) for each in alternatives)
                self._requests.append(Request(claim, options))

    def outcome(self, taken: int) -> Outcome:
        chain = []
        while taken not in self._outcomes:
            found = self._allocate(taken)
            if isinstance(found, Refusal):
                self._outcomes[taken] = Outcome(0, refusal=found)
            elif takes := sum(each.devices for each in found if not each.admin_access):
                chain.append((taken, found))
                taken |= takes
            else:
                self._outcomes[taken] = Outcome(UNLIMITED, found)
        outcome = self._outcomes[taken]
        for taken, found in reversed(chain):
            outcome = self._outcomes[taken] = Outcome(outcome.slots + 1, found)
        return outcome

    def _allocate(self, taken: int) -> tuple[Choice, ...] | Refusal:
        for devices, error in self._errors:
            if devices & ~taken:
                return error
        try:
            found = allocator.allocate(self._requests, self._groups, taken, self._matcher.steps)
        except allocator.TooManySteps as error:
            return unsimulated(str(error))
        if found is not None:
            return found
        refusals = (refusal for device, refusal in self._unsimulated.items() if not device & taken)
        return next(refusals, None) or self._shortage(taken)

    def _option(self, request: DeviceRequest, spec: ClaimSpec, first_constraint: int) -> Option:
        matching, is_certain = 0, not self._is_incomplete
        for bit, (driver, device) in self._devices.items():
            verdict = self._matcher.evaluate(request, driver, device)
            if verdict is False:
                continue
            if what := device.unsimulated or (verdict == _TOO_COSTLY and _TOO_COSTLY):
                self._unsimulated[bit], is_certain = unsimulated(what), False
            elif verdict is True:
                matching |= bit
            else:
                tried = -1 if request.count is None or request.admin_access else bit
                why = f"a CEL selector of request {request.name} fails: {verdict}"
                self._errors.append((tried, Refusal(SELECTOR_FAILS, why, driver)))
        names = {request.name, request.name.partition("/")[0]}
        constraints = tuple(
            number
            for number, each in enumerate(spec.constraints, first_constraint)
            if not each.requests or names.intersection(each.requests)
        )
        count = request.count or (matching.bit_count() if is_certain else 0)
        return Option(matching, count, request.admin_access, constraints)

    def _sharing(self, attribute: str) -> list[int]:
        by_value: dict[str, int] = defaultdict(int)
        for bit, (_, device) in self._devices.items():
            if attribute in device.attributes:
                by_value[repr(device.attributes[attribute])] |= bit
        return list(by_value.values())

    def _shortage(self, taken: int) -> Refusal:
        asked = [alternatives for spec in self._specs for alternatives in spec.requests]
        for (request, *_), (_, options) in zip(asked, self._requests, strict=True):
            free = [(each.matching & ~(0 if each.admin_access else taken)) for each in options]
            if any(0 < o.count <= f.bit_count() for o, f in zip(options, free, strict=True)):
                continue
            name, matching = request.device_class, options[0].matching.bit_count()
            has = f"has {free[0].bit_count()} free of {matching} that match"
            has = has if matching else "has none that match"
            if self._is_incomplete:
                has += ", and a pool whose ResourceSlices are incomplete"
            devices = "device" if request.count == 1 else "devices"
            why = f"needs {request.count or 'all'} {devices} of class {name}, {has}"
            return Refusal(NO_DEVICES, why + ("; no alternative fits" if options[1:] else ""), name)
        shared = sorted({each.attribute for spec in self._specs for each in spec.constraints})
        why = "has no set of free devices that satisfies all its requests"
        return Refusal(NO_DEVICES, f"{why} with the same {', '.join(shared)}" if shared else why)


def _requests(specs: Iterable[ClaimSpec]) -> Iterator[DeviceRequest]:
    return (each for spec in specs for alternatives in spec.requests for each in alternatives)


def _compiled(expression: str) -> Selector | str:
    from nodetide.scheduling.devices.cel import compiled

    return compiled(expression)


def _equivalence_key(driver: str, device: Device, names: Names) -> Hashable:
    """The same for devices that differ only in the values of other names."""
    attributes, capacity = device.attributes, device.capacity
    present = (*attributes, "", *capacity)
    values = [(attributes.get(name), capacity.get(name)) for name in _among(present, names)]
    # As text, since True equals 1.
    return driver, device.unsimulated, present, repr(values) if values else ""


@lru_cache(maxsize=1024)
def _among(qualified: tuple[str, ...], names: Names) -> list[str]:
    return [each for each in qualified if names is None or each.rpartition("/")[2] in names]
