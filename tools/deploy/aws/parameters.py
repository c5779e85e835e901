"""The template's parameters: read from the user, checked, and written out for SAM."""

import difflib
import json
import re
from collections.abc import Mapping
from pathlib import Path

import yaml

from nodetide.model.errors import BadInput
from nodetide.settings import Settings, parse_settings
from nodetide.settings.yaml_files import load_file
from tools.paths import ROOT


def defaults() -> dict[str, str]:
    # BaseLoader passes over CloudFormation's tags, and keeps every value a string.
    template = yaml.load((ROOT / "template.yaml").read_text(), yaml.BaseLoader)
    return {name: each.get("Default", "") for name, each in template["Parameters"].items()}


def read(path: Path) -> dict[str, str]:
    values = load_file(path, yaml.BaseLoader)
    if not isinstance(values, dict):
        raise BadInput(f"{path} must map the template's parameters to their values")
    known = defaults()
    for name in values.keys() - known.keys():
        (nearest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
        raise BadInput(f"{path}: the template has no parameter {name}; the nearest is {nearest}")
    return {name: _as_text(name, value) for name, value in values.items()}


def _as_text(name: str, value: object) -> str:
    match value:
        case str():
            return value
        case list() if all(isinstance(item, str) for item in value):
            return json.dumps(value) if name == "AutoscalerArgs" else ",".join(value)
    raise BadInput(f"the parameter {name} must be a single value or a list of them")


def settings_of(parameters: Mapping[str, str]) -> Settings:
    """The function's settings. Refuses flags that work on a workstation but not in Lambda."""
    settings = parse_settings(parameters["AutoscalerArgs"])
    cluster = parameters["ClusterName"]
    if settings.cloud_provider != "aws":
        raise BadInput(f"--cloud-provider={settings.cloud_provider} cannot be deployed to AWS")
    if settings.cluster_name not in ("", cluster):
        raise BadInput(f"--cluster-name={settings.cluster_name} contradicts CLUSTER={cluster}")
    if settings.kubeconfig or settings.context:
        flag = "--kubeconfig" if settings.kubeconfig else "--context"
        raise BadInput(f"{flag}: the function has no files, and needs none to reach EKS")
    for flag, source in (("--prices", settings.prices), ("--cloud-config", settings.cloud_config)):
        if source.file:
            raise BadInput(f"{flag}: the function has no files; use {flag}=configmap:NAME")
    return settings


def write_for_sam(parameters: Mapping[str, str], path: Path) -> None:
    # SAM unquotes a value once as it reads the file, and again as it merges its sources.
    quoted = {name: _quote(_quote(text)) for name, text in parameters.items()}
    path.write_text(yaml.safe_dump(quoted))


def _quote(text: str) -> str:
    escaped = re.sub(r"""\\(?=[ "'])""", r"\\\\", text)
    return f'"{escaped}"'
