"""Takes a snapshot, and reads one back as a pass's input."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from nodetide.cluster.cache.store import view_of
from nodetide.model.devices import TURNED_OFF, Devices
from nodetide.model.errors import BadInput
from nodetide.model.groups import Fleet, Price
from nodetide.model.state import State
from nodetide.model.world import ClusterView, World
from nodetide.runtime import bootstrap
from nodetide.runtime.checks.cluster_check import ClusterCheck
from nodetide.runtime.flags.args_from import ArgsFrom
from nodetide.runtime.lease import LeaseLock
from nodetide.runtime.observer import PRICE_WAIT, Observer
from nodetide.runtime.results import PassInput
from nodetide.runtime.snapshots.snapshot_flags import omitted_flags, settings_for, split_flags
from nodetide.runtime.state_store import StateStore
from nodetide.settings import Settings, Source, inputs, parse_settings
from nodetide.settings.prices import PriceList, read_price_file
from nodetide.settings.published import accepted, portable_arguments
from nodetide.version import __version__

KIND = "nodetide-snapshot"
VERSION = 1
_LONGEST_READ = 600
_LATEST_TIME = 1e11
_MOST_INSTANCES = 100_000


class _Heading(Struct):
    kind: str = ""
    version: int = 0


class Snapshot(Struct, frozen=True, kw_only=True):
    """The snapshot file's format. It is stored, so only add optional fields."""

    kind: str = KIND
    version: int = VERSION
    written_by: str = __version__
    at: float
    arguments: list[str]
    later_arguments: list[str] = field(default_factory=list)
    """Flags that an earlier release may not know. It skips those."""
    omitted_arguments: dict[str, str] = field(default_factory=dict)
    """By flag, a checksum of the path or address that it was taken with."""
    fleet: Fleet
    state: State = field(default_factory=State)
    quotes: dict[str, Price] = field(default_factory=dict)
    price_list: dict[str, float] = field(default_factory=dict)
    prepaid: dict[str, int] = field(default_factory=dict)
    awaits_price_list: bool = False
    priorities: str | None = None
    cluster: dict[str, Any]
    """Kubernetes objects, by their kind's plural."""


class _Opened(Snapshot, frozen=True, kw_only=True):
    cluster: dict[str, msgspec.Raw]


def take(settings: Settings) -> bytes:
    """Reads the cluster and the cloud, and returns the snapshot as JSON."""
    clock = bootstrap.SystemClock()
    cluster, cloud = bootstrap.open_cluster_and_cloud(settings, clock)
    # The priorities are always read, so that the snapshot can be planned with that expander.
    observer = Observer(cluster, cloud, replace(settings, expander=("priority",)), clock)
    for client in (cluster, cloud):
        client.begin(clock.now() + _LONGEST_READ)
    try:
        objects = cluster.dump()
        lease = LeaseLock(cluster, settings, clock).read()
        store = StateStore(cluster, settings.namespace)
        store.inherit(lease)
        settings = ArgsFrom(cluster, settings).read(store).settings
        check = ClusterCheck(cluster, cloud, settings, clock)
        fleet = check.require(view_of(objects), observer.fleet(), store.state)
        world = observer.world(ClusterView(), fleet, store, PRICE_WAIT)
    finally:
        cluster.end()
    first, later = split_flags(
        portable_arguments(replace(settings, args_from=Source(), prices=Source()))
    )
    snapshot = Snapshot(
        at=clock.now(),
        arguments=first,
        later_arguments=later,
        omitted_arguments=omitted_flags(settings),
        fleet=world.fleet,
        state=store.state,
        quotes=world.quotes,
        price_list=world.price_list,
        prepaid=world.prepaid,
        awaits_price_list=world.awaits_price_list,
        priorities=world.priorities,
        cluster=dict(objects),
    )
    return msgspec.json.encode(snapshot)


def read_snapshot(
    data: bytes, arguments: Sequence[str] = (), source: str = "the snapshot"
) -> PassInput:
    """Returns the input as of the snapshot's time. `arguments` come after its own flags."""
    with inputs.within_memory(source):
        snapshot = _decode(data, source)
    later, unknown = accepted(snapshot.later_arguments)
    own = [*snapshot.arguments, *later]
    try:
        if not 0 <= snapshot.at < _LATEST_TIME:
            raise BadInput(f"its time, {snapshot.at:g}, is not in seconds since 1970")
        parse_settings(own)
        view = _view(snapshot)
        _check_fleet(snapshot.fleet)
        for key, count in snapshot.prepaid.items():
            if count < 0 or key not in snapshot.price_list:
                raise BadInput(f"the prepaid {key} has no price, or a negative count")
    except BadInput as error:
        raise BadInput(f"{source}: {error}") from None
    settings = settings_for(own, snapshot.omitted_arguments, arguments, snapshot.cluster, source)
    stored = PriceList(snapshot.price_list, snapshot.prepaid)
    prices = read_price_file(settings.prices.file) if settings.prices.file else stored
    skipped = (f"{source} was taken with --{name}, which this release skips" for name in unknown)
    fleet = replace(snapshot.fleet, warnings=(*snapshot.fleet.warnings, *skipped))
    if not settings.enable_dynamic_resource_allocation:
        view = replace(view, devices=Devices(unread=TURNED_OFF))
    world = World(
        view,
        fleet,
        snapshot.quotes,
        prices.usd_per_hour,
        snapshot.priorities,
        prepaid=prices.prepaid,
        awaits_price_list=snapshot.awaits_price_list and not settings.prices,
    )
    return PassInput(world, snapshot.state, settings, snapshot.at)


def _view(snapshot: _Opened) -> ClusterView:
    try:
        with inputs.within_memory("it"):
            return view_of({kind: _objects(raw) for kind, raw in snapshot.cluster.items()})
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadInput(f"one of its objects is malformed: {error}") from None


def _objects(raw: msgspec.Raw) -> Any:
    """Splits a list but leaves its items raw: decoded, they take eight times the file's size."""
    if memoryview(raw)[0] == ord("["):
        return msgspec.json.decode(raw, type=list[msgspec.Raw])
    return msgspec.json.decode(raw)


def _decode(data: bytes, source: str) -> _Opened:
    try:
        text = inputs.checked_json(data, source, inputs.SNAPSHOT)
        heading = msgspec.json.decode(text, type=_Heading)
        if heading.kind != KIND:
            raise BadInput(f"{source} is not a snapshot: its kind is not {KIND}")
        if heading.version != VERSION:
            raise BadInput(
                f"{source} has format version {heading.version}, and this release reads {VERSION}"
            )
        return msgspec.json.decode(text, type=_Opened)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadInput(f"{source} is not a whole snapshot: {error}") from None


def _check_fleet(fleet: Fleet) -> None:
    seen = set()
    for group in fleet.groups:
        if group.id in seen:
            raise BadInput(f"group {group.id} is listed twice")
        seen.add(group.id)
        size = group.size
        weights = [each.weight for each in group.machines]
        weights += [each.weight for each in size.instances]
        if min(weights, default=1) < 1:
            raise BadInput(f"group {group.id} has a weight below 1")
        shapes = [each.estimate for each in group.machines]
        if any(amount < 0 for each in shapes for amount in each.allocatable.values()):
            raise BadInput(f"group {group.id} offers a negative amount of a resource")
        largest = _MOST_INSTANCES * max(weights, default=math.inf)
        if not (0 <= size.minimum <= min(size.maximum, largest) and 0 <= size.target <= largest):
            bounds = f"{size.minimum}/{size.target}/{size.maximum}"
            raise BadInput(f"group {group.id} has the impossible sizes {bounds}")
