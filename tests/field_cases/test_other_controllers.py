"""Pods and volumes that other controllers, schedulers and drivers look after."""

import pytest

from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.objects import merged
from tests.support.embedded import (
    BIG,
    QUICK,
    mounting,
    occupy,
    resizes,
    tainted_nodes,
    terminated_ids,
)

pytestmark = pytest.mark.parametrize("fresh", [True])

DRIVER = "local.csi.example.com"


def pod(name, patch, **options):
    template = manifests.workload(name, **options)["spec"]["template"]
    return merged({"kind": "Pod", **merged(template, {"metadata": {"name": name}})}, patch)


def unbound_claim(**annotations):
    """The claim `data`, and its class, which waits for the first consumer."""
    late = {"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}
    spec = {
        "storageClassName": "late",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    metadata = {"name": "data", "annotations": annotations}
    return [
        {"kind": "StorageClass", "metadata": {"name": "late"}, **late},
        {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec},
    ]


def test_a_pod_counts_on_the_node_that_its_volume_is_being_made_for(world):
    """https://github.com/kubernetes/autoscaler/issues/7343"""
    _, selected = world.aws.add_group("g", (0, 2, 2)).instances
    world.apply(*unbound_claim(**{"volume.kubernetes.io/selected-node": selected.node_name}))
    # The simulated scheduler would bind it, where a real one waits for the volume.
    world.deploy("db", cpu=BIG, schedulerName="slow-scheduler", **mounting("data"))
    world.configure(*QUICK)

    world.run(12, every=60)

    assert (world.node_names(), tainted_nodes(world)) == ([selected.node_name], [])


def test_a_new_node_is_taken_to_offer_the_local_storage_that_its_groups_nodes_do(world):
    """https://github.com/kubernetes/autoscaler/issues/5093"""
    (full,) = world.aws.add_group("g", (0, 1, 5)).instances
    occupy(world, [full.node_name])
    world.apply(
        *unbound_claim(),
        {"kind": "CSIDriver", "metadata": {"name": DRIVER}, "spec": {"storageCapacity": True}},
        {
            "kind": "CSIStorageCapacity",
            "metadata": {"name": "disk", "namespace": "default"},
            "storageClassName": "late",
            "capacity": "100Gi",
            "nodeTopology": {"matchLabels": {keys.HOSTNAME: full.node_name}},
        },
    )
    world.deploy("db", cpu=BIG, **mounting("data"))

    world.run(0.5)

    assert resizes(world) == [("g", 2)]


def test_the_daemons_of_a_custom_controller_block_no_removal(empty_world):
    """https://github.com/kubernetes/autoscaler/issues/5977"""
    owner = {"apiVersion": "apps.kruise.io/v1alpha1", "kind": "DaemonSet", "controller": True}
    metadata = {"ownerReferences": [{**owner, "name": "agent", "uid": "agent"}]}
    with empty_world as world:
        world.aws.add_group("g", (0, 2, 2))
        for name in world.node_names():
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
            pin = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
            spec = {"nodeName": name, "affinity": {"nodeAffinity": pin}}
            world.apply(pod(f"agent-{name}", {"metadata": metadata, "spec": spec}))
        world.configure(*QUICK)

        world.run(3, every=30)

        assert len(terminated_ids(world)) == 2


def test_a_pod_that_every_node_gets_takes_capacity_on_a_new_one(world):
    """https://github.com/kubernetes/autoscaler/issues/3873"""
    world.aws.add_group("small", (0, 1, 5))
    world.aws.add_group("large", instance_type="m5.2xlarge")
    occupy(world, world.node_names(), "1500m", "agent", annotations={keys.ACTS_AS_DAEMON: "true"})
    world.deploy("app", cpu=BIG)

    world.invoke()

    assert resizes(world) == [("large", 1)]


def test_pods_bound_for_fargate_add_no_node_and_block_no_removal(world):
    """https://github.com/kubernetes/autoscaler/issues/4032"""
    world.aws.add_group("g", (0, 1, 5))
    world.configure(*QUICK)

    for number in range(6):
        world.deploy(f"task{number}", cpu=BIG, schedulerName="fargate-scheduler")
        world.run(0.5, every=30)
        world.remove(f"task{number}")

    assert (len(terminated_ids(world)), resizes(world)) == (1, [])


@pytest.mark.parametrize(("scheduler", "size"), [("default-scheduler", 1), ("other", 0)])
def test_a_displaced_pod_gets_a_node_only_if_its_scheduler_is_allowed(world, scheduler, size):
    (instance,) = world.aws.add_group("g", (0, 1, 1)).instances
    world.aws.add_group("spare")
    occupy(world, [instance.node_name], schedulerName=scheduler)
    world.configure("--allowed-scheduler-names=default-scheduler")
    world.aws.ec2.schedule_maintenance(instance, 1800)

    world.deliver()
    world.invoke()

    assert world.sizes()["spare"] == size
