"""Records which of the kinds that a pass can do without could not be read, and why."""

from collections.abc import Iterator
from contextlib import contextmanager

from nodetide.cluster.client.api import Api, translating
from nodetide.model.errors import NodetideError

READ_SECONDS = 4.0
"""For one request and its retries. A list of many pages may take longer."""
_SHORT_READ_SECONDS = 0.5
"""For a kind that failed in the last pass, so that it does not slow down every pass."""
_FULL_ATTEMPT_EVERY_SECONDS = 30.0


class UnreadKinds:
    def __init__(self) -> None:
        self.causes: dict[str, str] = {}
        """By kind, its error in this pass."""
        self._next_full_attempt: dict[str, float] = {}

    def start_pass(self) -> None:
        self._next_full_attempt = {kind: self._next_full_attempt[kind] for kind in self.causes}
        self.causes = {}

    @contextmanager
    def recording(self, api: Api, *kinds: str) -> Iterator[None]:
        """Sets `api`'s timeout for the block. An error is recorded for these kinds, not raised."""
        started = api.clock.now()
        due = self._next_full_attempt.get(kinds[0], started)
        api.read_timeout = READ_SECONDS if due <= started else _SHORT_READ_SECONDS
        try:
            with translating():
                yield
        except NodetideError as error:
            for kind in kinds:
                self.causes[kind] = str(error)
                self._next_full_attempt[kind] = (
                    api.clock.now() + _FULL_ATTEMPT_EVERY_SECONDS if due <= started else due
                )
        finally:
            api.read_timeout = READ_SECONDS
