"""Kinds that a pass can do without: why one cannot be read, and how long it is waited for."""

from collections.abc import Iterator
from contextlib import contextmanager

from nodetide.cluster.client.api import Api, translating
from nodetide.model.errors import NodetideError

PATIENCE_SECONDS = 4.0
"""For one request and its retries. A list of many pages may take longer."""
_LEAST_PATIENCE_SECONDS = 0.5
_FULL_ATTEMPT_EVERY_SECONDS = 30.0


class Outages:
    def __init__(self) -> None:
        self.causes: dict[str, str] = {}
        """By kind, in this pass."""
        self._next_full_attempt: dict[str, float] = {}

    def start_pass(self) -> None:
        self._next_full_attempt = {kind: self._next_full_attempt[kind] for kind in self.causes}
        self.causes = {}

    @contextmanager
    def noting(self, api: Api, *kinds: str) -> Iterator[None]:
        """A failure in the block is recorded for these kinds, and not raised."""
        started = api.clock.now()
        due = self._next_full_attempt.get(kinds[0], started)
        api.patience = PATIENCE_SECONDS if due <= started else _LEAST_PATIENCE_SECONDS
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
            api.patience = PATIENCE_SECONDS
