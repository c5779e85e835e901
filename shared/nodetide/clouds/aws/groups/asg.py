"""Reads the tags and switches in an Auto Scaling group's description."""

from nodetide.clouds.aws.api.clients import Json

CLUSTER_TAG = "eks:cluster-name"
NODE_GROUP_TAG = "eks:nodegroup-name"
_OWNER_TAG = "kubernetes.io/cluster/"


def tags_of(asg: Json) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in asg.get("Tags", [])}


def cluster_named_by(asg: Json) -> str:
    """The cluster that its tags name. Empty if they name none, or several."""
    tags = tags_of(asg)
    owners = [key.removeprefix(_OWNER_TAG) for key in tags if key.startswith(_OWNER_TAG)]
    return tags.get(CLUSTER_TAG) or (owners[0] if len(owners) == 1 else "")


def tags_its_instances(asg: Json, cluster: str) -> bool:
    """Whether instances get the cluster's tag, which the role needs to terminate a detached one."""
    passed_on = (tag["Key"] for tag in asg.get("Tags", []) if tag.get("PropagateAtLaunch"))
    names = [key.removeprefix(_OWNER_TAG) for key in passed_on if key.startswith(_OWNER_TAG)]
    return cluster in names if cluster else bool(names)


def suspended(asg: Json) -> set[str]:
    return {process["ProcessName"] for process in asg.get("SuspendedProcesses", [])}


def reuses_instances(asg: Json) -> bool:
    """Whether scaling in returns instances to its warm pool."""
    policy = asg.get("WarmPoolConfiguration", {}).get("InstanceReusePolicy", {})
    return bool(policy.get("ReuseOnScaleIn"))


def is_managed(asg: Json) -> bool:
    """Whether it is behind an EKS managed node group."""
    tags = tags_of(asg)
    return bool(tags.get(CLUSTER_TAG) and tags.get(NODE_GROUP_TAG))
