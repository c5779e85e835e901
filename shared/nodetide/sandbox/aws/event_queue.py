"""The account's EventBridge events, kept until a test delivers, drops or reorders them."""

import hashlib
import itertools
import json
from collections.abc import Callable, Sequence
from random import Random
from uuid import UUID

from nodetide.model.clock import Clock
from nodetide.sandbox.objects import Json, timestamp


class EventQueue:
    def __init__(self, account: str, region: str, clock: Clock) -> None:
        self.pending: list[Json] = []
        """Oldest first. Put an event back here to have it delivered again, or late."""
        self._account = account
        self._region = region
        self._clock = clock
        self._serials = itertools.count(1)

    def new_id(self) -> str:
        return str(UUID(int=next(self._serials)))

    def emit(self, source: str, kind: str, detail: Json) -> None:
        self.pending.append(
            {
                "version": "0",
                "id": self.new_id(),
                "detail-type": kind,
                "source": source,
                "account": self._account,
                "time": timestamp(self._clock.now()),
                "region": self._region,
                "resources": [],
                "detail": detail,
            }
        )

    def emit_state(self, instance_id: str, state: str) -> None:
        detail = {"instance-id": instance_id, "state": state}
        self.emit("aws.ec2", "EC2 Instance State-change Notification", detail)

    def take(self, kind: str = "") -> list[Json]:
        """Removes and returns those whose detail-type contains `kind`."""
        return self.drop(lambda event: kind in event["detail-type"])

    def drop(self, which: Callable[[Json], bool] = lambda _: True) -> list[Json]:
        kept: list[Json] = []
        dropped: list[Json] = []
        for event in self.pending:
            (dropped if which(event) else kept).append(event)
        self.pending = kept
        return dropped

    def duplicate(self, which: Callable[[Json], bool] = lambda _: True) -> None:
        self.pending += [event for event in self.pending if which(event)]

    def shuffle(self, random: Random) -> None:
        random.shuffle(self.pending)

    def sqs_batch(self, events: Sequence[Json | str]) -> Json:
        """As Lambda gets them from the queue. A string is a message's body as it stands."""
        bodies = [each if isinstance(each, str) else json.dumps(each) for each in events]
        return {"Records": [self._record(body) for body in bodies]}

    def _record(self, body: str) -> Json:
        message_id, sent = self.new_id(), str(int(self._clock.now() * 1000))
        return {
            "messageId": message_id,
            "receiptHandle": message_id,
            "body": body,
            "attributes": {
                "ApproximateReceiveCount": "1",
                "SentTimestamp": sent,
                "SenderId": self._account,
                "ApproximateFirstReceiveTimestamp": sent,
            },
            "messageAttributes": {},
            "md5OfBody": hashlib.md5(body.encode(), usedforsecurity=False).hexdigest(),
            "eventSource": "aws:sqs",
            "eventSourceARN": f"arn:aws:sqs:{self._region}:{self._account}:nodetide-lifecycle",
            "awsRegion": self._region,
        }
