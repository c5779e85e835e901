"""The way to the cluster, who we are there, and what RBAC allows."""

from collections.abc import Iterator

from nodetide.cli.doctor.findings import Finding, fault, ok, warning
from nodetide.cli.wording import grouped
from nodetide.cluster.administration import Administration, User
from nodetide.cluster.failures import Call
from nodetide.cluster.kinds import ADMISSION_KINDS, KINDS, POD_TEMPLATES, REQUESTS
from nodetide.model import keys
from nodetide.runtime.observer import IN_CONFIG_MAP
from nodetide.settings import Settings

GROUP = "nodetide"
_CORE = "/api/v1"
_LEASES = "/apis/coordination.k8s.io/v1"
_APPLY = "run make deploy with these flags, or apply deploy/rbac.yaml"
_SLEEP_CALLS = (
    *(Call(verb, kind.api, kind.name) for kind in ADMISSION_KINDS for verb in ("list", "watch")),
    Call("delete", _CORE, "pods"),
)
_REQUEST_CALLS = (
    *(Call(verb, _CORE, POD_TEMPLATES.name) for verb in ("list", "watch")),
    *(Call(verb, REQUESTS.api, REQUESTS.name) for verb in ("list", "watch", "delete")),
    Call("patch", REQUESTS.api, f"{REQUESTS.name}/status"),
)


def needed_calls(settings: Settings) -> list[Call]:
    namespace, lease = settings.namespace, settings.leader_elect_resource_name
    read = [keys.PRIORITY_CONFIG_MAP, keys.STATE_CONFIG_MAP, keys.PAUSE_CONFIG_MAP]
    sources = settings.prices, settings.cloud_config
    read += [each.removeprefix(IN_CONFIG_MAP) for each in sources if each.startswith(IN_CONFIG_MAP)]
    status = settings.status_config_map_name
    return [
        *(Call(verb, kind.api, kind.name) for kind in KINDS.values() for verb in ("list", "watch")),
        *(Call(verb, _CORE, "nodes") for verb in ("get", "patch")),
        Call("create", _CORE, "pods/eviction"),
        Call("create", _CORE, "events"),
        *(Call(verb, _CORE, "configmaps", namespace, status) for verb in ("get", "patch")),
        Call("create", _LEASES, "leases", namespace),
        *(Call(verb, _LEASES, "leases", namespace, lease) for verb in ("get", "update")),
        Call("create", _CORE, "configmaps", namespace),
        Call("update", _CORE, "configmaps", namespace, keys.STATE_CONFIG_MAP),
        *(Call("get", _CORE, "configmaps", namespace, name) for name in read),
        *(_SLEEP_CALLS if settings.sleep_after else ()),
        *(_REQUEST_CALLS if settings.enable_provisioning_requests else ()),
    ]


def check_access(cluster: Administration, server: str, settings: Settings) -> Iterator[Finding]:
    user = cluster.whoami()
    yield ok("cluster", f"{server} answers")
    if user:
        yield ok("cluster", f"we are {user.username}, in the groups {', '.join(user.groups)}")
    needed = needed_calls(settings)
    if denied := [call for call in needed if not cluster.allows(call)]:
        yield fault("rbac", f"we may not {_listed(denied)}", _how_to_join(user))
    else:
        yield ok("rbac", f"we have all {len(needed)} permissions that a pass needs")
    # On OCI, RBAC names the function by an OCID that only the deployment knows.
    if settings.cloud_provider == "aws" and cluster.may_ask_about_others():
        yield _check_function(cluster, needed)


def _check_function(cluster: Administration, needed: list[Call]) -> Finding:
    subject = f"the function's group, {GROUP},"
    denied = [call for call in needed if not cluster.allows(call, GROUP)]
    if denied == needed:
        return warning("rbac", f"{subject} has no permissions yet", _APPLY)
    if denied:
        return fault("rbac", f"{subject} may not {_listed(denied)}", _APPLY)
    return ok("rbac", f"{subject} has all that a pass needs")


def _how_to_join(user: User | None) -> str:
    if user is None or GROUP in user.groups:
        return _APPLY
    return f"bind the roles of deploy/rbac.yaml to {user.username}, or join the group {GROUP}"


def _listed(calls: list[Call]) -> str:
    return "; ".join(
        f"{verb} {', '.join(str(call).removeprefix(f'{verb} ') for call in alike)}"
        for verb, alike in grouped(calls, lambda call: call.verb).items()
    )
