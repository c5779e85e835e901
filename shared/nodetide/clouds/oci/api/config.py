"""Reads Cluster Autoscaler's OCI variables, and its cloud config, which overrides them."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from nodetide.clouds.cloud_config import CloudConfig
from nodetide.model.durations import parse_duration
from nodetide.model.errors import BadInput

Principal = Literal["workload identity", "instance principal", "resource principal", "config file"]

_VARIABLES = {
    "compartment-id": ("OCI_COMPARTMENT_ID",),
    "region": ("OCI_REGION",),
    "refresh-interval": ("OCI_REFRESH_INTERVAL",),
    "use-instance-principals": ("OCI_USE_INSTANCE_PRINCIPAL", "OKE_USE_INSTANCE_PRINCIPAL"),
    "use-non-member-annotation": (),
}
_ENDPOINT = re.compile(r"https?://[\w.-]+(:[0-9]{1,5})?/?")


class Options(Struct, frozen=True):
    principal: Principal = "config file"
    config_file: str = ""
    profile: str = "DEFAULT"
    region: str = ""
    compartment: str = ""
    refresh_seconds: float = 0.0
    endpoint: str = ""
    oke_endpoint: str = ""


def read_options(environment: Mapping[str, str], config: CloudConfig | None = None) -> Options:
    """Raises BadInput for a malformed value."""
    variables = {name: value.strip() for name, value in environment.items() if value.strip()}
    configured = _configured(config or CloudConfig())
    if "OCI_RESOURCE_PRINCIPAL_VERSION" in variables:
        # The config was written for a pod on an instance, and a function has none.
        configured.pop("use-instance-principals", None)
    # By key, where the value came from and its text.
    given = {
        key: (name, variables[name])
        for key, names in _VARIABLES.items()
        for name in reversed(names)
        if name in variables
    } | configured
    source, region = given.get("region", ("", ""))
    if not re.fullmatch(r"[A-Za-z0-9-]*", region):
        raise BadInput(f"{source}: {region!r} is not a region such as us-phoenix-1")
    endpoint = _endpoint("NODETIDE_OCI_ENDPOINT", variables)
    return Options(
        principal=_principal(given, variables),
        config_file=variables.get("OCI_CONFIG_FILE", ""),
        profile=variables.get("OCI_CLI_PROFILE", "DEFAULT"),
        region=region.lower(),
        compartment=given.get("compartment-id", ("", ""))[1],
        refresh_seconds=_seconds(*given.get("refresh-interval", ("", "0"))),
        endpoint=endpoint,
        oke_endpoint=endpoint or _endpoint("OKE_HOST_OVERRIDE", variables),
    )


def _configured(config: CloudConfig) -> dict[str, tuple[str, str]]:
    found = {}
    for section, values in config.sections().items():
        for key, value in values.items():
            if section.lower() != "global" or key not in _VARIABLES:
                raise BadInput(
                    f"--cloud-config: {config.source} has {key} under [{section}]: "
                    f"only [Global] is read, with {', '.join(_VARIABLES)}"
                )
            found[key] = (f"{key} in {config.source}", value)
    return {key: entry for key, entry in found.items() if entry[1]}


def _principal(given: Mapping[str, tuple[str, str]], variables: Mapping[str, str]) -> Principal:
    if _is_on("OCI_USE_WORKLOAD_IDENTITY", variables.get("OCI_USE_WORKLOAD_IDENTITY", "false")):
        return "workload identity"
    if _is_on(*given.get("use-instance-principals", ("", "false"))):
        return "instance principal"
    return "resource principal" if "OCI_RESOURCE_PRINCIPAL_VERSION" in variables else "config file"


def _is_on(source: str, text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise BadInput(f"{source}: {text!r} is neither true nor false")
    return text.lower() in ("true", "yes", "on", "1")


def _seconds(source: str, text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise BadInput(f"{source}: {error}") from None


def _endpoint(name: str, variables: Mapping[str, str]) -> str:
    url = variables.get(name, "")
    if url and not _ENDPOINT.fullmatch(url):
        shown = url.rpartition("@")[2]
        raise BadInput(f"{name}: {shown!r} is not of the form https://HOST or http://HOST:PORT")
    return url.rstrip("/")
