"""ProvisioningRequests as manifests, and their conditions."""

from nodetide.sandbox import manifests

CHECK = "check-capacity.autoscaling.x-k8s.io"
ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
ENABLE = "--enable-provisioning-requests"
CONSUMES = "autoscaling.x-k8s.io/consume-provisioning-request"


def template(name, **pod):
    return {
        "apiVersion": "v1",
        "kind": "PodTemplate",
        "metadata": {"name": name, "namespace": "default"},
        "template": manifests.workload(name, **pod)["spec"]["template"],
    }


def request(name, class_name=ATOMIC, *, version="v1", parameters=None, **counts):
    """`counts` are by the name of a template."""
    pod_sets = [{"podTemplateRef": {"name": key}, "count": n} for key, n in counts.items()]
    return {
        "apiVersion": f"autoscaling.x-k8s.io/{version}",
        "kind": "ProvisioningRequest",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "provisioningClassName": class_name,
            "podSets": pod_sets,
            "parameters": parameters or {},
        },
    }


def true_conditions(stored):
    """By type, the reason of each true condition but Accepted."""
    return {
        each["type"]: each["reason"]
        for each in stored.get("status", {}).get("conditions", ())
        if each["status"] == "True" and each["type"] != "Accepted"
    }


def definition(*versions):
    return manifests.definition("ProvisioningRequest", *versions)
