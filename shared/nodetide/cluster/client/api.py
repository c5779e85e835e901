"""Sends requests to the API server. Every call ends by the deadline, and only reads are retried."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from copy import copy
from typing import TypeVar
from urllib.parse import quote, urlencode

import msgspec
import urllib3

from nodetide.cluster.client.connection import Connection
from nodetide.cluster.client.failures import Call, Rejected, connection_error, status_of
from nodetide.cluster.wire.common import Json
from nodetide.model.clock import Clock
from nodetide.model.errors import Refused, TryLater
from nodetide.model.retries import Deadline, retry_read, retry_try_later
from nodetide.version import __version__

_Result = TypeVar("_Result")
Query = Mapping[str, str | int]

READ_ATTEMPTS = 4
_LONGEST_RETRY_AFTER_SECONDS = 10.0
_CONNECT_SECONDS = 5.0
_CALL_SECONDS = 10.0
_LIST_SECONDS = 30.0
_CHUNK_BYTES = 1 << 18
_METHODS = {"create": "POST", "update": "PUT", "patch": "PATCH", "delete": "DELETE"}


class Reply:
    """A response whose body is still to come."""

    def __init__(
        self, call: Call, response: urllib3.BaseHTTPResponse, server: str, clock: Clock
    ) -> None:
        self._call = call
        self._response = response
        self._server = server
        self._clock = clock

    def chunk(self, until: float) -> bytes:
        """Returns the next bytes that arrive, or none at the body's end. Raises TryLater."""
        try:
            # A socket's timeout starts anew with each byte, so alone it would bound nothing.
            if (left := until - self._clock.now()) <= 0:
                raise TimeoutError
            if socket := getattr(self._response.connection, "sock", None):
                socket.settimeout(left)
            return self._response.read1(_CHUNK_BYTES, decode_content=True)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise connection_error(self._call, self._server, error) from error

    def body(self, until: float) -> bytearray:
        body = bytearray()
        with closing(self):
            while chunk := self.chunk(until):
                body += chunk
        return body

    def interrupt(self) -> None:
        """Ends the `chunk` that another thread waits in, unless the reply is over."""
        with suppress(OSError, RuntimeError, ValueError):
            self._response.shutdown()

    def close(self) -> None:
        """A socket whose reply was read to the end is already back in the pool, and stays open."""
        self._response.close()
        self._response.release_conn()


