"""Checks that the API server answers, who the user is, and what RBAC allows."""

from collections.abc import Iterator

from nodetide.cli.common.wording import grouped
from nodetide.cli.doctor.findings import Finding, fault, ok, warning
from nodetide.cluster.client.failures import Call
from nodetide.cluster.operations.administration import Administration, User
from nodetide.cluster.permissions import GROUP, POD_POLICY, needed_calls, patches_pods
from nodetide.settings import Settings

_APPLY = "run make deploy with these flags, or apply deploy/rbac.yaml"
_APPLY_FOR_PODS = "run make deploy with these flags, or apply the release's rbac-patch-pods.yaml"


def check_access(cluster: Administration, server: str, settings: Settings) -> Iterator[Finding]:
    user = cluster.whoami()
    yield ok("cluster", f"{server} answers")
    if user:
        yield ok("cluster", f"signed in as {user.username}, in groups {', '.join(user.groups)}")
    needed, apply = needed_calls(settings), _APPLY_FOR_PODS if patches_pods(settings) else _APPLY
    if denied := [call for call in needed if not cluster.allows(call)]:
        yield fault("rbac", f"this user may not {_listed(denied)}", _how_to_join(user, apply))
    else:
        yield ok("rbac", f"this user has all {len(needed)} permissions that nodetide needs")
    if patches_pods(settings) and any(map(cluster.lacks, POD_POLICY)):
        text = f"the admission policy {POD_POLICY[0].name} or its binding is missing"
        yield fault("rbac", f"{text}, so nothing confines the right to patch pods", _APPLY_FOR_PODS)
    # On OCI, RBAC names the function by an OCID that only the deployment knows.
    if settings.cloud_provider == "aws" and cluster.may_ask_about_others():
        yield _check_function(cluster, needed, apply)


def _check_function(cluster: Administration, needed: list[Call], apply: str) -> Finding:
    subject = f"the function's group, {GROUP},"
    denied = [call for call in needed if not cluster.allows(call, GROUP)]
    if denied == needed:
        return warning("rbac", f"{subject} has no permissions yet", apply)
    if denied:
        return fault("rbac", f"{subject} may not {_listed(denied)}", apply)
    return ok("rbac", f"{subject} has all the permissions that nodetide needs")


def _how_to_join(user: User | None, apply: str) -> str:
    if user is None or GROUP in user.groups:
        return apply
    return f"bind the roles of deploy/rbac.yaml to {user.username}, or join the group {GROUP}"


def _listed(calls: list[Call]) -> str:
    return "; ".join(
        f"{verb} {', '.join(str(call).removeprefix(f'{verb} ') for call in alike)}"
        for verb, alike in grouped(calls, lambda call: call.verb).items()
    )
