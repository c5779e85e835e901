"""The simulated cluster of `invoke reconcile --demo`, in which many pods have just been created."""

from nodetide.runtime.autoscaler import Autoscaler
from nodetide.sandbox.oci.oke_nodes import ON_VIRTUAL_NODES
from nodetide.sandbox.world import SimulatedWorld
from nodetide.settings import Settings

_QUIET_REPLICAS, _BUSY_REPLICAS = 3, 24


def demo_autoscaler(settings: Settings) -> Autoscaler:
    world = _quiet_world(settings.cloud_provider)
    _add_load(world)
    return world.new_autoscaler(settings)


def _quiet_world(cloud_provider: str) -> SimulatedWorld:
    world = {"aws": _on_aws, "oci": _on_oci}[cloud_provider]()
    world.deploy("web", _QUIET_REPLICAS, cpu="1", memory="2Gi")
    return world


def _on_aws() -> SimulatedWorld:
    from nodetide.sandbox.embedded import EmbeddedWorld

    world = EmbeddedWorld()
    for zone in "abc":
        world.aws.add_group(f"general-{zone}", (0, int(zone == "a"), 10), zones=zone)
    world.aws.add_group("memory-b", instance_type="r5.xlarge", zones="b")
    return world


def _on_oci() -> SimulatedWorld:
    from nodetide.sandbox.embedded_oci import EmbeddedOciWorld

    world = EmbeddedOciWorld()
    for domain in "123":
        world.oci.add_pool(f"general-{domain}", (0, int(domain == "1"), 10), domains=domain)
    world.oci.add_pool("memory-2", kind="instancepool", memory_gb=32, domains="2")
    world.add_virtual_nodes(2)
    world.deploy("webhook", 3, **ON_VIRTUAL_NODES)
    return world


def _add_load(world: SimulatedWorld) -> None:
    world.scale("web", _BUSY_REPLICAS)
    world.deploy("cache", cpu="2", memory="24Gi")
    world.deploy("mailer", 4, cpu="600m", memory="1Gi")
    world.deploy("trainer", cpu="2", memory="8Gi", limits={"nvidia.com/gpu": "1"})
