"""Read-only checks for what would make a deployment fail, or its functions useless."""

import sys
from collections.abc import Mapping
from typing import Any

from botocore.exceptions import ClientError

from nodetide.cluster.permissions import GROUP
from nodetide.model.errors import BadInput, Refused
from tools.deploy.aws.network import check as check_network
from tools.deploy.aws.stack import Deployed, Stack

# For each status in which CloudFormation refuses an update, the command that ends it.
_REMEDIES = {
    "CREATE_FAILED": "delete-stack",
    "DELETE_FAILED": "delete-stack",
    "ROLLBACK_COMPLETE": "delete-stack",
    "ROLLBACK_FAILED": "delete-stack",
    "UPDATE_FAILED": "rollback-stack",
    "UPDATE_ROLLBACK_FAILED": "continue-update-rollback",
}


def check(stack: Stack, deployed: Deployed | None, parameters: Mapping[str, str]) -> None:
    """`parameters` are those that the stack is about to have."""
    if deployed:
        _check_status(stack, deployed.status)
    cluster = stack.session.client("eks").describe_cluster(name=stack.cluster)["cluster"]
    if not cluster.get("endpoint"):
        raise BadInput(f"{stack.cluster} has no endpoint: it is {cluster['status']}")
    _check_endpoint(stack.cluster, cluster["resourcesVpcConfig"], parameters)
    if parameters["SubnetIds"]:
        _check_vpc(stack, cluster, parameters)
    mode = cluster.get("accessConfig", {}).get("authenticationMode", "CONFIG_MAP")
    if mode != "CONFIG_MAP":
        _check_access_entry(stack, deployed, parameters, mode)
    elif parameters["ClusterAccess"] == "AccessEntry":
        raise BadInput(
            f"{stack.cluster} takes no access entries: put ClusterAccess: AwsAuth in PARAMS"
        )


def _check_status(stack: Stack, status: str) -> None:
    if status.endswith("_IN_PROGRESS"):
        raise Refused(f"the stack {stack.name} is {status}: try again when that has ended")
    if status.endswith("_FAILED") or status in _REMEDIES:
        command = _REMEDIES.get(status, "describe-stack-events")
        raise Refused(
            f"the stack {stack.name} is {status}, and cannot be updated. Its events say why. "
            f"Run: aws cloudformation {command} --stack-name {stack.name} "
            f"--region {stack.session.region_name}"
        )


def _check_endpoint(name: str, network: Mapping[str, Any], parameters: Mapping[str, str]) -> None:
    in_vpc = bool(parameters["SubnetIds"])
    if in_vpc != bool(parameters["SecurityGroupIds"]):
        raise BadInput("SubnetIds and SecurityGroupIds go together: put both in PARAMS, or neither")
    remedy = "put SubnetIds and SecurityGroupIds in PARAMS"
    if not (in_vpc or network["endpointPublicAccess"]):
        raise BadInput(f"{name} has a private endpoint: {remedy}")
    allowed = network.get("publicAccessCidrs", [])
    if "0.0.0.0/0" in allowed or (in_vpc and network["endpointPrivateAccess"]):
        return
    limit = f"the public endpoint of {name} admits only {', '.join(allowed)}"
    if not in_vpc:
        raise BadInput(f"{limit}, and a function outside a VPC has no fixed address: {remedy}")
    _warn(f"{limit}, and it has no private one: the subnets' NAT addresses must be among those")


def _check_vpc(stack: Stack, cluster: Mapping[str, Any], parameters: Mapping[str, str]) -> None:
    subnets, groups = (
        [each.strip() for each in parameters[name].split(",")]
        for name in ("SubnetIds", "SecurityGroupIds")
    )
    try:
        for warning in check_network(stack.session.client("ec2"), cluster, subnets, groups):
            _warn(warning)
    except ClientError as error:
        _warn(f"the VPC is not fully checked: {error}")


def _check_access_entry(
    stack: Stack, deployed: Deployed | None, parameters: Mapping[str, str], mode: str
) -> None:
    before = deployed.parameters if deployed else {}
    keeps_role = deployed and before.get("ExistingRoleArn", "") == parameters["ExistingRoleArn"]
    role = parameters["ExistingRoleArn"]
    if deployed and keeps_role:
        role = role or deployed.outputs["RoleArn"]
    stack_has_entry = keeps_role and before.get("ClusterAccess") == "AccessEntry"
    stack_will_have_entry = parameters["ClusterAccess"] == "AccessEntry"
    # An entry that the stack no longer declares is about to be deleted.
    is_leaving = stack_has_entry and not stack_will_have_entry
    try:
        groups = _groups_of_entry(stack, role) if role and not is_leaving else None
    except ClientError as error:
        _warn(f"the access entry of {role} is not checked: {error}")
        return

    def remedy(verb: str) -> str:
        return (
            f"Run: aws eks {verb}-access-entry --cluster-name {stack.cluster} --principal-arn "
            f"{role} --kubernetes-groups {' '.join([*(groups or ()), GROUP])} "
            f"--region {stack.session.region_name}"
        )

    if groups is None:
        if stack_has_entry and stack_will_have_entry:
            raise Refused(f"the stack's access entry has been deleted. {remedy('create')}")
        if mode == "API" and not stack_will_have_entry:
            raise BadInput(
                f"{stack.cluster} ignores aws-auth, as its authentication mode is API: "
                "put ClusterAccess: AccessEntry in PARAMS"
            )
    elif stack_will_have_entry and not stack_has_entry:
        raise BadInput(
            f"{role} has an access entry, and the stack cannot create a second: "
            "put ClusterAccess: AwsAuth in PARAMS"
        )
    elif GROUP not in groups:
        raise Refused(f"the access entry of {role} lacks the group {GROUP}. {remedy('update')}")


def _groups_of_entry(stack: Stack, role: str) -> list[str] | None:
    """None if the role has no access entry."""
    eks = stack.session.client("eks")
    try:
        reply = eks.describe_access_entry(clusterName=stack.cluster, principalArn=role)
    except eks.exceptions.ResourceNotFoundException:
        return None
    return reply["accessEntry"].get("kubernetesGroups", [])


def _warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)
