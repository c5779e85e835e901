"""CapacityBuffers as manifests, and their conditions."""

from nodetide.sandbox import manifests

CONTROLLER = "--capacity-buffer-controller-enabled"
INJECTION = "--capacity-buffer-pod-injection-enabled"
BUFFERS = (CONTROLLER, INJECTION)


def of_template(name, template="pod", **spec):
    return manifests.capacity_buffer(name, podTemplateRef={"name": template}, **spec)


def of_workload(name, workload, kind="Deployment", group="apps", **spec):
    named = {"apiGroup": group, "kind": kind, "name": workload}
    return manifests.capacity_buffer(name, scalableRef=named, **spec)


def conditions(stored):
    listed = stored.get("status", {}).get("conditions", ())
    return {each["type"]: f"{each['status']} {each['reason']}" for each in listed}
