"""Credentials from a kubeconfig's exec plugin, such as `aws eks get-token`."""

import base64
import math
import os
import ssl
import subprocess
import tempfile
import time
from pathlib import Path

import msgspec

from nodetide.cluster.client.credentials import Credentials, present_certificate
from nodetide.cluster.wire.common import Json, Time, Wire
from nodetide.model.errors import BadInput, Refused, TryLater
from nodetide.model.text import one_line

_RENEW_EARLY_SECONDS = 30.0
_EXTENSION = "client.authentication.k8s.io/exec"


class _Variable(Wire, frozen=True):
    name: str
    value: str


class _Config(Wire, frozen=True):
    api_version: str
    command: str
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    provide_cluster_info: bool = False


class _Issued(Wire, frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Time | None = None


class _Reply(Wire, frozen=True):
    status: _Issued


class ExecPlugin(Credentials):
    def __init__(
        self, config: object, folder: Path, cluster: Json, ca_pem: str, tls: ssl.SSLContext
    ) -> None:
        try:
            self._config = msgspec.convert(config, _Config)
        except msgspec.ValidationError as error:
            raise BadInput(f"the user's exec section is malformed: {error}") from None
        command = self._config.command
        self._program = str(folder / command) if os.sep in command else command
        self._name = f"the kubeconfig's credential plugin {command!r}"
        self._spec: Json = {"interactive": False}
        if self._config.provide_cluster_info:
            self._spec["cluster"] = _cluster_info(cluster, ca_pem)
        self._tls = tls
        self._header = ""
        self._good_until = 0.0

    def authorization(self, timeout: float) -> str:
        if time.time() >= self._good_until:
            issued = self._issued(self._run(timeout))
            if issued.client_certificate_data:
                self._present(issued)
            self._header = f"Bearer {issued.token}" if issued.token else ""
            expiry = issued.expiration_timestamp
            self._good_until = expiry.timestamp() - _RENEW_EARLY_SECONDS if expiry else math.inf
        return self._header

    def forget(self) -> None:
        self._good_until = 0.0

    def _run(self, timeout: float) -> bytes:
        config = self._config
        request = {"apiVersion": config.api_version, "kind": "ExecCredential", "spec": self._spec}
        environment = os.environ | {each.name: each.value for each in config.env or ()}
        environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
        try:
            done = subprocess.run(
                [self._program, *(config.args or ())],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise TryLater(f"{self._name} did not finish in time") from None
        except OSError as error:
            raise Refused(f"{self._name} cannot be run: {error.strerror}") from None
        if done.returncode:
            said = one_line(done.stderr.decode(errors="replace")) or "it gave no reason"
            raise Refused(f"{self._name} exited with status {done.returncode}: {said}")
        return done.stdout

    def _issued(self, output: bytes) -> _Issued:
        try:
            issued = msgspec.json.decode(output, type=_Reply).status
        except (ValueError, msgspec.DecodeError) as error:
            raise Refused(f"{self._name} did not print an ExecCredential: {error}") from None
        if not (issued.token or issued.client_certificate_data):
            raise Refused(f"{self._name} gave neither a token nor a certificate")
        return issued

    def _present(self, issued: _Issued) -> None:
        with tempfile.NamedTemporaryFile("w") as pair:
            pair.write(f"{issued.client_certificate_data}\n{issued.client_key_data}")
            pair.flush()
            present_certificate(self._tls, pair.name, None)


def _cluster_info(cluster: Json, ca_pem: str) -> Json:
    passed_on = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
    info = {key: cluster[key] for key in passed_on if key in cluster}
    if ca_pem:
        info["certificate-authority-data"] = base64.b64encode(ca_pem.encode("latin-1")).decode()
    for each in cluster.get("extensions") or ():
        if each["name"] == _EXTENSION:
            info["config"] = each["extension"]
    return info
