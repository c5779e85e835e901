"""Translates botocore's errors into nodetide's."""

from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions
from botocore.parsers import ResponseParserError

from nodetide.model.errors import NodetideError, Refused, TryLater, Unreachable
from nodetide.model.text import one_line

SDK_ERRORS = (
    exceptions.BotoCoreError,
    exceptions.ClientError,
    ResponseParserError,
    ValueError,  # A malformed endpoint URL.
    KeyError,  # XML that is not the service's reply, such as a proxy's page.
)

_BUSY = {
    "EC2ThrottledException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestTimeout",
    "ResourceContention",
    "ScalingActivityInProgress",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
}
_DENIED = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
_NO_ANSWER = (exceptions.ConnectionError, exceptions.ReadTimeoutError)
_BROKEN_REPLIES = (exceptions.HTTPClientError, exceptions.IncompleteReadError)


class Rejected(Refused):
    """A refusal that keeps AWS's error code, and its own message in full."""

    def __init__(self, message: str, code: str, detail: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.detail = detail


@contextmanager
def ignoring(*phrases: str) -> Iterator[None]:
    """Ignores refusals by their message, since Auto Scaling gives most of them one code."""
    try:
        yield
    except Rejected as error:
        if error.code != "ValidationError" or not any(each in error.detail for each in phrases):
            raise


def translate(error: Exception, action: str, purpose: str) -> NodetideError:
    """The error to raise. `action` is spelt as in IAM, and `purpose` completes "cannot ..."."""
    if isinstance(error, exceptions.ClientError):
        return _from_reply(error, action, purpose)
    if isinstance(error, exceptions.NoCredentialsError):
        return Refused("no AWS credentials: set AWS_PROFILE, sign in, or run under an IAM role")
    if isinstance(error, ResponseParserError | KeyError):
        return garbled(action, purpose)
    message = f"cannot {purpose}: {action}: {one_line(error)}"
    if isinstance(error, _NO_ANSWER):
        return Unreachable(message)
    return TryLater(message) if isinstance(error, _BROKEN_REPLIES) else Refused(message)


def garbled(action: str, purpose: str) -> TryLater:
    return TryLater(f"cannot {purpose}: {action}: the reply is cut short, or is not from AWS")


def _from_reply(error: exceptions.ClientError, action: str, purpose: str) -> NodetideError:
    details = error.response.get("Error", {})
    code = details.get("Code", "")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
    if code in _DENIED:
        return Rejected(f"cannot {purpose}: access denied; allow {action} in IAM", code)
    message = f"cannot {purpose}: {action}: {code}: {one_line(details.get('Message', ''))}"
    if code in _BUSY or status == 429 or status >= 500:
        return TryLater(message)
    return Rejected(message, code, details.get("Message", ""))
