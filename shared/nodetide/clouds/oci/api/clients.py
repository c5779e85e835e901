"""Makes every call to OCI: each has a timeout, fits the deadline and raises nodetide's errors.

The SDK's retries and pagination would repeat writes and know no deadline, and its circuit breaker
lets one throttled service stop the others. None of them is used.

An SDK client holds its timeout and its HTTP session, so it serves one call at a time.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import msgspec
import oci

from nodetide.clouds.cloud_config import CloudConfig
from nodetide.clouds.oci.api import wire
from nodetide.clouds.oci.api.config import Options, read_options
from nodetide.clouds.oci.api.failures import SDK_ERRORS, Throttled, garbled, translate
from nodetide.clouds.oci.api.identity import Identity, sign_in
from nodetide.clouds.oci.api.operations import Operation, Service
from nodetide.clouds.protocol import WRITE_SECONDS, Location
from nodetide.model.clock import Clock
from nodetide.model.errors import TryLater, Unreachable
from nodetide.model.parallel import parallel_map
from nodetide.model.retries import ATTEMPTS_WHEN_UNREACHABLE, Deadline, retry_read, retry_try_later
from nodetide.version import __version__

T = TypeVar("T")
R = TypeVar("R")

_CONNECT_SECONDS = 1.25
_UNREACHABLE_SECONDS = 5.0
_THROTTLED_SECONDS = 10.0


class Call(NamedTuple):
    operation: Operation
    purpose: str
    """Completes "cannot ..."."""
    compartment: str = ""
    """Where a policy must allow it, if that is known."""


class Clients:
    """Signs in at the first call. Threads may share it."""

    workers = 12

    def __init__(self, clock: Clock, options: Options) -> None:
        self.clock = clock
        self.options = options
        self._deadline = Deadline(clock)
        self._idle: dict[Service, list[Any]] = {}
        self._idle_lock = threading.Lock()
        self._unreachable_until: dict[Service, float] = {}
        self._throttled_until: dict[Service, float] = {}
        self._one_at_a_time = threading.Lock()

    @classmethod
    def from_environment(
        cls, clock: Clock, config: CloudConfig | None = None, default: Location | None = None
    ) -> "Clients":
        """Raises BadInput for a malformed variable or cloud config."""
        options, (region, compartment) = read_options(os.environ, config), default or Location()
        region, compartment = options.region or region, options.compartment or compartment
        return cls(clock, msgspec.structs.replace(options, region=region, compartment=compartment))

    @cached_property
    def identity(self) -> Identity:
        return sign_in(self.options)

    def begin(self, deadline: float) -> None:
        self._deadline.at = deadline
        self._unreachable_until.clear()

    def within(self, seconds: float) -> AbstractContextManager[None]:
        """Inside the block, no call starts later than so many seconds from now."""
        return self._deadline.within(seconds + WRITE_SECONDS)

    def in_parallel(self, read: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Maps `read` over the items on threads. The results keep the items' order."""
        return parallel_map(read, items, self.workers)

    def attempt(self, call: Call, seconds: float = WRITE_SECONDS, /, **parameters: Any) -> Any:
        """Makes the call once, with a timeout of `seconds`. A write is never retried."""
        if not self._deadline.allows(seconds):
            raise TryLater(f"cannot {call.purpose}: the invocation is nearly out of time")
        try:
            with self._client(call.operation.service) as client:
                # The TCP and TLS handshakes each get the connect timeout.
                client.base_client.timeout = (_CONNECT_SECONDS, seconds - 2 * _CONNECT_SECONDS)
                return getattr(client, call.operation.method)(**parameters)
        except SDK_ERRORS as error:
            raise translate(error, call.purpose, self._policy(call)) from error

    def retry(self, call: Call, /, **parameters: Any) -> Any:
        """Reads with retries, and returns the SDK's response. Throttled reads run in turn."""
        service, has_turn, timeouts = call.operation.service, False, 0

        def is_unreachable() -> bool:
            return self.clock.now() < self._unreachable_until.get(service, 0)

        def read() -> Any:
            nonlocal has_turn, timeouts
            if not has_turn and self.clock.now() < self._throttled_until.get(service, 0):
                has_turn = turn.enter_context(self._one_at_a_time)
            if is_unreachable():
                raise Unreachable(f"cannot {call.purpose}: no answer from OCI to a recent call")
            try:
                return self.attempt(call, **parameters)
            except Throttled:
                self._throttled_until[service] = self.clock.now() + _THROTTLED_SECONDS
                raise
            except Unreachable:
                if (timeouts := timeouts + 1) == ATTEMPTS_WHEN_UNREACHABLE:
                    self._unreachable_until[service] = self.clock.now() + _UNREACHABLE_SECONDS
                raise

        with ExitStack() as turn:
            return retry_read(
                read,
                self.clock,
                self._deadline.at - WRITE_SECONDS,
                retry_after=lambda error: None if is_unreachable() else retry_try_later(error),
            )

    def get(self, call: Call, kind: type[T], /, **parameters: Any) -> tuple[T, str]:
        """The resource and its etag."""
        response = self.retry(call, **parameters)
        return _decode(call, response.data, kind), response.headers.get("etag", "")

    def list_all(self, call: Call, kind: type[T], /, **parameters: Any) -> list[T]:
        """The items on every page, or an error: never some of them."""
        return list(self.iterate(call, kind, **parameters))

    def iterate(self, call: Call, kind: type[T], /, **parameters: Any) -> Iterator[T]:
        """Yields the items of a list, and reads a page only when its first item is needed."""
        pages: set[str] = set()
        while True:
            response = self.retry(call, **parameters)
            if not isinstance(response.data, list):
                raise garbled(call.purpose, "it is not a list")
            yield from (_decode(call, item, kind) for item in response.data)
            page = response.headers.get("opc-next-page")
            if not page:
                return
            if page in pages:
                raise garbled(call.purpose, "its page tokens repeat")
            pages.add(page)
            parameters["page"] = page

    def connect(self, service: Service) -> Any:
        endpoint = self.options.oke_endpoint if service == "oke" else self.options.endpoint
        own = {"region": self.identity.region, "additional_user_agent": f"nodetide/{__version__}"}
        return _client_class(service)(
            self.identity.config | own,
            signer=self.identity.signer,
            service_endpoint=endpoint or None,
            retry_strategy=oci.retry.NoneRetryStrategy(),
            circuit_breaker_strategy=oci.circuit_breaker.NoCircuitBreakerStrategy(),
            skip_deserialization=True,
        )

    @contextmanager
    def _client(self, service: Service) -> Iterator[Any]:
        # The lock also covers signing in, and the SDK's lazy imports.
        with self._idle_lock:
            idle = self._idle.setdefault(service, [])
            client = idle.pop() if idle else self.connect(service)
        try:
            yield client
        except OSError:
            # The others' connections are likely as dead, and the next try must not draw one.
            with self._idle_lock:
                idle.clear()
            raise
        finally:
            idle.append(client)

    def _policy(self, call: Call) -> str:
        subject = "group" if self.options.principal == "config file" else "dynamic-group"
        compartment = call.compartment or self.options.compartment
        place = f"compartment id {compartment}" if compartment else "compartment COMPARTMENT"
        if compartment.startswith("ocid1.tenancy."):
            place = "tenancy"
        first, *others = call.operation.grants
        also = f" (and likewise: {', '.join(others)})" if others else ""
        return f"Allow {subject} GROUP to {first} in {place}{also}"


def _client_class(service: Service) -> Any:
    match service:
        case "oke":
            return oci.container_engine.ContainerEngineClient
        case "pools":
            return oci.core.ComputeManagementClient
        case "compute":
            return oci.core.ComputeClient
        case "work":
            return oci.work_requests.WorkRequestClient


def _decode(call: Call, value: object, kind: type[T]) -> T:
    try:
        return wire.decode(value, kind)
    except msgspec.ValidationError as error:
        raise garbled(call.purpose, error) from None
