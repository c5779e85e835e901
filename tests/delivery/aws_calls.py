"""Records the AWS calls of the product, whose clients carry its name in their user agent.

In this process a call is seen as the product makes it, since a simulation may answer in botocore's
stead, and again in botocore, in case it took another way there. Other processes report theirs over
loopback, through botocore's client-side monitoring.
"""

import json
import os
import queue
import socket
import threading
from contextlib import contextmanager
from unittest import mock

from botocore.client import BaseClient
from botocore.session import Session

from nodetide.clouds.aws.api.clients import Clients

_HAND_OVER = b"hand over"
_STOP = b"stop"


class Calls:
    def __init__(self, monitor):
        self._monitor = monitor
        self._actions = set()
        self._lock = threading.Lock()
        self._caught_up = queue.Queue()

    def note(self, action):
        with self._lock:
            self._actions.add(action)

    def note_if_ours(self, user_agent, service_id, operation):
        if "nodetide/" in (user_agent or ""):
            service = service_id.lower().replace("auto scaling", "autoscaling").replace(" ", "-")
            self.note(f"{service}:{operation}")

    def take(self):
        """The IAM actions seen since the last time, with every report that was already sent."""
        self._tell_listener(_HAND_OVER)
        self._caught_up.get(timeout=30)
        with self._lock:
            taken, self._actions = self._actions, set()
        return taken

    def listen(self):
        while (datagram := self._monitor.recv(65536)) != _STOP:
            if datagram == _HAND_OVER:
                self._caught_up.put(None)
            else:
                report = json.loads(datagram)
                self.note_if_ours(report.get("UserAgent"), report["Service"], report["Api"])

    def stop_listening(self):
        self._tell_listener(_STOP)

    def _tell_listener(self, word):
        self._monitor.sendto(word, self._monitor.getsockname())


@contextmanager
def recording():
    attempt, make_call = Clients.attempt, BaseClient._make_api_call

    def note_and_attempt(clients, action, /, *arguments, **parameters):
        calls.note(action)
        return attempt(clients, action, *arguments, **parameters)

    def note_and_call(client, operation, parameters):
        meta = client.meta
        calls.note_if_ours(meta.config.user_agent_extra, meta.service_model.service_id, operation)
        return make_call(client, operation, parameters)

    with socket.socket(type=socket.SOCK_DGRAM) as monitor:
        monitor.bind(("127.0.0.1", 0))
        host, port = monitor.getsockname()
        calls = Calls(monitor)
        listener = threading.Thread(target=calls.listen, daemon=True)
        listener.start()
        with (
            mock.patch.object(Clients, "attempt", note_and_attempt),
            mock.patch.object(BaseClient, "_make_api_call", note_and_call),
            # Reports from this process would only repeat that, and slow every simulated pass.
            mock.patch.object(Session, "_create_csm_monitor", lambda session: None),
            mock.patch.dict(
                os.environ, AWS_CSM_ENABLED="true", AWS_CSM_HOST=host, AWS_CSM_PORT=str(port)
            ),
        ):
            yield calls
        calls.stop_listening()
        listener.join()
