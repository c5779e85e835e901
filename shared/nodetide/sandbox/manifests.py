"""Short ways to write the manifests that tests need, valid on a real API server too."""

from collections.abc import Mapping
from typing import Any

from nodetide.sandbox.nodes import EBS_DRIVER, EBS_ZONE
from nodetide.sandbox.objects import Json, merged


def workload(
    name: str,
    replicas: int = 1,
    *,
    kind: str = "ReplicaSet",
    namespace: str = "default",
    cpu: str = "100m",
    memory: str = "64Mi",
    limits: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    image: str = "pause",
    **pod_spec: Any,
) -> Json:
    """Its pods are labelled `app=<name>`. `limits` are requested too, as for GPUs or disk."""
    resources = {"requests": {"cpu": cpu, "memory": memory}, "limits": dict(limits or {})}
    template = {
        "metadata": {"labels": {"app": name}, "annotations": dict(annotations or {})},
        "spec": {
            "containers": [{"name": "main", "image": image, "resources": resources}],
            **pod_spec,
        },
    }
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            **({} if kind == "DaemonSet" else {"replicas": replicas}),
            "selector": {"matchLabels": {"app": name}},
            "template": template,
        },
    }


def job(name: str, pods: int = 1, *, spec: Json | None = None, **pod: Any) -> Json:
    """`spec` adds to the Job's, as with backoffLimit. The other options are `workload`'s."""
    base = workload(name, **{"restartPolicy": "Never", **pod})
    sizes = {"parallelism": pods, "completions": pods}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": base["metadata"],
        "spec": merged({**sizes, "template": base["spec"]["template"]}, spec or {}),
    }


def budget(app: str, namespace: str = "default", **spec: Any) -> Json:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": f"{app}-budget", "namespace": namespace},
        "spec": {"selector": {"matchLabels": {"app": app}}, **spec},
    }


def spread(app: str, topology_key: str, **options: Any) -> Json:
    """One entry for a pod's topologySpreadConstraints."""
    return {
        "maxSkew": 1,
        "topologyKey": topology_key,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": app}},
        **options,
    }


def bound_volume(claim: str, zone: str, *, in_tree: bool = False) -> list[Json]:
    """An EBS volume in a zone, and the claim that is bound to it."""
    handle = f"vol-{claim}"
    source = (
        {"awsElasticBlockStore": {"volumeID": f"aws://{zone}/{handle}"}}
        if in_tree
        else {"csi": {"driver": EBS_DRIVER, "volumeHandle": handle}}
    )
    term = {"matchExpressions": [{"key": EBS_ZONE, "operator": "In", "values": [zone]}]}
    size, modes = {"storage": "10Gi"}, ["ReadWriteOnce"]
    return [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": f"pv-{claim}"},
            "spec": {
                **source,
                "capacity": size,
                "accessModes": modes,
                "claimRef": {"namespace": "default", "name": claim},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            },
            "status": {"phase": "Bound"},
        },
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": claim, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {
                "accessModes": modes,
                "resources": {"requests": size},
                "volumeName": f"pv-{claim}",
            },
            "status": {"phase": "Bound"},
        },
    ]


def capacity_buffer(name: str, version: str = "v1beta1", **spec: Any) -> Json:
    return {
        "apiVersion": f"autoscaling.x-k8s.io/{version}",
        "kind": "CapacityBuffer",
        "metadata": {"name": name, "namespace": "default"},
        "spec": spec,
    }


def definition(kind: str, *versions: str, scope: str = "Namespaced") -> Json:
    """As little of a CRD as serves that kind. The first version is the stored one."""
    plural = f"{kind.lower()}s"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.autoscaling.x-k8s.io"},
        "spec": {
            "group": "autoscaling.x-k8s.io",
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {
                    "name": name,
                    "served": True,
                    "storage": name == versions[0],
                    "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": schema},
                }
                for name in versions
            ],
        },
    }
