"""The Terraform module's variables: read from the user, and checked before anything is built."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nodetide.model.errors import BadInput
from nodetide.settings import Settings, parse_settings, split_arguments
from nodetide.settings.yaml_files import load_file
from tools.deploy.inputs import check_function_flags, checked_params
from tools.deploy.oci.stack import MODULE

_PROVIDER_FLAG = "--cloud-provider=oci"
_SET_BY = {
    "cluster_id": "CLUSTER",
    "image": "IMAGE",
    "name": "STACK",
    "region": "OCI_REGION or the profile",
    "tenancy_id": "the profile",
}


def declared() -> dict[str, bool]:
    """Returns each variable, and whether it is required."""
    source = (MODULE / "variables.tf").read_text()
    blocks = re.findall(r'^variable "(\w+)" \{(.*?)^\}', source, re.MULTILINE | re.DOTALL)
    return {name: "\n  default " not in body for name, body in blocks}


def read(path: Path) -> dict[str, Any]:
    values = checked_params(load_file(path), path, declared(), owner="module", noun="variable")
    for name in values.keys() & _SET_BY.keys():
        raise BadInput(f"{path}: leave {name} out, since it is set by {_SET_BY[name]}")
    return values


def complete(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Drops null variables, so that they take their defaults, and makes the flags one string."""
    given = {name: value for name, value in variables.items() if value is not None}
    for name, is_required in declared().items():
        if is_required and name not in given:
            ways = {"image": "IMAGE=repository after make", "autoscaler_args": 'ARGS="flags"'}
            raise BadInput(f"{name} is missing: give {ways.get(name, 'it in PARAMS=file.yaml')}")
    flags = given["autoscaler_args"]
    words = split_arguments(flags if isinstance(flags, str) else json.dumps(flags, default=str))
    if _PROVIDER_FLAG not in words:
        words = [_PROVIDER_FLAG, *words]
    return given | {"autoscaler_args": json.dumps(words)}


def settings_of(variables: Mapping[str, Any]) -> Settings:
    """The function's settings. Refuses flags that work on a workstation but not in a function."""
    settings = parse_settings(variables["autoscaler_args"])
    if settings.cloud_provider != "oci":
        raise BadInput(f"--cloud-provider={settings.cloud_provider} cannot be deployed to OCI")
    if not settings.nodes and not settings.auto_discovery.pools:
        raise BadInput("the flags name no pool: add --nodes or --node-group-auto-discovery")
    check_function_flags(settings, variables["cluster_id"], "OKE")
    return settings
