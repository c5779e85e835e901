"""Translates the SDK's errors into nodetide's."""

import re

from oci.exceptions import ConnectTimeout, RequestException, ServiceError

from nodetide.model.errors import Busy, NodetideError, Refused, TryLater, Unreachable
from nodetide.model.text import one_line

# Signers that fetch their tokens also raise the HTTP library's own errors, which are OSErrors.
SDK_ERRORS = (ServiceError, OSError, ValueError)

_CAUSE = re.compile(r"\[(?:Errno|SSL)[^\]]*\] ?([\w :-]+)|(timed out|Connection aborted)")
_TEMPORARY_CONFLICTS = ("IncorrectState", "ExternalServerIncorrectState", "LockConflict")


class Conflicting(Refused):
    """OCI documents the code Conflict as permanent, but a busy pool may answer with it too."""


class Throttled(TryLater):
    """The service wants fewer calls."""


def translate(error: Exception, purpose: str, policy: str) -> NodetideError:
    """`purpose` completes "cannot ...", and `policy` holds the statements that allow the call."""
    if isinstance(error, ServiceError):
        return _from_reply(error, purpose, policy)
    if isinstance(error, ConnectTimeout | RequestException):
        found = _CAUSE.search(str(error))
        cause = (found[1] or found[2]).strip() if found else "the connection failed"
        return Unreachable(f"cannot {purpose}: no answer from OCI: {cause}")
    if isinstance(error, UnicodeError):
        return garbled(purpose, "it is not text")
    kind = TryLater if isinstance(error, OSError) else Refused
    return kind(f"cannot {purpose}: {one_line(error)}")


def garbled(purpose: str, detail: object) -> TryLater:
    return TryLater(f"cannot {purpose}: the reply is cut short, or is not from OCI: {detail}")


def _from_reply(error: ServiceError, purpose: str, policy: str) -> NodetideError:
    said = f"{error.code or f'HTTP {error.status}'}: {one_line(error.message or '')}".rstrip(". :")
    message = f"cannot {purpose}: {said}"
    if error.status == 412 or (error.status == 409 and error.code in _TEMPORARY_CONFLICTS):
        return Busy(message)
    if error.status == 409 and error.code == "Conflict":
        return Conflicting(message)
    if error.status == 429:
        return Throttled(message)
    if error.status == 408 or error.status >= 500:
        return TryLater(message)
    if error.status == 401:
        return Refused(f"{message}; check the credentials and this machine's clock")
    if error.code == "RelatedResourceNotAuthorizedOrNotFound":
        is_about_tags = re.search("tag.?namespace", error.message or "", re.IGNORECASE)
        grant = "use tag-namespaces in tenancy" if is_about_tags else "use what it names"
        return Refused(f"{message}; if that exists, a policy must also allow the caller to {grant}")
    # OCI answers alike for what is missing and for what the caller may not see.
    if error.status in (403, 404) or "NotAuthorized" in (error.code or ""):
        return Refused(f"{message}; it does not exist, or a policy must say: {policy}")
    return Refused(message)
