"""Helpers that set up the embedded world, and read what happened in it."""

import json

from nodetide.cluster.protocol import ConfigMap
from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.nodes import boot_phase

TEMPLATE = "k8s.io/cluster-autoscaler/node-template/"
BIG = "3"
"""CPUs. One such pod fits on an m5.xlarge, and keeps it busy."""


def occupy(world, nodes, cpu=BIG, name="busy", **pod):
    """Starts one pod on each of these nodes."""
    world.deploy(name, len(nodes), on=nodes, cpu=cpu, **pod)


def launches(world):
    """By group, how many instances it has ever had."""
    return {name: len(group.launched) for name, group in world.account.groups.items()}


def resizes(world):
    return [
        (call.params["AutoScalingGroupName"], call.params["DesiredCapacity"])
        for call in world.faults.written("SetDesiredCapacity")
    ]


def evictions(world):
    return [call.params["eviction"].name for call in world.faults.written("evict")]


def why_pending(world):
    """The reasons that the last reconcile loop gave for its pending pods."""
    return "\n".join(
        text for each in world.plan.pods for text in (each.reason.message, *each.groups.values())
    )


def why_staying(world, node_name):
    (verdict,) = (each for each in world.plan.nodes if each.node == node_name)
    return "\n".join(reason.message for reason in verdict.reasons)


def tainted_nodes(world):
    """The nodes that carry the deletion taint."""
    return [node.name for node in world.nodes() if node.taint(keys.DELETION_TAINT)]


def forced_drains(world):
    """The nodes that are under a forced drain."""
    return [node.name for node in world.nodes() if keys.FORCED_DRAIN in node.annotations]


def is_untouched(world, node_name):
    """The node is there, with nothing left on it of a removal."""
    (node,) = (each for each in world.nodes() if each.name == node_name)
    taints = node.taint(keys.DELETION_TAINT) or node.taint(keys.FORCED_DRAIN_TAINT)
    return not (
        taints or node.cordoned or node.annotations.keys() & {keys.DRAIN, keys.FORCED_DRAIN}
    )


def starts_a_drain(call):
    """For the `when` of a fault on change_node."""
    return any(taint.key == keys.DELETION_TAINT for taint in call.params["change"].add_taints)


def picked_by_cloud(world):
    """The instances with a Node that the cloud terminated, to match a size or even out zones."""
    launched = {each.id: each for g in world.account.groups.values() for each in g.launched}
    return [
        each
        for each in world.account.terminations
        if each.cause in ("scale-in", "rebalance")
        and boot_phase(launched[each.instance_id], each.at) is not None
    ]


def terminated_ids(world):
    return [each.instance_id for each in world.account.terminations]


def all_warnings(world):
    """Every warning, and every reason for holding a group back, of every loop so far."""
    plans = [result.plan for result in world.results]
    holds = (group.hold for plan in plans for group in plan.groups if group.hold)
    return "\n".join({*holds, *(warning for plan in plans for warning in plan.warnings)})


def set_priorities(world, tiers):
    """For --expander=priority: each priority with its groups' patterns."""
    text = "\n".join(f"{rank}: {json.dumps(patterns)}" for rank, patterns in tiers.items())
    put_config_map(world, "cluster-autoscaler-priority-expander", priorities=text)


def put_config_map(world, name, **data):
    place = "kube-system", name
    world.cluster.config_maps[place] = ConfigMap(*place, data=data, resource_version="1")


def delete_config_map(world, name):
    world.cluster.config_maps.pop(("kube-system", name), None)


def forbid_evictions(world, app):
    """Returns what lifts the ban."""
    world.apply(manifests.budget(app, maxUnavailable=0))
    lifted = {"spec": {"maxUnavailable": 1}}
    return lambda: world.api.patch("poddisruptionbudgets", f"{app}-budget", lifted)


def scale_in(world, instance):
    """Someone else has Auto Scaling terminate this instance, and lower its group's size."""
    world.aws.call(
        "autoscaling",
        "TerminateInstanceInAutoScalingGroup",
        InstanceId=instance.id,
        ShouldDecrementDesiredCapacity=True,
    )


HOST_PATH = {"volumes": [{"name": "data", "hostPath": {"path": "/var/data"}}]}
EMPTY_DIR = {"volumes": [{"name": "data", "emptyDir": {}}]}
QUICK = ("--scale-down-unneeded-time=1m", "--scale-down-delay-after-add=0s")


def local_volume(claim, node_name, key=keys.HOSTNAME, source=None):
    """A volume on that node's disk, and the claim that is bound to it."""
    volume, bound = manifests.bound_volume(claim, "nowhere")
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [node_name]}]}
    del volume["spec"]["csi"]
    volume["spec"] |= source or {"local": {"path": "/mnt/disk"}}
    volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return [volume, bound]


def annotate(world, node_name, annotations):
    world.api.patch("nodes", node_name, {"metadata": {"annotations": annotations}})


def codes(world, node_name):
    (verdict,) = (each for each in world.plan.nodes if each.node == node_name)
    return [reason.code for reason in verdict.reasons]


def mounting(claim):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


def start_a_drain(world):
    """Returns the instance, of the two in group g, whose node has just been tainted."""
    spare, busy = world.aws.add_group("g", (0, 2, 9)).instances
    occupy(world, [busy.node_name])
    world.deploy("app", on=[spare.node_name])
    world.configure(*QUICK)
    world.run(3, until=lambda: tainted_nodes(world))
    return spare


def writes_but_reports(world):
    """nodetide-status is written on standby and after a failure too."""
    return [call for call in world.faults.writes if call.operation != "write_report"]


def set_paused(world, way, paused):
    if way == "tag":
        tag = {"ResourceId": "g", "ResourceType": "auto-scaling-group", "Key": "nodetide/paused"}
        tag |= {"Value": str(paused).lower(), "PropagateAtLaunch": False}
        world.aws.call("autoscaling", "CreateOrUpdateTags", Tags=[tag])
    elif paused:
        put_config_map(world, "nodetide-pause")
    else:
        delete_config_map(world, "nodetide-pause")
