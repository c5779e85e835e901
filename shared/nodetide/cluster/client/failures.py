"""Translates the API server's errors, and connection errors, into nodetide's."""

import ssl
from typing import NamedTuple

import msgspec
from urllib3 import exceptions

from nodetide.cluster.wire.common import Wire
from nodetide.model.errors import Conflict, NodetideError, Refused, TryLater
from nodetide.model.text import one_line


class Untrusted(Refused):
    """The cluster's authority may have been replaced since it was read: connect anew."""


class Call(NamedTuple):
    """One request, in the terms of RBAC."""

    verb: str
    api: str
    resource: str
    namespace: str = ""
    name: str = ""

    @property
    def group(self) -> str:
        return self.api.removeprefix("/api/v1").removeprefix("/apis/").partition("/")[0]

    def __str__(self) -> str:
        name = f" {self.name}" if self.name else ""
        namespace = f" in namespace {self.namespace}" if self.namespace else ""
        return f"{self.verb} {self.resource}{name}{namespace}"


class Cause(Wire, frozen=True):
    reason: str = ""


class Details(Wire, frozen=True):
    kind: str = ""
    causes: tuple[Cause, ...] = ()


class Status(Wire, frozen=True):
    code: int = 0
    message: str = ""
    details: Details = Details()

    @property
    def is_denial(self) -> bool:
        """Whether an admission webhook denied the request, which it may do with any code."""
        return "denied the request" in self.message

    def has_cause(self, reason: str) -> bool:
        return any(cause.reason == reason for cause in self.details.causes)


class Rejected(Exception):
    """The server returned an error status. The caller may handle it, as it may a 404."""

    def __init__(self, call: Call, status: Status, retry_after: float = 0.0) -> None:
        super().__init__(f"{call}: {status.code}")
        self.call = call
        self.status = status
        self.retry_after = retry_after

    @property
    def is_transient(self) -> bool:
        return self.status.code in (408, 410, 429) or self.status.code >= 500

    @property
    def is_not_found(self) -> bool:
        """Whether the object does not exist. A 404 that names no kind means a wrong address."""
        return self.status.code == 404 and bool(self.status.details.kind)

    def translated(self) -> NodetideError:
        call, code, said = self.call, self.status.code, one_line(self.status.message)
        message = f"cannot {call}: the API server answered {code}: {said}".strip(": ")
        if self.status.is_denial:
            return TryLater(message) if self.is_transient else Refused(message)
        if code == 401:
            return Refused(
                f"cannot {call}: the API server does not accept the credentials (401); renew "
                "them, or on EKS give the role an access entry"
            )
        if code == 403 and (" cannot " in said or not said):
            return Refused(
                f"not allowed to {call} (403); a person needs a role that allows it, and the "
                f"function needs deploy/rbac.yaml: {said}".strip(": ")
            )
        # A conflict over a quota's usage says nothing of the object that was written.
        if self.is_transient or (code == 409 and self.status.details.kind == "resourcequotas"):
            return TryLater(message)
        vanished = code == 404 and call.verb in ("patch", "update")
        return Conflict(message) if code == 409 or vanished else Refused(message)


def status_of(code: int, body: bytes) -> Status:
    """Decodes an error's body. A proxy, or the server's own throttle, sends plain text."""
    try:
        status = msgspec.json.decode(body, type=Status)
    except (ValueError, msgspec.DecodeError):
        status = Status(message=body.decode(errors="replace"))
    return msgspec.structs.replace(status, code=code)


def connection_error(call: Call, server: str, error: Exception) -> NodetideError:
    cause = _root_cause(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Untrusted(
            f"the TLS certificate of {server} is not trusted ({cause.verify_message}); check the "
            "address and the cluster's certificate authority"
        )
    if isinstance(cause, ssl.SSLError) and _is_lasting(cause):
        reason = cause.reason.lower().replace("_", " ")
        return Refused(f"TLS with {server} failed ({reason}); check the address and certificates")
    detail = one_line(getattr(cause, "strerror", None) or str(cause))
    if isinstance(error, exceptions.ProxyError):
        return TryLater(f"cannot reach the API server at {server} through the proxy: {detail}")
    if isinstance(error, exceptions.ConnectTimeoutError):
        return TryLater(f"cannot reach the API server at {server}: {detail}")
    if isinstance(cause, TimeoutError):
        return TryLater(f"cannot {call}: {server} did not answer in time")
    return TryLater(f"cannot {call}: the connection to {server} broke: {detail}")


def _is_lasting(error: ssl.SSLError) -> bool:
    """Whether the two sides disagree, rather than the connection having broken."""
    reason = getattr(error, "reason", None) or ""
    signs = ("CERTIFICATE", "UNKNOWN_CA", "VERSION", "PROTOCOL", "HANDSHAKE", "RECORD_LAYER")
    return any(sign in reason for sign in signs)


def _root_cause(error: BaseException) -> BaseException:
    while not isinstance(error, OSError):
        wrapped = (each for each in error.args if isinstance(each, BaseException))
        inner = error.__cause__ or next(wrapped, None)
        if inner is None:
            break
        error = inner
    return error
