"""Manifests of Cluster Autoscaler, for the tests of `import`."""

import re

from nodetide.sandbox import manifests

IMAGE = "registry.example.com/autoscaling/cluster-autoscaler"
AWS = ["--cloud-provider=aws", "--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/prod"]


def autoscaler(
    *flags,
    version="v1.36.1",
    name="cluster-autoscaler",
    kind="Deployment",
    metadata=(),
    **container,
):
    """Cluster Autoscaler's workload."""
    image = f"{IMAGE}:{version}"
    manifest = manifests.workload(name, kind=kind, namespace="kube-system", image=image)
    manifest["metadata"].update(metadata)
    (own,) = manifest["spec"]["template"]["spec"]["containers"]
    own |= {"command": ["./cluster-autoscaler", *flags]} | container
    if kind == "Pod":
        manifest |= {"apiVersion": "v1", "spec": manifest["spec"]["template"]["spec"]}
    return manifest


def steps_in(result):
    """The cut-over and the rollback, which `import` both says and writes."""
    assert result.status == 0, result.err
    steps = re.findall(r"(?m)^nodetide: To (?:cut over|roll back): (.*)$", result.err)
    assert steps == re.findall(r"(?m)^# To (?:cut over|roll back): (.*)$", result.out)
    return steps
