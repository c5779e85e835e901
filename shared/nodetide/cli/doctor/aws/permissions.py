"""Checks permissions with IAM's policy simulator, so that no write has to be tried."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from nodetide.cli.doctor.aws.account import Account
from nodetide.cli.doctor.aws.groups import tag_command
from nodetide.cli.doctor.findings import Finding, fault, ok, warning
from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.api.failures import Rejected
from nodetide.clouds.aws.groups.asg import tags_of
from nodetide.clouds.aws.templates.launch import ALIAS, ALIAS_PERMISSION
from nodetide.model.errors import NodetideError

READS = (
    "arc-zonal-shift:GetManagedResource",
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeLaunchConfigurations",
    "autoscaling:DescribeLifecycleHooks",
    "autoscaling:DescribeScalingActivities",
    "autoscaling:DescribeWarmPool",
    "ec2:DescribeAvailabilityZones",
    "ec2:DescribeImages",
    "ec2:DescribeInstances",
    "ec2:DescribeInstanceTypes",
    "ec2:DescribeLaunchTemplateVersions",
    "ec2:DescribeSpotPriceHistory",
    "ec2:GetInstanceTypesFromInstanceRequirements",
    "pricing:GetProducts",
)
READS_TO_REPLACE = ("autoscaling:DescribeInstanceRefreshes",)
GROUP_WRITES = (
    "autoscaling:CompleteLifecycleAction",
    "autoscaling:DeleteLifecycleHook",
    "autoscaling:DetachInstances",
    "autoscaling:PutLifecycleHook",
    "autoscaling:RecordLifecycleActionHeartbeat",
    "autoscaling:SetDesiredCapacity",
    "autoscaling:SetInstanceProtection",
    "autoscaling:TerminateInstanceInAutoScalingGroup",
)


def check_permissions(
    account: Account,
    caller: str,
    role: str | None,
    cluster: str,
    groups: Sequence[Json],
    images: Collection[str] = (),
) -> Iterator[Finding]:
    """Checks `role`, else the role in the cluster's stack, else the caller.

    `images` are those of the groups whose nodes are replaced for drift or age.
    """
    judged = False
    try:
        deployed = role or _deployed_role(account, cluster)
        principal = deployed or _principal(account, caller)
        yield from _simulate(account, principal, cluster, groups)
        yield from _simulate_replacing(account, principal, images)
        judged = bool(deployed)
    except NodetideError as error:
        fix = "run this as someone who may call iam:SimulatePrincipalPolicy"
        yield warning("permissions", f"IAM was not checked: {error}", fix)
    for asg in groups:
        if cluster and not judged and _cluster_tag(cluster) not in tags_of(asg):
            text = f"group {asg['AutoScalingGroupName']} lacks the tag {_cluster_tag(cluster)}"
            fix = _how_to_allow(asg, cluster)
            yield warning("permissions", f"{text}, which allows the function to resize it", fix)


def _simulate(
    account: Account, principal: str, cluster: str, groups: Sequence[Json]
) -> Iterator[Finding]:
    faults = []
    if denied := _denied(account, principal, READS, {}):
        fix = "allow them on every resource, as template.yaml does"
        faults.append(fault("permissions", f"{principal} may not call {denied}", fix))
    for asg in groups:
        context = {
            f"{service}:ResourceTag/{key}": value
            for key, value in tags_of(asg).items()
            for service in ("aws", "autoscaling")
        }
        arns = [asg["AutoScalingGroupARN"]]
        if denied := _denied(account, principal, GROUP_WRITES, context, ResourceArns=arns):
            text = f"{principal} may not call {denied} on group {asg['AutoScalingGroupName']}"
            faults.append(fault("permissions", text, _how_to_allow(asg, cluster)))
    yield from faults or [ok("permissions", f"{principal} may read and resize the groups")]


def _simulate_replacing(
    account: Account, principal: str, images: Collection[str]
) -> Iterator[Finding]:
    if images and (denied := _denied(account, principal, READS_TO_REPLACE, {})):
        text = f"{principal} may not call {denied}, so no node is replaced for drift or age"
        yield fault("permissions", text, "allow it on every resource, as template.yaml does")
    for image in sorted(each for each in images if each.startswith(ALIAS)):
        arn = _parameter_arn(image.removeprefix(ALIAS), principal, account.region)
        if _denied(account, principal, [ALIAS_PERMISSION], {}, ResourceArns=[arn]):
            text = f"{principal} may not call {ALIAS_PERMISSION} on {arn}, which names an image"
            yield fault("permissions", text, "add it to the parameter ImageParameterArns")


def _parameter_arn(name: str, principal: str, region: str) -> str:
    """Returns an SSM parameter's ARN, without any version or label after its name."""
    if name.startswith("arn:"):
        return ":".join(name.split(":")[:6])
    _, partition, _, _, owner, _ = principal.split(":", 5)
    path = name.partition(":")[0].removeprefix("/")
    owner = "" if path.startswith("aws/service/") else owner
    return f"arn:{partition}:ssm:{region}:{owner}:parameter/{path}"


def _denied(
    account: Account, principal: str, actions: Sequence[str], context: dict[str, str], **scope: Any
) -> str:
    results = account.list_all(
        "iam:SimulatePrincipalPolicy",
        "EvaluationResults",
        PolicySourceArn=principal,
        ActionNames=list(actions),
        ContextEntries=[
            {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
            for key, value in (context | {"aws:RequestedRegion": account.region}).items()
        ],
        **scope,
    )
    allowed = {each["EvalActionName"] for each in results if each["EvalDecision"] == "allowed"}
    return ", ".join(action for action in actions if action not in allowed)


def _deployed_role(account: Account, cluster: str) -> str | None:
    if not cluster:
        return None
    try:
        name = f"nodetide-{cluster}".replace("_", "-")
        stacks = account.list_all("cloudformation:DescribeStacks", "Stacks", StackName=name)
    except Rejected:
        return None
    outputs = (output for stack in stacks for output in stack.get("Outputs", []))
    return next((each["OutputValue"] for each in outputs if each["OutputKey"] == "RoleArn"), None)


def _principal(account: Account, caller: str) -> str:
    """Returns the ARN to simulate. For an assumed role that is the role's, with its path."""
    kind, _, rest = caller.split(":", 5)[-1].partition("/")
    if kind != "assumed-role":
        return caller
    return str(account.get("iam:GetRole", RoleName=rest.partition("/")[0])["Role"]["Arn"])


def _cluster_tag(cluster: str) -> str:
    return f"k8s.io/cluster-autoscaler/{cluster}"


def _how_to_allow(asg: Json, cluster: str) -> str:
    if not cluster or _cluster_tag(cluster) in tags_of(asg):
        return "allow them as template.yaml does, and check permission boundaries and SCPs"
    command = tag_command(asg["AutoScalingGroupName"], {_cluster_tag(cluster): "owned"})
    return f"add it to the parameter ExtraGroupArns, or: {command}"
