"""Makes every call to AWS: each has a timeout, fits the deadline and raises nodetide's errors.

The SDK's retries are off, because it would repeat writes and knows no deadline.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from typing import Any

from botocore import xform_name
from botocore.client import BaseClient
from botocore.config import Config
from botocore.session import Session

from nodetide.clouds.aws.api.config import Endpoint, Endpoints
from nodetide.clouds.aws.api.failures import SDK_ERRORS, garbled, translate
from nodetide.clouds.protocol import WRITE_SECONDS
from nodetide.model.clock import Clock
from nodetide.model.errors import Refused, TryLater, Unreachable
from nodetide.model.retries import Deadline, retry_read
from nodetide.version import __version__

Json = dict[str, Any]

READERS = 16
_CONNECT_SECONDS = 1.5
_CONFIG = Config(
    connect_timeout=_CONNECT_SECONDS,
    # The TCP and TLS handshakes each get the connect timeout.
    read_timeout=WRITE_SECONDS - 2 * _CONNECT_SECONDS,
    retries={"mode": "standard", "total_max_attempts": 1},
    max_pool_connections=READERS + 1,  # And one for prices.
    user_agent_extra=f"nodetide/{__version__}",
)


def new_session(region: str = "") -> Session:
    """A session. `region` yields to the environment's, and overrides the profile's."""
    session = Session()
    # Other AWS tools honour this variable, but botocore reads only AWS_DEFAULT_REGION.
    if region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or region:
        session.set_config_variable("region", region)
    return session


def batches(items: Sequence[str], size: int) -> Iterator[list[str]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))


class Clients:
    """A call is named as in IAM (`eks:DescribeCluster`). Its purpose completes "cannot ..."."""

    def __init__(
        self,
        clock: Clock,
        session: Session | None = None,
        endpoints: Endpoints | None = None,
        readers: int = READERS,
    ) -> None:
        self.clock = clock
        self.readers = readers
        """How many groups are read at once. A simulated clock allows only one."""
        self.session = session or new_session()
        self._endpoints = endpoints or {}
        self._deadline = Deadline(clock)
        self._clients: dict[tuple[str, str], BaseClient] = {}
        self._creating = threading.Lock()
        self._throttled: dict[str, threading.RLock] = {}
        """A lock for each throttled service. Its reads run in turn, to save their retries."""

    @cached_property
    def region(self) -> str:
        try:
            region: str | None = self.session.get_config_variable("region")
        except SDK_ERRORS as error:
            raise Refused(f"cannot read the AWS configuration: {error}") from error
        if not region:
            raise Refused("no AWS region: set AWS_REGION, or give the AWS profile a region")
        return region

    def begin(self, deadline: float) -> None:
        self._deadline.at = deadline
        self._throttled = {}

    def within(self, seconds: float) -> AbstractContextManager[None]:
        """Inside the block, no call starts later than so many seconds from now."""
        return self._deadline.within(seconds + WRITE_SECONDS)

    def has_time(self) -> bool:
        """Whether a call that starts now would time out before the deadline."""
        return self._deadline.allows(WRITE_SECONDS)

    def attempt(self, action: str, purpose: str, region: str = "", /, **parameters: Any) -> Json:
        """Makes the call once. A write is never retried."""
        if not self.has_time():
            raise TryLater(f"cannot {purpose}: the invocation is nearly out of time")
        service, _, operation = action.partition(":")
        try:
            client = self._client(service, region or self.region)
            reply: Json = getattr(client, xform_name(operation))(**parameters)
        except SDK_ERRORS as error:
            raise translate(error, action, purpose) from error
        return reply

    def read(self, action: str, purpose: str, key: str, /, **parameters: Any) -> Json:
        """Reads with retries, and returns the item that the reply has under `key`."""
        item: Json = self.read_reply(action, purpose, key, **parameters)[key]
        return item

    def read_reply(self, action: str, purpose: str, key: str, /, **parameters: Any) -> Json:
        """Reads with retries, and returns the whole reply, which must have `key`."""
        reply = self._retry(action, purpose, parameters)
        if key not in reply:
            raise garbled(action, purpose)
        return reply

    def read_all(self, action: str, purpose: str, key: str, /, **parameters: Any) -> list[Json]:
        """The items under `key` on every page, or an error: never some of them."""
        return [item for page in self.pages(action, purpose, key, **parameters) for item in page]

    def pages(
        self, action: str, purpose: str, key: str, /, **parameters: Any
    ) -> Iterator[list[Json]]:
        while True:
            page = self._page(action, purpose, key, parameters)
            yield page[key]
            if not page.get("NextToken"):
                return
            parameters["NextToken"] = page["NextToken"]

    def _page(self, action: str, purpose: str, key: str, parameters: Json) -> Json:
        page = self._retry(action, purpose, parameters)
        # An empty list may be left out, but only of a reply that is plainly AWS's.
        is_from_aws = page.get("NextToken") or "RequestId" in page["ResponseMetadata"]
        if key not in page and not is_from_aws:
            raise garbled(action, purpose)
        return {key: [], **page}

    def _retry(self, action: str, purpose: str, parameters: Json) -> Json:
        service = action.partition(":")[0]
        with ExitStack() as held:

            def read() -> Json:
                if turn := self._throttled.get(service):
                    held.enter_context(turn)
                try:
                    return self.attempt(action, purpose, **parameters)
                except TryLater as error:
                    if not isinstance(error, Unreachable):
                        self._throttled.setdefault(service, threading.RLock())
                    raise

            return retry_read(read, self.clock, self._deadline.at - WRITE_SECONDS)

    def _client(self, service: str, region: str) -> BaseClient:
        # Clients are safe to share among threads, but a session is not.
        with self._creating:
            if (service, region) not in self._clients:
                url, signed_for = self._endpoints.get((service, region), Endpoint(None, region))
                client = self.session.create_client(
                    service, signed_for, endpoint_url=url, config=_CONFIG
                )
                self._clients[service, region] = client
            return self._clients[service, region]
