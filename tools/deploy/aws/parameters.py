"""The template's parameters: read from the user, checked, and written out for SAM."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import yaml

from nodetide.model.errors import BadInput
from nodetide.settings import Settings, parse_settings
from nodetide.settings.yaml_files import load_file
from tools.deploy.inputs import check_function_flags, checked_params
from tools.paths import ROOT


def defaults() -> dict[str, str]:
    # BaseLoader passes over CloudFormation's tags, and keeps every value a string.
    template = yaml.load((ROOT / "template.yaml").read_text(), yaml.BaseLoader)
    return {name: each.get("Default", "") for name, each in template["Parameters"].items()}


def read(path: Path) -> dict[str, str]:
    loaded = load_file(path, yaml.BaseLoader)
    values = checked_params(loaded, path, defaults(), owner="template", noun="parameter")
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
    if settings.cloud_provider != "aws":
        raise BadInput(f"--cloud-provider={settings.cloud_provider} cannot be deployed to AWS")
    check_function_flags(settings, parameters["ClusterName"], "EKS")
    return settings


def write_for_sam(parameters: Mapping[str, str], path: Path) -> None:
    # SAM unquotes a value once as it reads the file, and again as it merges its sources.
    quoted = {name: _quote(_quote(text)) for name, text in parameters.items()}
    path.write_text(yaml.safe_dump(quoted))


def _quote(text: str) -> str:
    escaped = re.sub(r"""\\(?=[ "'])""", r"\\\\", text)
    return f'"{escaped}"'
