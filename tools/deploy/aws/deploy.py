"""`make deploy`: checks, builds, applies the RBAC, deploys the stack and invokes its function."""

import argparse
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from nodetide.clouds.aws.api.clients import Clients
from nodetide.clouds.aws.cluster_access import cluster_access
from nodetide.model.errors import BadInput
from nodetide.runtime.bootstrap import SystemClock
from tools.deploy import rbac, verification
from tools.deploy.aws import parameters, preflight
from tools.deploy.aws.invoke import invoke
from tools.deploy.aws.stack import Stack
from tools.deploy.command_line import deploy_parser, one_line_errors
from tools.deploy.programs import run_program
from tools.paths import ROOT
from tools.rbac import manifests_for

OUTPUT = ROOT / ".aws-sam"


def main(arguments: Sequence[str]) -> None:
    parser = deploy_parser("make deploy")
    parser.add_argument("--sam", type=Path, required=True)
    with one_line_errors():
        _deploy(parser.parse_args(arguments))


def _deploy(options: argparse.Namespace) -> None:
    stack = Stack.from_options(options)
    given = _given_parameters(options)
    deployed = stack.deployed()
    # SAM keeps the stack's value of each parameter that is not given.
    effective = parameters.defaults() | (deployed.parameters if deployed else {}) | given
    manifests = manifests_for(parameters.settings_of(effective))
    preflight.check(stack, deployed, effective)
    access = cluster_access(stack.cluster, Clients(SystemClock()))
    applies_rbac, sam = options.rbac == "apply", options.sam.resolve()
    if applies_rbac:
        rbac.apply(manifests, access, stack.cluster, dryRun="All")

    run_program(sam, "build")
    # The schedule starts with the stack, and until then the old functions run on.
    if applies_rbac:
        rbac.extend(manifests, access, stack.cluster)
    else:
        print(f"The functions can do nothing until you apply {rbac.write(manifests, OUTPUT)}.")
    _deploy_stack(sam, stack, given)
    if applies_rbac:
        rbac.apply(manifests, access, stack.cluster)
    print(f"Deployed {stack.name}.")
    if effective["ClusterAccess"] == "AwsAuth":
        print("The output RoleArn must be in the group nodetide: see docs/deploy-aws.md.")
    verification.confirm(stack.name, lambda: invoke(stack, {}), SystemClock())


def _given_parameters(options: argparse.Namespace) -> dict[str, str]:
    given = parameters.read(options.params) if options.params else {}
    if given.setdefault("ClusterName", options.cluster) != options.cluster:
        raise BadInput(f"ClusterName in {options.params} contradicts CLUSTER={options.cluster}")
    if options.args is not None:
        given["AutoscalerArgs"] = options.args
    return given


def _deploy_stack(sam: Path, stack: Stack, given: Mapping[str, str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        overrides = Path(folder, "parameters.yaml")
        parameters.write_for_sam(given, overrides)
        run_program(
            sam,
            "deploy",
            f"--stack-name={stack.name}",
            f"--region={stack.session.region_name}",
            "--resolve-s3",
            "--capabilities=CAPABILITY_IAM",
            "--no-confirm-changeset",
            "--no-fail-on-empty-changeset",
            "--parameter-overrides",
            f"file://{overrides}",
        )


if __name__ == "__main__":
    main(sys.argv[1:])
