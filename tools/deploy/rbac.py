"""Applies the RBAC manifests to the cluster, or writes them out for the user to apply."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import urllib3
import yaml

from nodetide.clouds.protocol import ClusterAccess
from nodetide.cluster.client.connection import from_token
from nodetide.model.errors import Refused
from tools.admin import AdminClient, ApiError


def apply(
    manifests: Sequence[Mapping[str, Any]], access: ClusterAccess, cluster: str, **query: str
) -> None:
    with _client(access, cluster) as client:
        client.apply(manifests, **query)


def extend(manifests: Sequence[Mapping[str, Any]], access: ClusterAccess, cluster: str) -> None:
    """Applies them, but leaves each role the rules that it has: a running function needs them."""
    with _client(access, cluster) as client:
        client.apply(
            _with_live_rules(each, client) if "rules" in each else each for each in manifests
        )


def _with_live_rules(role: Mapping[str, Any], client: AdminClient) -> Mapping[str, Any]:
    collection, _, name = client.path_of(role).rpartition("/")
    found = client.list(collection, fieldSelector=f"metadata.name={name}")
    live = [rule for each in found for rule in each.get("rules") or ()]
    return {**role, "rules": role["rules"] + [rule for rule in live if rule not in role["rules"]]}


@contextmanager
def _client(access: ClusterAccess, cluster: str) -> Iterator[AdminClient]:
    """Connects as the function does, since a kubeconfig could point anywhere."""
    try:
        with closing(AdminClient(from_token(access.server, access.ca_pem, access.token))) as client:
            yield client
    except (ApiError, urllib3.exceptions.HTTPError) as error:
        raise Refused(
            f"cannot apply the RBAC to {cluster} (RBAC=print leaves it to you): {error}"
        ) from error


def write(manifests: Sequence[Mapping[str, Any]], folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    file = folder / "rbac.yaml"
    file.write_text(yaml.safe_dump_all(manifests, sort_keys=False))
    return file
