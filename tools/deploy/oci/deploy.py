"""`make deploy CLOUD=oci`: checks, pushes, applies the RBAC and the module, and invokes."""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import oci

from nodetide.clouds.oci.cluster_access import cluster_access
from nodetide.model.errors import BadInput, Refused
from nodetide.settings import Settings
from nodetide.version import __version__
from tools.deploy import rbac, verification
from tools.deploy.command_line import deploy_parser, one_line_errors
from tools.deploy.oci import preflight
from tools.deploy.oci import variables as oci_variables
from tools.deploy.oci.invoke import invoke
from tools.deploy.oci.stack import OciStack
from tools.deploy.programs import run_program
from tools.paths import ROOT
from tools.rbac import manifests_for

OUTPUT = ROOT / "build"

_IDENTITIES = ("-target=oci_functions_function.this", "-target=oci_identity_dynamic_group.this")
# A function keeps its token, and so its old rights, for 15 minutes.
_POLICY_SECONDS = 16 * 60


def main(arguments: Sequence[str]) -> None:
    parser = deploy_parser("make deploy CLOUD=oci")
    parser.add_argument("--image")
    with one_line_errors():
        _deploy(parser.parse_args(arguments))


def _deploy(options: argparse.Namespace) -> None:
    stack = OciStack.from_options(options)
    given = _given_variables(options, stack)
    stack.open()
    before = stack.outputs()
    kept = before.get("variables", {})
    if kept.get("region", given["region"]) != given["region"]:
        raise BadInput(f"{stack.name} is in {kept['region']}: set OCI_REGION={kept['region']}")
    variables = oci_variables.complete(kept | given)
    settings = oci_variables.settings_of(variables)
    access, applies_rbac = cluster_access(stack.cluster, stack.clients), options.rbac == "apply"
    if applies_rbac:
        rbac.apply(manifests_for(settings), access, stack.cluster, dryRun="All")
    # The module's own rules for its variables, a locked state, and the provider's sign-in.
    _tofu(stack, variables, "plan", quiet=True)
    unreadable: set[str] = set()
    for warning in preflight.check(stack, variables, settings, unreadable):
        print(f"warning: {warning}")

    variables["image"] = _build_and_push(variables["image"].rpartition(":")[0], stack.name)
    if applies_rbac:
        # The RBAC names the function by its OCID, so that is made first, without its triggers.
        if "function_id" not in before:
            _tofu(stack, variables, "apply", "-auto-approve", *_IDENTITIES)
        rbac.extend(_manifests(settings, stack.outputs()), access, stack.cluster)
    outputs = _apply(stack, variables)

    manifests, left_to_do = _manifests(settings, outputs), []
    if applies_rbac:
        rbac.apply(manifests, access, stack.cluster)
    else:
        left_to_do.append(f"It needs the RBAC in {rbac.write(manifests, OUTPUT)}.")
    policy_changed = before.get("iam") != outputs["iam"]
    if policy_changed and not outputs.get("dynamic_group_id"):
        left_to_do.append("An administrator must create what the output iam holds.")
    print(f"Deployed {stack.name}.", *left_to_do, "Invoking it, which may take two minutes.")
    wait = _POLICY_SECONDS if policy_changed and not left_to_do else 0
    try:
        verification.confirm(
            stack.name,
            lambda: _first_invocation(stack, outputs),
            stack.clients.clock,
            wait,
            unreadable,
        )
    except verification.FunctionFailed as error:
        if not (left_to_do and policy_changed):
            raise
        print(f"{error}\nWhen the above is done, try again with make invoke-remote.")


def _given_variables(options: argparse.Namespace, stack: OciStack) -> dict[str, Any]:
    given = oci_variables.read(options.params) if options.params else {}
    if options.args is not None:
        given["autoscaler_args"] = options.args
    if options.image is not None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*(/[a-z0-9._-]+){2,}", options.image):
            raise BadInput(f"IMAGE={options.image} must be REGISTRY/NAMESPACE/NAME, without a tag")
        given["image"] = f"{options.image}:{__version__}"
    identity = stack.clients.identity
    return given | {
        "cluster_id": stack.cluster,
        "name": stack.name,
        "region": identity.region,
        "tenancy_id": identity.config.get("tenancy"),
    }


def _tofu(
    stack: OciStack, variables: Mapping[str, Any], command: str, *flags: str, quiet: bool = False
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "variables.tfvars.json")
        file.write_text(json.dumps(variables, default=str))
        stack.tofu(command, *flags, "-input=false", f"-var-file={file}", quiet=quiet)


def _apply(stack: OciStack, variables: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the outputs. It may apply twice, as OCI takes a retry policy only in an update."""
    for _ in range(2):
        _tofu(stack, variables, "apply", "-auto-approve")
        outputs = stack.outputs()
        name, wanted = (outputs["tick_subscription"][key] for key in ("id", "max_retry_ms"))
        with stack.calling(f"read subscription {name}", "read ons-subscriptions"):
            found = stack.client(oci.ons.NotificationDataPlaneClient).get_subscription(name).data
            policy = json.loads(found.deliver_policy or "{}")
        if policy.get("backoffRetryPolicy", {}).get("maxRetryDuration") == wanted:
            return outputs
    print(f"warning: failed invocations will pile up, as {name} kept the retry policy {policy}")
    return outputs


def _build_and_push(repository: str, stack: str) -> str:
    """The tag follows the content, since a function takes up a new image only under a new tag."""
    # Under the containerd image store, the id that a build reports may name no image.
    built = f"nodetide-build:{stack}"
    _docker(
        "build", "--file=functions/oci/Dockerfile", "--platform=linux/amd64", f"--tag={built}", "."
    )
    digest = _docker("inspect", "--type=image", "--format={{.Id}}", built, quiet=True)
    image = f"{repository}:{__version__}-{digest.removeprefix('sha256:')[:12]}"
    _docker("tag", built, image)
    _docker("push", image)
    return image


def _docker(command: str, *flags: str, quiet: bool = False) -> str:
    # Attestations would wrap the image in an index, with an entry for no platform.
    variables = {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
    try:
        return run_program("docker", command, *flags, variables=variables, quiet=quiet)
    except FileNotFoundError:
        raise Refused("docker is not on PATH, and an OCI function is an image") from None


def _manifests(settings: Settings, outputs: Mapping[str, Any]) -> list[dict[str, Any]]:
    """OKE cannot put a principal into the group `nodetide`, so the bindings name it directly."""
    names = {"User": outputs["function_id"], "Group": outputs.get("dynamic_group_id")}
    return manifests_for(settings, {kind: name for kind, name in names.items() if name})


def _first_invocation(stack: OciStack, outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the function's answer. It also starts the alarm that serves as the schedule."""
    print(answer := invoke(stack, outputs, {}))
    return dict(json.loads(answer))


if __name__ == "__main__":
    main(sys.argv[1:])
