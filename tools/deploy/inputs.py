"""Reads and checks what the user gives as PARAMS, ARGS and EVENT."""

import difflib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from nodetide.model.errors import BadInput
from nodetide.settings import Settings, inputs


def checked_params(
    values: object, path: Path, known: Collection[str], *, owner: str, noun: str
) -> dict[str, Any]:
    """Returns a PARAMS file's mapping. Refuses a name that is not `known` to the `owner`."""
    if not isinstance(values, dict):
        raise BadInput(f"{path} must map the {owner}'s {noun}s to their values")
    for name in values.keys() - known:
        (nearest,) = difflib.get_close_matches(str(name), known, n=1, cutoff=0)
        raise BadInput(f"{path}: the {owner} has no {noun} {name}; the nearest is {nearest}")
    return values


def check_function_flags(settings: Settings, cluster: str, service: str) -> None:
    """Refuses flags that work on a workstation, but not in a function. `service` is EKS or OKE."""
    if settings.cluster_name not in ("", cluster):
        raise BadInput(f"--cluster-name={settings.cluster_name} contradicts CLUSTER={cluster}")
    if settings.kubeconfig or settings.context:
        flag = "--kubeconfig" if settings.kubeconfig else "--context"
        raise BadInput(f"{flag}: the function has no files, and needs none to reach {service}")
    for flag, source in (("--prices", settings.prices), ("--cloud-config", settings.cloud_config)):
        if source.file:
            raise BadInput(f"{flag}: the function has no files; use {flag}=configmap:NAME")


def read_event(path: str, sample: str) -> object:
    if not path:
        raise BadInput(f"name the event after make: EVENT={sample}")
    try:
        return json.loads(
            inputs.checked_json(inputs.read_file(path, inputs.EVENT), path, inputs.EVENT)
        )
    except ValueError as error:
        raise BadInput(f"cannot read EVENT={path} as JSON: {error}") from error
