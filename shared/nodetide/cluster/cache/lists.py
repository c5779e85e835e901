"""Lists a kind page by page. The result is consistent and complete, or else an error."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from nodetide.cluster.cache.malformed import Reader
from nodetide.cluster.client.api import Api, Query
from nodetide.cluster.client.failures import Call, Rejected
from nodetide.cluster.kinds import Kind
from nodetide.cluster.wire.common import Object, Wire
from nodetide.model.errors import TryLater

_Value = TypeVar("_Value")

CheckMemory = Callable[[str], None]
"""Is called between pages with a description of the objects, and may raise ShortOfMemory."""

PAGE_SIZE = 1000
_RESTARTS = 2
_LAST_PAUSE_SECONDS = 2.0
"""A read is not retried if the pause before that would pass the deadline."""
_NOTHING = "metadata.name=nodetide.no-such-object"


class _ListMeta(Wire, frozen=True):
    resource_version: Annotated[str, msgspec.Meta(pattern="^[0-9]+$")]
    next_page: str = msgspec.field(default="", name="continue")


class _Page(Wire, frozen=True):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None


class Listing(msgspec.Struct, Generic[_Value]):
    version: int
    items: list[_Value]
    next_page: str = ""


class Unfinished(TryLater):
    """The deadline came between two pages."""

    def __init__(self, kind: Kind, listing: Listing[Any]) -> None:
        super().__init__(
            f"time ran out after listing {len(listing.items):,} {kind.name}; the list continues "
            "from there, and more memory would give the function more CPU"
        )
        self.listing = listing


_decode_page = msgspec.json.Decoder(_Page).decode


def skip_memory_check(_: str) -> None:
    pass


def list_all(
    api: Api,
    kind: Kind,
    translate: Callable[[Object], _Value],
    field_selector: str = "",
    check_memory: CheckMemory = skip_memory_check,
) -> Listing[_Value]:
    """Lists a kind with a consistent read, and keeps only each object's translation."""
    query: Query = {"fieldSelector": field_selector} if field_selector else {}
    decode = partial(_translated, Reader(kind), translate)
    for _ in range(_RESTARTS):
        try:
            return _pages(api, kind, query, decode, check_memory)
        except Rejected as rejected:
            # The server offers to continue from a later version, which would be inconsistent.
            if rejected.status.code != 410:
                raise
    return _pages(api, kind, query, decode, check_memory)


def list_rest(
    api: Api,
    kind: Kind,
    translate: Callable[[Object], _Value],
    begun: Listing[_Value],
    check_memory: CheckMemory,
) -> Listing[_Value]:
    """Continues an unfinished list at its resourceVersion, or starts again if that has expired."""
    decode = partial(_translated, Reader(kind), translate)
    try:
        return _later_pages(api, kind, {}, decode, check_memory, begun)
    except Rejected as rejected:
        if rejected.status.code != 410:
            raise
    begun.items.clear()
    return list_all(api, kind, translate, check_memory=check_memory)


def list_cached(
    api: Api, kind: Kind, translate: Callable[[Object], _Value], field_selector: str
) -> Listing[_Value]:
    """Lists from the server's watch cache, which costs etcd nothing."""
    query: Query = {"fieldSelector": field_selector, "resourceVersion": "0"}
    return api.read(_call(kind), query, partial(_translated, Reader(kind), translate))


def cached_version(api: Api, kind: Kind) -> int:
    """Returns the resourceVersion of the server's watch cache."""
    return _version(api, kind, {"resourceVersion": "0", "fieldSelector": _NOTHING})


def stored_version(api: Api, kind: Kind) -> int:
    """Returns the resourceVersion of etcd."""
    return _version(api, kind, {"limit": 1})


def _version(api: Api, kind: Kind, query: Query) -> int:
    return int(api.read(_call(kind), query, _decode_page).metadata.resource_version)


def _call(kind: Kind) -> Call:
    return Call("list", kind.api, kind.name)


def _pages(
    api: Api,
    kind: Kind,
    query: Query,
    decode: Callable[[bytearray], Listing[_Value]],
    check_memory: CheckMemory,
) -> Listing[_Value]:
    first = api.read(_call(kind), {**query, "limit": PAGE_SIZE}, decode)
    return _later_pages(api, kind, query, decode, check_memory, first)


def _later_pages(
    api: Api,
    kind: Kind,
    query: Query,
    decode: Callable[[bytearray], Listing[_Value]],
    check_memory: CheckMemory,
    whole: Listing[_Value],
) -> Listing[_Value]:
    while whole.next_page:
        check_memory(f"more than {len(whole.items):,} {kind.name}")
        following: Query = {**query, "limit": PAGE_SIZE, "continue": whole.next_page}
        try:
            page = api.read(_call(kind), following, decode)
        except TryLater:
            if api.clock.now() < api.deadline.at - _LAST_PAUSE_SECONDS:
                raise
            raise Unfinished(kind, whole) from None
        whole.items += page.items
        whole.next_page = page.next_page
    return whole


def _translated(
    read: Reader, translate: Callable[[Object], _Value], data: bytearray
) -> Listing[_Value]:
    page = _decode_page(data)
    values = (read(raw, translate)[1] for raw in page.items or ())
    kept = [value for value in values if value is not None]
    return Listing(int(page.metadata.resource_version), kept, page.metadata.next_page)
