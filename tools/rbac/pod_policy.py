"""The ValidatingAdmissionPolicy that confines nodetide's right to patch pods.

RBAC cannot limit a patch to some fields, and whoever may change a pod's image can run anything.
"""

import json
from collections.abc import Mapping
from typing import Any

from nodetide.cluster.permissions import POD_ROLE
from nodetide.model import keys
from nodetide.settings import Settings

_API = "admissionregistration.k8s.io/v1"
_HASH, _KEPT_HASH, _RECORD = map(repr, (keys.TEMPLATE_HASH, keys.RELEASED_HASH, keys.RELEASED))


def _parts(prefix: str, pod: str) -> dict[str, str]:
    return {
        f"{prefix}Spec": f"dyn({pod}.spec)",
        f"{prefix}Tolerations": f"{pod}.spec.?tolerations.orValue([])",
        f"{prefix}Labels": f"{pod}.metadata.?labels.orValue({{}})",
        f"{prefix}Annotations": f"{pod}.metadata.?annotations.orValue({{}})",
        f"{prefix}Owners": f"{pod}.metadata.?ownerReferences.orValue([]).map(o, "
        "[o.apiVersion, o.kind, o.name, o.uid, dyn(o.?blockOwnerDeletion.orValue(false))])",
        f"{prefix}Controllers": f"{pod}.metadata.?ownerReferences.orValue([])"
        ".filter(o, o.?controller.orValue(false)).map(o, o.kind)",
    }


def _same_but(part: str, *names: str) -> str:
    return " && ".join(
        f"variables.{one}{part}.all(k, k in [{', '.join(names)}] || "
        f"(k in variables.{other}{part} && variables.old{part}[k] == variables.new{part}[k]))"
        for one, other in (("old", "new"), ("new", "old"))
    )


_SURGE_CHANGES = {
    "releases": (
        f"variables.oldAnnotations[?{keys.SURGE!r}].orValue('').trim().lowerAscii() == 'true'",
        "variables.oldControllers == ['ReplicaSet'] && size(variables.newControllers) == 0",
        f"{_HASH} in variables.oldLabels && !({_HASH} in variables.newLabels)",
        f"variables.newAnnotations[?{_KEPT_HASH}] == variables.oldLabels[?{_HASH}]",
    ),
    "restores": (
        f"{_KEPT_HASH} in variables.oldAnnotations",
        "size(variables.oldControllers) == 0 && variables.newControllers == ['ReplicaSet']",
        f"variables.newLabels[?{_HASH}] == variables.oldAnnotations[?{_KEPT_HASH}]",
        f"!({_KEPT_HASH} in variables.newAnnotations || {_RECORD} in variables.newAnnotations)",
    ),
}
_STEERING_CHANGES = {
    "steers": (
        "oldObject.spec.?nodeName.orValue('') == ''",
        _same_but("Spec", "'tolerations'"),
        "variables.oldTolerations.all(t, t in variables.newTolerations)",
        "variables.newTolerations.all(t, t in variables.oldTolerations || "
        f"(t.?key.orValue('') == {keys.HOLD_TAINT!r} && t.?operator.orValue('') == 'Equal' && "
        "t.?effect.orValue('') == 'NoSchedule'))",
        *(
            f"variables.new{part} == variables.old{part}"
            for part in ("Labels", "Annotations", "Controllers")
        ),
    ),
}
"""A patch must meet all the conditions of one of the changes that the flags ask for."""

_LIMITS = {
    "its spec": "object.spec == oldObject.spec",
    "its other labels": _same_but("Labels", _HASH),
    "its other annotations": _same_but("Annotations", _KEPT_HASH, _RECORD),
    "its owners": "variables.newOwners == variables.oldOwners",
    "its finalizers": "object.metadata.?finalizers == oldObject.metadata.?finalizers",
    "its generateName": "object.metadata.?generateName == oldObject.metadata.?generateName",
}
"""What no patch may change. Steering makes an exception for tolerations."""


def manifests(subjects: Mapping[str, str], settings: Settings) -> list[dict[str, Any]]:
    """The policy and its binding. `subjects` has the name of a Group, of a User, or of both."""
    who = {"Group": "{} in request.userInfo.groups", "User": "{} == request.userInfo.username"}
    is_us = " || ".join(who[kind].format(json.dumps(name)) for kind, name in subjects.items())
    variables = _parts("old", "oldObject") | _parts("new", "object")
    changes: dict[str, tuple[str, ...]] = {}
    allowed, limits = [], dict(_LIMITS)
    if settings.patch_pods:
        changes |= _SURGE_CHANGES
        allowed.append(f"release a pod that has {keys.SURGE}=true, or restore it")
    if settings.steer_placement:
        changes |= _STEERING_CHANGES
        limits["its spec"] += " || variables.steers"
        allowed.append(f"let an unbound pod tolerate {keys.HOLD_TAINT}")
    variables |= {name: " && ".join(conditions) for name, conditions in changes.items()}
    validations = {f"nodetide may not change a pod in {what}": e for what, e in limits.items()}
    only = f"nodetide may only {', or '.join(allowed)}"
    validations[only] = " || ".join(f"variables.{name}" for name in changes)
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [pods | {"operations": ["UPDATE"]}]},
        "matchConditions": [{"name": "by-nodetide", "expression": is_us or "false"}],
        "variables": [{"name": name, "expression": each} for name, each in variables.items()],
        "validations": [
            {"expression": each, "message": message, "reason": "Forbidden"}
            for message, each in validations.items()
        ],
    }
    binding = {"policyName": POD_ROLE, "validationActions": ["Deny"]}
    return [
        {"apiVersion": _API, "kind": kind, "metadata": {"name": POD_ROLE}, "spec": spec}
        for kind, spec in (
            ("ValidatingAdmissionPolicy", policy),
            ("ValidatingAdmissionPolicyBinding", binding),
        )
    ]
