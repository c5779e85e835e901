"""Checks that resource claims can be simulated, and that the GPU groups' devices are known."""

from collections.abc import Iterator

from nodetide.cli.common.wording import some
from nodetide.cli.doctor.findings import Finding, ok, warning
from nodetide.model.devices import ClaimSpec, DeviceRequest
from nodetide.model.keys import DEVICES_TAG
from nodetide.model.resources import gpu_count
from nodetide.model.state import State
from nodetide.model.world import World
from nodetide.planning import build_inventory, learn_shapes
from nodetide.scheduling.devices.matching import Matcher
from nodetide.settings import Settings

_LEFT_ALONE = "fix that: until then, its pods get no new node and are not moved"


def check_devices(world: World, state: State, settings: Settings, now: float) -> Iterator[Finding]:
    view, devices = world.cluster, world.cluster.devices
    if devices.unread and any(pod.shape.resource_claims for pod in view.pods):
        text = f"pods have resource claims, which are not simulated: {devices.unread}"
        yield warning(
            "devices", text, "fix that: until then, they get no new node and are not moved"
        )
    if not devices.classes:
        return
    yield ok("devices", f"the device classes are {some(sorted(devices.classes))}")
    matcher = Matcher(devices.classes, ())
    named = {f"{p.shape.namespace}/{e.claim}" for p in view.pods for e in p.shape.resource_claims}
    specs = {
        **{
            f"DeviceClass {name}": ClaimSpec(((DeviceRequest("", name),),))
            for name in devices.classes
        },
        **{f"ResourceClaimTemplate {key}": spec for key, spec in devices.templates.items()},
        **{
            f"ResourceClaim {key}": devices.claims[key].spec
            for key in named & devices.claims.keys()
        },
    }
    for subject, spec in sorted(specs.items()):
        if fault := matcher.fault(spec):
            yield warning("devices", f"{subject}: {fault.message}", _LEFT_ALONE)
    unknown = []
    for group in build_inventory(world, state, settings, now).groups:
        learn_shapes(group, view)
        with_gpus = [each for each in group.cloud.machines if gpu_count(each.estimate.capacity)]
        is_declared = any(each.estimate.device_pools for each in with_gpus)
        if with_gpus and not (is_declared or group.state.shapes or group.nodes):
            unknown.append(group.cloud.title)
    if unknown:
        text = f"no claim scales up the GPU groups {some(unknown)}, as their devices are unknown"
        yield warning(
            "devices", text, f"declare them with the tag {DEVICES_TAG}, or start one node"
        )
