"""deploy/rbac.yaml, with the namespace and the names that a set of flags asks for."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import urllib3
import yaml

from nodetide.clouds.protocol import ClusterAccess
from nodetide.model import keys
from nodetide.model.errors import Refused
from nodetide.sandbox.admin import AdminClient, ApiError
from nodetide.sandbox.control_plane import RBAC_MANIFEST
from nodetide.settings import Settings

_POD_DELETION = {"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]}


def manifests_for(settings: Settings) -> list[dict[str, Any]]:
    renamed = {
        "cluster-autoscaler": settings.leader_elect_resource_name,
        "cluster-autoscaler-status": settings.status_config_map_name,
    }
    if settings.prices:
        renamed["nodetide-prices"] = settings.prices.removeprefix("configmap:")
    manifests = list(yaml.safe_load_all(RBAC_MANIFEST.read_text()))
    for manifest in manifests:
        if "namespace" in manifest["metadata"]:
            manifest["metadata"]["namespace"] = settings.namespace
        if settings.sleep_after and manifest["kind"] == "ClusterRole":
            manifest["rules"].append(_POD_DELETION)
        for rule in manifest.get("rules", []):
            if "resourceNames" in rule:
                rule["resourceNames"] = [renamed.get(name, name) for name in rule["resourceNames"]]
            if settings.cloud_config and keys.PAUSE_CONFIG_MAP in rule.get("resourceNames", ()):
                rule["resourceNames"].append(settings.cloud_config.removeprefix("configmap:"))
    return manifests


def apply(
    manifests: Sequence[Mapping[str, Any]], access: ClusterAccess, cluster: str, **query: str
) -> None:
    """Goes by the cloud's `access`, since a kubeconfig could point anywhere."""
    with tempfile.TemporaryDirectory() as folder:
        authority = Path(folder, "authority.crt")
        authority.write_text(access.ca_pem)
        try:
            with closing(AdminClient(access.server, access.token(), authority)) as client:
                client.apply(manifests, **query)
        except (ApiError, urllib3.exceptions.HTTPError) as error:
            raise Refused(
                f"cannot apply the RBAC to {cluster} (RBAC=print leaves it to you): {error}"
            ) from error


def write(manifests: Sequence[Mapping[str, Any]], folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    file = folder / "rbac.yaml"
    file.write_text(yaml.safe_dump_all(manifests, sort_keys=False))
    return file
