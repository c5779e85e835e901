"""One region of a simulated OCI tenancy, with short ways to set up pools."""

import base64
import itertools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from nodetide.model.clock import Clock
from nodetide.model.selectors import Taint
from nodetide.sandbox.faults import Faults
from nodetide.sandbox.instances import ImageFault, NodeProfile, Termination
from nodetide.sandbox.objects import Json, timestamp
from nodetide.sandbox.oci.api import Api, Reply
from nodetide.sandbox.oci.instances import SHAPES, Blueprint, OciInstance
from nodetide.sandbox.oci.pools import Delays, Quirks, SimulatedPool
from nodetide.sandbox.oci.replies import CLUSTER, COMPARTMENT
from nodetide.sandbox.timers import Timers

REGION = "us-phoenix-1"
NODE_POOL_FLAGS = (
    "--cloud-provider=oci",
    f"--node-group-auto-discovery=clusterId:{CLUSTER},compartmentId:{COMPARTMENT},"
    "nodepoolTags:autoscaled=true,min:0,max:10",
)
DISCOVERY_FLAGS = (
    *NODE_POOL_FLAGS,
    f"--node-group-auto-discovery=compartmentId:{COMPARTMENT},"
    "instancepoolTags:autoscaled=true,min:0,max:10",
)

_FIRST_INSTANCES_AGE = 3600
_PREEMPTION_SECONDS = 120


