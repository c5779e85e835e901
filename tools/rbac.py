"""The RBAC that a set of flags asks for. Run as a module, it writes deploy/rbac.yaml."""

import tempfile
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import urllib3
import yaml

from nodetide.clouds.protocol import ClusterAccess
from nodetide.cluster.failures import Call
from nodetide.cluster.permissions import GROUP, granted_features
from nodetide.model.errors import Refused
from nodetide.sandbox.admin import AdminClient, ApiError
from nodetide.sandbox.control_plane import RBAC_MANIFEST
from nodetide.settings import Settings

_NAME = "nodetide"
_RBAC = "rbac.authorization.k8s.io"
_HEADING = """\
# All that nodetide may do in a cluster. The function's role joins the group `nodetide` through
# an EKS access entry or aws-auth. `make deploy` applies this, with the namespace and the names
# that AutoscalerArgs asks for.
#
# Generated from shared/nodetide/cluster/permissions.py by `python -m tools.rbac`.
"""


def manifests_for(settings: Settings) -> list[dict[str, Any]]:
    return list(yaml.safe_load_all(text_for(settings)))


def text_for(settings: Settings) -> str:
    """A ClusterRole and a Role, each with its binding, and with a comment for each feature."""
    documents = []
    for kind, namespace in (("ClusterRole", ""), ("Role", settings.namespace)):
        metadata = {"name": _NAME, **({"namespace": namespace} if namespace else {})}
        role = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata}
        rules = ""
        for feature in granted_features(settings):
            if calls := [call for call in feature.calls if call.namespace == namespace]:
                listed = yaml.safe_dump(_rules(calls), sort_keys=False, default_flow_style=None)
                rules += textwrap.indent(f"# {feature.purpose}.\n{listed}", "  ")
        binding = role | {
            "kind": f"{kind}Binding",
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": _NAME},
            "subjects": [{"apiGroup": _RBAC, "kind": "Group", "name": GROUP}],
        }
        documents.append(f"{yaml.safe_dump(role, sort_keys=False)}rules:\n{rules}")
        documents.append(yaml.safe_dump(binding, sort_keys=False))
    return _HEADING + "---\n".join(documents)


def _rules(calls: Iterable[Call]) -> list[dict[str, list[str]]]:
    """Resources that share an API group, a name and their verbs share a rule."""
    verbs = defaultdict(list)
    for call in calls:
        verbs[call.group, call.name, call.resource].append(call.verb)
    resources = defaultdict(list)
    for (group, name, resource), allowed in verbs.items():
        resources[group, name, tuple(allowed)].append(resource)
    return [
        {
            "apiGroups": [group],
            "resources": sorted(alike),
            **({"resourceNames": [name]} if name else {}),
            "verbs": list(shared),
        }
        for (group, name, shared), alike in resources.items()
    ]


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


if __name__ == "__main__":
    RBAC_MANIFEST.write_text(text_for(Settings()))
