"""Nodes that have been unhealthy for a while, in the embedded world."""

from nodetide.model import keys
from nodetide.sandbox.objects import timestamp


def with_condition(node, kind, status, since):
    others = [each for each in node["status"]["conditions"] if each["type"] != kind]
    new = {"type": kind, "status": status, "lastTransitionTime": timestamp(since)}
    return {**node, "status": {**node["status"], "conditions": [*others, new]}}


def set_condition(world, name, kind, status, minutes=0):
    since = world.clock.now() - minutes * 60
    node = world.api.get("nodes", name)
    world.api.update_status("nodes", with_condition(node, kind, status, since))


def hang(world, instance, minutes=31):
    instance.hung = True
    world.kubelets.step()
    set_condition(world, instance.node_name, "Ready", "Unknown", minutes)


def marks_out_of_service(call):
    return any(each.key == keys.OUT_OF_SERVICE_TAINT for each in call.params["change"].add_taints)
