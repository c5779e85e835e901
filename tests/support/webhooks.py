"""An admission webhook whose pods are not running, for the real API server."""


def guard(failure_policy):
    """The API server routes to no headless Service, so it fails as if the pods were asleep."""
    pods = {"apiGroups": [""], "resources": ["pods"]}
    webhook = {
        "name": "guard.example.com",
        "clientConfig": {"service": {"namespace": "policy", "name": "guard"}},
        "rules": [{"operations": ["CREATE"], "apiVersions": ["v1"], **pods}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
        "failurePolicy": failure_policy,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return [
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "guard", "namespace": "policy"},
            "spec": {"clusterIP": "None", "selector": {"app": "guard"}, "ports": [{"port": 443}]},
        },
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "guard"},
            "webhooks": [webhook],
        },
    ]
