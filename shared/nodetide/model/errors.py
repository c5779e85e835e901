"""Errors, named for what the caller does next. The API clients translate SDK errors into these."""

from nodetide.model.text import shortened


class NodetideError(Exception):
    """A failure whose message is one line that a user can act on."""


class BadInput(NodetideError):
    """A flag, file or event is malformed: stop, having changed nothing."""

    def __str__(self) -> str:
        """The message may quote a value of any length. `args` has it whole."""
        return shortened(super().__str__())


class TryLater(NodetideError):
    """Throttled, busy or unreachable. A write may have happened: read before retrying."""


class Unreachable(TryLater):
    """The service did not answer, so other calls to it would also time out."""


class Busy(TryLater):
    """The group accepts one write at a time, and another is in progress. Nothing was written."""


class Refused(NodetideError):
    """The service said no and did nothing. Repeating the call will not help."""


class Conflict(NodetideError):
    """The object changed or vanished since it was read, and nothing was written: read it again."""