class SimulatedOci:
    """nodetide calls `serve`, which injects the faults. A pool's own methods do not."""

    def __init__(
        self,
        clock: Clock,
        *,
        delays: Delays | None = None,
        node: NodeProfile | None = None,
        faults: Faults | None = None,
    ) -> None:
        self.faults = faults or Faults()
        self.quirks = Quirks()
        self.node = node or NodeProfile()
        """For pools that are given no profile of their own."""
        self.groups: dict[str, SimulatedPool] = {}
        """By name, which is also the end of the OCID."""
        self.events: list[Json] = []
        """Sent, and not yet delivered."""
        self.lock = threading.RLock()
        self._clock = clock
        self._delays = delays or Delays()
        self._serials = itertools.count(1)
        self._configurations: dict[str, Blueprint] = {}
        self._timers = Timers(clock)
        self.api = Api(self.groups, self._configurations, clock, self.faults, self.quirks)

    def serve(
        self, method: str, path: str, query: Json, headers: Mapping[str, str], body: str | bytes
    ) -> Reply:
        with self.lock:
            return self.api.serve(method, path, query, headers, body)

    def step(self) -> None:
        with self.lock:
            self._timers.step()
            for pool in self.groups.values():
                pool.step()

    def instances(self) -> list[OciInstance]:
        """Those that could have a Node."""
        with self.lock:
            listed = (each for pool in self.groups.values() for each in pool.instances)
            return [each for each in listed if each.state != "TERMINATED"]

    @property
    def terminations(self) -> list[Termination]:
        pools = self.groups.values()
        return sorted((each for p in pools for each in p.terminations), key=lambda each: each.at)

    @property
    def flags(self) -> list[str]:
        """The flags with which nodetide manages every pool, each within its own bounds."""
        nodes = [f"--nodes={p.minimum}:{p.maximum}:{p.id}" for p in self.groups.values()]
        return ["--cloud-provider=oci", *nodes]

    def add_pool(
        self,
        name: str,
        size: tuple[int, int, int] = (0, 0, 10),
        *,
        kind: Literal["nodepool", "instancepool"] = "nodepool",
        shape: str = "VM.Standard.E4.Flex",
        ocpus: float = 2,
        memory_gb: float = 16,
        domains: str = "1",
        fault_domains: str = "",
        boot_volume_gb: int = 50,
        labels: Mapping[str, str] | None = None,
        metadata: Mapping[str, str] | None = None,
        user_data: str = "",
        tags: Mapping[str, str] | None = None,
        discoverable: bool = True,
        native_pods: int | None = None,
        preemptible: bool = False,
        taints: Sequence[Taint] = (),
        node: NodeProfile | None = None,
    ) -> SimulatedPool:
        """A pool whose instances have been running for an hour.

        `size` is minimum, desired and maximum. Domains are digits: "123". `taints` are both
        written in the kubelet's arguments and set on the nodes.
        """
        known, node = SHAPES[shape], node or self.node
        written = ",".join(f"{each.key}={each.value}:{each.effect}" for each in taints)
        automatic = [Taint("nvidia.com/gpu", "present", "NoSchedule")] if known.gpus else []
        blueprint = Blueprint(
            shape=shape,
            ocpus=ocpus if shape.endswith(".Flex") else known.ocpus,
            memory_gb=memory_gb if shape.endswith(".Flex") else known.memory_gb,
            boot_volume_gb=boot_volume_gb,
            metadata={
                **({"kubelet-extra-args": f"--register-with-taints={written}"} if taints else {}),
                **(
                    {"user_data": base64.b64encode(user_data.encode()).decode()}
                    if user_data
                    else {}
                ),
                **(metadata or {}),
            },
            labels=dict(labels or {}),
            native_pods=native_pods,
            preemptible=preemptible,
            node=replace(node, taints=[*node.taints, *taints, *automatic]),
        )
        bounds = {"minSize": str(size[0]), "maxSize": str(size[2])}
        pool = SimulatedPool(
            id=f"ocid1.{kind}.oc1.phx.{name}",
            name=name,
            minimum=size[0],
            desired=size[1],
            maximum=size[2],
            blueprint=blueprint,
            domains=[f"Uocm:PHX-AD-{digit}" for digit in domains],
            fault_domains=tuple(f"FAULT-DOMAIN-{digit}" for digit in fault_domains),
            tags={**({"autoscaled": "true", **bounds} if discoverable else {}), **(tags or {})},
            clock=self._clock,
            delays=self._delays,
            quirks=self.quirks,
            serials=self._serials,
        )
        with self.lock:
            self.reconfigure(pool)
            pool.fill(_FIRST_INSTANCES_AGE)
            self.groups[name] = pool
        return pool

    def reconfigure(self, pool: SimulatedPool, **changes: Any) -> None:
        """Changes fields of the Blueprint that its next instances are launched from."""
        with self.lock:
            pool.blueprint = replace(pool.blueprint, **changes)
            pool.configuration_id = f"ocid1.instanceconfiguration.oc1.phx.c{next(self._serials)}"
            self._configurations[pool.configuration_id] = pool.blueprint
            pool.revision += 1

    def new_image(self, pool: SimulatedPool, fault: ImageFault | None = None) -> str:
        image_id = f"ocid1.image.oc1.phx.i{next(self._serials)}"
        self.reconfigure(pool, image_id=image_id, node=replace(pool.blueprint.node, fault=fault))
        return image_id

    def new_type(self, pool: SimulatedPool, shape: str) -> None:
        """A flexible shape keeps the pool's present size."""
        size = {"ocpus": SHAPES[shape].ocpus, "memory_gb": SHAPES[shape].memory_gb}
        self.reconfigure(pool, shape=shape, **({} if shape.endswith(".Flex") else size))

    def preempt(self, instance_id: str) -> Json:
        """Terminates that instance in two minutes, and returns the event that says so."""
        with self.lock:
            self._timers.after(_PREEMPTION_SECONDS, lambda: self._end(instance_id, "preemption"))
        return self._event("instancepreemptionaction", instance_id, preemptionAction="TERMINATE")

    def stop(self, instance: OciInstance, after: float = 30) -> None:
        """As an operator would. Its pool keeps it, and no event that nodetide takes is sent."""
        self._pass_through(instance, "STOPPING", after, "STOPPED")

    def start(self, instance: OciInstance, ready_after: float = 30) -> None:
        """Reboots one that is running."""
        instance.restarting_until = self._clock.now() + ready_after
        self._pass_through(instance, "STARTING", ready_after, "RUNNING")

    def schedule_maintenance(
        self,
        instance: OciInstance,
        after: float,
        action: str = "REBOOT_MIGRATION",
        lasts: float = 180,
        alternatives: Sequence[str] = (),
    ) -> None:
        """Puts an event in `events` now, when it begins and when it ends."""
        resource = f"ocid1.instancemaintenanceevent.oc1.phx.e{next(self._serials)}"
        details = {
            "instanceId": instance.id,
            "instanceAction": action,
            "alternativeResolutionActions": list(alternatives),
            "timeWindowStart": timestamp(self._clock.now() + after),
        }

        def announce(step: str, state: str) -> None:
            kind = f"instancemaintenance{step}"
            self.events.append(self._event(kind, resource, lifecycleState=state, **details))

        def begin() -> None:
            announce(".begin", "STARTED")
            if action == "TERMINATE":
                self._end(instance.id, "maintenance")
            elif action == "STOP":
                self.stop(instance)
            elif action.upper() != "NONE":
                self.start(instance, lasts)

        announce("", "SCHEDULED")
        with self.lock:
            self._timers.after(after, begin)
            self._timers.after(after + lasts, lambda: announce(".end", "SUCCEEDED"))

    def _pass_through(self, instance: OciInstance, state: str, seconds: float, then: str) -> None:
        def arrive() -> None:
            if instance.state == state:
                instance.state = then

        with self.lock:
            if instance.counts:
                instance.state = state
                self._timers.after(seconds, arrive)

    def _end(self, instance_id: str, cause: str) -> None:
        for pool in self.groups.values():
            for instance in (each for each in pool.instances if each.id == instance_id):
                pool.end(instance, cause)

    def _event(self, kind: str, resource: str, **details: object) -> Json:
        return {
            "eventType": f"com.oraclecloud.computeapi.{kind}",
            "cloudEventsVersion": "0.1",
            "eventTime": timestamp(self._clock.now()),
            "source": "ComputeApi",
            "data": {
                "compartmentId": COMPARTMENT,
                "resourceId": resource,
                "additionalDetails": details,
            },
        }
