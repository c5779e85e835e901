"""Real SDK clients whose requests end in the simulated OCI before anything is signed or sent."""

from typing import Any, NamedTuple

import oci

from nodetide.clouds.oci.api.clients import Clients
from nodetide.clouds.oci.api.config import Options
from nodetide.clouds.oci.api.identity import Identity
from nodetide.clouds.oci.api.operations import Service
from nodetide.model.clock import Clock
from nodetide.sandbox.objects import Json
from nodetide.sandbox.oci.credentials import private_key
from nodetide.sandbox.oci.simulated import REGION, SimulatedOci

_ENDPOINT = "http://127.0.0.1:9"


class InProcessClients(Clients):
    """It reads no variable and no file. A fault that raises ConnectionError loses the reply."""

    # Simulated time and injected faults are repeatable only on one thread.
    workers = 1

    def __init__(self, simulated: SimulatedOci, clock: Clock, refresh_seconds: float = 0) -> None:
        options = Options(
            "resource principal",
            refresh_seconds=refresh_seconds,
            endpoint=_ENDPOINT,
            oke_endpoint=_ENDPOINT,
        )
        super().__init__(clock, options)
        signer = oci.auth.signers.SecurityTokenSigner("sandbox", private_key())
        self.identity = Identity(signer, REGION, {})
        self._simulated = simulated

    def connect(self, service: Service) -> Any:
        client = super().connect(service)
        client.base_client.session = _Session(self._simulated)
        # It would look for a file of request ids at every call.
        client.base_client.get_downstream_request_id = lambda: None
        return client


class _Response(NamedTuple):
    status_code: int
    headers: dict[str, str]
    content: bytes


class _Session:
    def __init__(self, simulated: SimulatedOci) -> None:
        self._simulated = simulated

    def request(
        self, method: str, url: str, *, params: Json | None, headers: Json, data: Any, **_: object
    ) -> _Response:
        path = url.removeprefix(_ENDPOINT)
        try:
            return _Response(*self._simulated.serve(method, path, params or {}, headers, data))
        except ConnectionError as error:
            raise oci.exceptions.RequestException(error) from error