class Api:
    """An HTTP client. It raises Rejected where the server returns an error: see `translating`."""

    def __init__(self, connection: Connection, clock: Clock) -> None:
        self.clock = clock
        self.deadline = Deadline(clock)
        self.read_timeout = math.inf
        """The longest that one read may take, retries included."""
        self._connection = connection

    def has_time_left(self) -> bool:
        return self.clock.now() < self.deadline.at

    def copy(self) -> "Api":
        """Returns a client that shares the connection and deadline, but not `read_timeout`."""
        return copy(self)

    def close_sockets(self) -> None:
        self._connection.pool.clear()

    def within(self, seconds: float) -> float:
        """Returns the time in so many seconds, or the deadline if that is sooner."""
        return min(self.deadline.at, self.clock.now() + seconds)

    def with_timeout(self, seconds: float) -> "Api":
        """Returns a client on the same connection, whose deadline is at most so far away."""
        api = Api(self._connection, self.clock)
        api.deadline.at = self.within(seconds)
        return api

    def read(self, call: Call, query: Query, decode: Callable[[bytearray], _Result]) -> _Result:
        seconds = _LIST_SECONDS if call.verb == "list" else _CALL_SECONDS
        return self._retried(
            lambda until: self._exchange(call, query, None, until, decode), seconds
        )

    def write(self, call: Call, body: Json, decode: Callable[[bytearray], _Result]) -> _Result:
        return self._exchange(call, {}, body, self.within(_CALL_SECONDS), decode)

    def stream(self, call: Call, query: Query) -> Reply:
        return self._retried(lambda until: self._send(call, query, None, until), _CALL_SECONDS)

    def _retried(self, attempt: Callable[[float], _Result], seconds: float) -> _Result:
        """Retries `attempt`, giving it each time the moment by which it must end."""
        end = self.within(self.read_timeout)
        return retry_read(
            lambda: attempt(min(end, self.within(seconds))),
            self.clock,
            end,
            attempts=READ_ATTEMPTS,
            retry_after=_pause_asked_for,
        )

    def _exchange(
        self,
        call: Call,
        query: Query,
        body: Json | None,
        until: float,
        decode: Callable[[bytearray], _Result],
    ) -> _Result:
        data = self._send(call, query, body, until).body(until)
        try:
            return decode(data)
        except (ValueError, msgspec.DecodeError) as error:
            raise TryLater(f"cannot {call}: the reply is cut short or malformed: {error}") from None

    def _send(self, call: Call, query: Query, body: Json | None, until: float) -> Reply:
        """A 401 has changed nothing, so even a write is sent again, with new credentials."""
        try:
            return self._send_once(call, query, body, until)
        except Rejected as rejected:
            if rejected.status.code != 401:
                raise
        return self._send_once(call, query, body, until)

    def _send_once(self, call: Call, query: Query, body: Json | None, until: float) -> Reply:
        connection, headers = self._connection, self._headers(call, until)
        try:
            response = connection.pool.urlopen(
                _METHODS.get(call.verb, "GET"),
                connection.server + _path(call, query),
                body=None if body is None else msgspec.json.encode(body),
                headers=headers,
                timeout=urllib3.Timeout(total=self._left(call, until), connect=_CONNECT_SECONDS),
                redirect=False,
                preload_content=False,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise connection_error(call, connection.server, error) from error
        reply = Reply(call, response, connection.server, self.clock)
        if response.status < 300:
            return reply
        if response.status == 401:
            connection.forget(headers.get("Authorization", ""))
        raise Rejected(
            call, status_of(response.status, bytes(reply.body(until))), _retry_after(response)
        )

    def _headers(self, call: Call, until: float) -> dict[str, str]:
        headers = {"Accept": "application/json", "User-Agent": f"nodetide/{__version__}"}
        if call.verb == "list":
            headers["Accept-Encoding"] = "gzip"
        if call.verb in _METHODS:
            form = "merge-patch+json" if call.verb == "patch" else "json"
            headers["Content-Type"] = f"application/{form}"
        if authorization := self._connection.authorization(self._left(call, until)):
            # urllib3 would refuse it too, but would quote the token.
            if not (authorization.isascii() and authorization.isprintable()):
                raise Refused("the token for the API server holds characters that no token may")
            headers["Authorization"] = authorization
        return headers

    def _left(self, call: Call, until: float) -> float:
        if (left := until - self.clock.now()) <= 0:
            raise TryLater(f"cannot {call}: there is no time left before the deadline")
        return left


@contextmanager
def translating() -> Iterator[None]:
    """Turns a Rejected that the block did not handle into one of nodetide's errors."""
    try:
        yield
    except Rejected as rejected:
        raise rejected.translated() from None


def _pause_asked_for(error: Exception) -> float | None:
    """Returns the seconds that the server asked to wait, or None if a retry would not help."""
    if not isinstance(error, Rejected):
        return retry_try_later(error)
    # An expired resourceVersion stays expired: the caller has to start again.
    return error.retry_after if error.is_transient and error.status.code != 410 else None


def _path(call: Call, query: Query) -> str:
    resource, _, subresource = call.resource.partition("/")
    scope = ("namespaces", call.namespace) if call.namespace else ()
    name = "" if call.verb == "create" and not subresource else call.name
    parts = (quote(each, safe="") for each in (*scope, resource, name, subresource) if each)
    path = "/".join((call.api, *parts))
    return f"{path}?{urlencode(query)}" if query else path


def _retry_after(response: urllib3.BaseHTTPResponse) -> float:
    seconds = response.headers.get("Retry-After", "")
    return min(float(seconds), _LONGEST_RETRY_AFTER_SECONDS) if seconds.isdecimal() else 0.0
