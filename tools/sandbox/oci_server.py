"""The simulated OCI over HTTP on loopback. One address serves all of its services."""

import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

import jwt

from nodetide.sandbox.oci.api import Reply
from nodetide.sandbox.oci.credentials import is_signed, private_key, private_pem
from nodetide.sandbox.oci.replies import COMPARTMENT, TENANCY
from nodetide.sandbox.oci.simulated import REGION, SimulatedOci
from tools.sandbox.server_thread import ServerThread

_UNSIGNED = Reply(401, {}, b'{"code": "NotAuthenticated", "message": "The signature is wrong."}')
_TOKEN_SECONDS = 86400


class OciServer(ServerThread):
    """A fault that raises ConnectionError hangs up without a reply."""

    def __init__(self, oci: SimulatedOci) -> None:
        super().__init__(_Server(("127.0.0.1", 0), partial(_Handler, oci)))

    @property
    def environment(self) -> dict[str, str]:
        """What points nodetide here, and nowhere else, with a function's resource principal."""
        now = int(time.time())
        claims = {
            "sub": "ocid1.fnfunc.oc1.phx.sandbox",
            "iat": now,
            "exp": now + _TOKEN_SECONDS,
            "res_tenant": TENANCY,
            "res_compartment": COMPARTMENT,
        }
        return {
            "NODETIDE_OCI_ENDPOINT": self.url,
            "OCI_USE_INSTANCE_PRINCIPAL": "false",
            "OCI_USE_WORKLOAD_IDENTITY": "false",
            "OCI_RESOURCE_PRINCIPAL_VERSION": "2.2",
            "OCI_RESOURCE_PRINCIPAL_RPST": jwt.encode(claims, private_key(), "RS256"),
            "OCI_RESOURCE_PRINCIPAL_PRIVATE_PEM": private_pem(),
            "OCI_RESOURCE_PRINCIPAL_REGION": REGION,
        }


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, oci: SimulatedOci, *arguments: Any) -> None:
        self._oci = oci
        super().__init__(*arguments)

    def _answer(self) -> None:
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        query = {key: got[0] if len(got) == 1 else got for key, got in parse_qs(url.query).items()}
        try:
            reply = _UNSIGNED
            if is_signed(self.command, self.path, headers):
                reply = self._oci.serve(self.command, url.path, query, headers, body)
            self.send_response(reply.status)
            for name, value in (reply.headers | {"content-length": str(len(reply.body))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body)
        except ConnectionError:
            self.close_connection = True

    do_GET = do_PUT = do_POST = do_DELETE = _answer

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Errors are still logged."""
