"""Creates the pod and the node that a built function finds in the cluster."""

from tests.support.waiting import eventually

_PODS = "/api/v1/namespaces/default/pods"


def add_pending_pod(admin):
    container = {"name": "web", "image": "web", "resources": {"requests": {"cpu": "1"}}}
    admin.create(_PODS, {"metadata": {"name": "web"}, "spec": {"containers": [container]}})
    eventually(lambda: admin.get(f"{_PODS}/web")["status"].get("conditions"))


def add_node(admin, name, provider_id):
    """A Ready node that is too small for that pod."""
    capacity = {"cpu": "500m", "memory": "1Gi", "pods": "10"}
    ready = [{"type": "Ready", "status": "True"}]
    node = {
        "metadata": {"name": name},
        "spec": {"providerID": provider_id},
        "status": {"capacity": capacity, "allocatable": capacity, "conditions": ready},
    }
    admin.create("/api/v1/nodes", node)
