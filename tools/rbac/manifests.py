"""The roles, bindings and FlowSchemas, generated from nodetide.cluster.permissions."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from nodetide.cluster.client.failures import Call
from nodetide.cluster.permissions import GROUP, POD_ROLE, granted_features, patches_pods
from nodetide.settings import Settings
from tools.rbac import pod_policy

_NAME = "nodetide"
_RBAC = "rbac.authorization.k8s.io"
# From a kind of subject, Group or User, to its name.
_SUBJECTS = {"Group": GROUP}
_HEADING = """\
# All that nodetide may do in a cluster. The function's role joins the group `nodetide` through
# an EKS access entry or aws-auth. `make deploy` applies this, with the namespace and the names
# that AutoscalerArgs asks for.
#
# Generated from shared/nodetide/cluster/permissions.py by `python -m tools.rbac`.
"""


def manifests_for(
    settings: Settings, subjects: Mapping[str, str] = _SUBJECTS
) -> list[dict[str, Any]]:
    return list(yaml.safe_load_all(text_for(settings, subjects)))


def text_for(settings: Settings, subjects: Mapping[str, str] = _SUBJECTS) -> str:
    # The policy comes before the right that it confines.
    policy = pod_policy.manifests(subjects, settings) if patches_pods(settings) else []
    documents = [yaml.safe_dump(each, sort_keys=False, width=100) for each in policy]
    documents += _roles(settings, subjects) + _flow_schemas(settings, subjects)
    return _HEADING + "---\n".join(documents)


def _roles(settings: Settings, subjects: Mapping[str, str]) -> list[str]:
    """Each role with its binding, and with a comment for each feature."""
    documents = []
    for kind, name, namespace in (
        ("ClusterRole", _NAME, ""),
        ("Role", _NAME, settings.namespace),
        ("ClusterRole", POD_ROLE, ""),
    ):
        metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
        role = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata}
        rules = ""
        for feature in (each for each in granted_features(settings) if each.role == name):
            if calls := [call for call in feature.calls if call.namespace == namespace]:
                listed = yaml.safe_dump(_rules(calls), sort_keys=False, default_flow_style=None)
                rules += textwrap.indent(f"# {feature.purpose}.\n{listed}", "  ")
        binding = role | {
            "kind": f"{kind}Binding",
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
            "subjects": [{"apiGroup": _RBAC, "kind": k, "name": n} for k, n in subjects.items()],
        }
        heading = yaml.safe_dump(role, sort_keys=False)
        if rules:
            documents += [f"{heading}rules:\n{rules}", yaml.safe_dump(binding, sort_keys=False)]
        else:
            documents.append(f"{heading}# Revokes the right to patch pods.\nrules: []\n")
    return documents


def _flow_schemas(settings: Settings, subjects: Mapping[str, str]) -> list[str]:
    """The priority levels that Kubernetes gives a controller in kube-system."""
    who = [{"kind": kind, kind.lower(): {"name": name}} for kind, name in subjects.items()]

    def schema(name: str, level: str, precedence: int, rule: Mapping[str, object]) -> str:
        spec = {
            "priorityLevelConfiguration": {"name": level},
            "matchingPrecedence": precedence,
            "distinguisherMethod": {"type": "ByUser"},
            "rules": [{"subjects": who, "resourceRules": [{"verbs": ["*"], **rule}]}],
        }
        kind = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema"}
        manifest = kind | {"metadata": {"name": name}, "spec": spec}
        return yaml.safe_dump(manifest, sort_keys=False, default_flow_style=None)

    leases = {
        "apiGroups": ["coordination.k8s.io"],
        "resources": ["leases"],
        "namespaces": [settings.namespace],
    }
    the_rest = {"apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    return [
        "# Without these, a busy API server queues nodetide in global-default, Lease and all.\n"
        + schema(f"{_NAME}-leader-election", "leader-election", 210, leases),
        schema(_NAME, "workload-high", 910, the_rest),
    ]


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
