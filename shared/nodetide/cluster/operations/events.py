"""Creates Events, with Cluster Autoscaler as their source."""

from datetime import UTC, datetime

import msgspec

from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Call, Rejected
from nodetide.cluster.protocol import Event
from nodetide.cluster.wire.common import Json

_COMPONENT = "cluster-autoscaler"


def create_event(api: Api, event: Event) -> None:
    subject, at = event.subject, datetime.fromtimestamp(int(event.at), UTC)
    body: Json = {
        "metadata": {"name": event.name},
        "involvedObject": {"apiVersion": "v1", **msgspec.to_builtins(subject)},
        "type": event.type,
        "reason": event.reason,
        "message": event.message,
        "source": {"component": _COMPONENT},
        "reportingComponent": _COMPONENT,
        "firstTimestamp": at,
        "lastTimestamp": at,
        "count": 1,
    }
    try:
        api.write(Call("create", "/api/v1", "events", subject.namespace or "default"), body, len)
    except Rejected as rejected:
        if rejected.status.code != 409:
            raise
