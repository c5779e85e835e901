"""A cluster's deployment on OCI: a workspace of the module in deploy/oci, run by OpenTofu."""

import argparse
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import oci

from nodetide.clouds.oci.api.clients import Clients
from nodetide.clouds.oci.api.config import read_options
from nodetide.clouds.oci.api.failures import SDK_ERRORS, translate
from nodetide.clouds.oci.api.ocids import kind_of
from nodetide.model.errors import BadInput, Refused
from nodetide.runtime.bootstrap import SystemClock
from tools import binaries
from tools.deploy.programs import run_program
from tools.paths import ROOT

MODULE = ROOT / "deploy" / "oci"
OPENTOFU_VERSION = "1.11.5"

_FEW_RETRIES = oci.retry.RetryStrategyBuilder(max_attempts=3).get_retry_strategy()
# From the keys of OCI's config file to the provider's settings.
_PROVIDER_SETTINGS = {
    "tenancy": "tenancy_ocid",
    "user": "user_ocid",
    "fingerprint": "fingerprint",
    "key_file": "private_key_path",
    "pass_phrase": "private_key_password",
}


def install_opentofu() -> Path:
    name = f"opentofu-{OPENTOFU_VERSION}"
    return binaries.install(name, [f"opentofu=={OPENTOFU_VERSION}"]) / "tofu"


@dataclass(frozen=True)
class OciStack:
    cluster: str
    name: str
    clients: Clients

    @classmethod
    def from_options(cls, options: argparse.Namespace) -> Self:
        if kind_of(options.cluster) != "cluster":
            raise BadInput("give the OKE cluster's OCID after make: CLUSTER=ocid1.cluster...")
        # OKE itself tells clusters apart by these characters, in the names of their instances.
        name = options.stack or f"nodetide-{options.cluster.rpartition('.')[2][-11:]}"
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
            raise BadInput(f"STACK={name}: use up to 64 letters, digits, - and _, a letter first")
        clients = Clients(SystemClock(), read_options(os.environ))
        if clients.options.principal != "config file":
            raise BadInput(f"sign in by OCI's config file, not by {clients.options.principal}")
        return cls(options.cluster, name, clients)

    def client(self, kind: Any, endpoint: str | None = None, **options: Any) -> Any:
        """An SDK client of that class, signed in as the user."""
        identity = self.clients.identity
        return kind(
            identity.config | {"region": identity.region},
            signer=identity.signer,
            service_endpoint=self.clients.options.endpoint or endpoint,
            **{"retry_strategy": _FEW_RETRIES} | options,
        )

    @contextmanager
    def calling(self, purpose: str, grant: str) -> Iterator[None]:
        """Translates the SDK's errors. `purpose` completes "cannot ..."."""
        try:
            yield
        except SDK_ERRORS as error:
            policy = f"Allow group GROUP to {grant} in compartment COMPARTMENT"
            raise translate(error, purpose, policy) from error

    def open(self) -> None:
        self.tofu("init", "-input=false", quiet=True)
        self.tofu("workspace", "select", "-or-create", self.name, quiet=True)

    def outputs(self) -> dict[str, Any]:
        """Empty before the first deployment."""
        found = json.loads(self.tofu("output", "-json", quiet=True))
        outputs = {name: each["value"] for name, each in found.items()}
        if outputs.get("variables", {}).get("cluster_id", self.cluster) != self.cluster:
            raise BadInput(
                f"the stack {self.name} is not nodetide's for {self.cluster}: "
                "choose another with STACK=name"
            )
        return outputs

    def tofu(self, command: str, *flags: str, quiet: bool = False) -> str:
        try:
            program = shutil.which("tofu") or install_opentofu()
        except binaries.BinariesUnavailable as error:
            raise Refused(f"put OpenTofu's tofu on PATH: {error}") from error
        return run_program(
            program, command, *flags, cwd=MODULE, variables=self._environment(), quiet=quiet
        )

    def _environment(self) -> dict[str, str]:
        """Has the provider sign in as this process has, whichever file and profile that took."""
        config = self.clients.identity.config
        settings = {
            name: config[key] for key, name in _PROVIDER_SETTINGS.items() if config.get(key)
        }
        if "security_token_file" in config:
            settings = {
                "auth": "SecurityToken",
                "config_file_profile": self.clients.options.profile,
            }
        # A folder for each stack, so that two runs cannot switch each other's workspace.
        data = {"TF_DATA_DIR": str(MODULE / ".terraform" / self.name)}
        return data | {f"TF_VAR_{name}": value for name, value in settings.items()}
