"""The embedded world: a cluster and its cloud in one process, on a simulated clock.

`EmbeddedWorld` is on AWS, and `EmbeddedOciWorld` on OCI. A test looks like this:

    world.aws.add_group("g", (0, 0, 5))  # minimum, desired, maximum
    world.deploy("app", 2, cpu="3")
    world.faults.after("SetDesiredCapacity", Crash())
    world.run(minutes=3)
    assert world.sizes() == {"g": 2}

`world.aws` or `world.oci` adds groups and disrupts instances, and a group's attributes make its
launches fail. A `NodeProfile` says how its nodes start, and the annotations in kubelets.py slow a
pod down. `world.api` edits objects, and `world.clock.sleep` passes time without nodetide.

It has no HTTP, volume provisioning or indexed Jobs, and its preemption ignores budgets.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from nodetide.cluster.kinds import ALL_KINDS
from nodetide.model.nodes import Node
from nodetide.model.notices import Notice
from nodetide.model.plan import Plan
from nodetide.model.pods import Pod
from nodetide.model.scoring import DEFAULT_SCORING
from nodetide.runtime.autoscaler import Autoscaler
from nodetide.runtime.results import PassResult
from nodetide.sandbox import manifests
from nodetide.sandbox.clock import SimulatedClock
from nodetide.sandbox.faults import Crash, Faults
from nodetide.sandbox.kubelets import Kubelets
from nodetide.sandbox.memory.api import MemoryApi
from nodetide.sandbox.memory.attachments import Attachments
from nodetide.sandbox.memory.claims import sync_claims
from nodetide.sandbox.memory.cluster import MemoryCluster
from nodetide.sandbox.memory.controllers import OWNER_KINDS, pod_of, run_controllers
from nodetide.sandbox.memory.deployments import current_replica_set
from nodetide.sandbox.memory.disruption import update_budgets
from nodetide.sandbox.memory.scheduler import schedule
from nodetide.sandbox.memory.taint_eviction import evict_from_dead_nodes
from nodetide.sandbox.objects import Json, name_of
from nodetide.settings import Settings, parse_settings

if TYPE_CHECKING:
    from nodetide.sandbox.aws.simulated import SimulatedAws
    from nodetide.sandbox.oci.simulated import SimulatedOci


class SimulatedWorld(ABC):
    """With `fresh`, every invocation gets a new autoscaler, as after a cold start."""

    account: "SimulatedAws | SimulatedOci"

    def __init__(self, *flags: str, fresh: bool = False) -> None:
        self.fresh = fresh
        self.hears_events = False
        """Whether `run` delivers the cloud's events before each invocation."""
        self.scoring = DEFAULT_SCORING
        """The scheduler's. nodetide is not told of it."""
        self.clock = SimulatedClock(self.settle)
        self.faults = Faults()
        self.api = MemoryApi(self.clock)
        self.cluster = MemoryCluster(self.api, self.clock, self.faults)
        self.kubelets = Kubelets(self.api, lambda: self.account.instances(), self.clock)
        self.attachments = Attachments(self.api, self.clock)
        self.results: list[PassResult] = []
        """Of every reconcile loop. In a very long run, clear it and `faults.writes` at times."""
        self._settled_at = -1
        self._warm: dict[str, Autoscaler] = {}
        self.configure(*flags)
        for name in ("default", "kube-system"):
            labels = {"kubernetes.io/metadata.name": name}
            self.api.create("namespaces", {"metadata": {"name": name, "labels": labels}})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def new_autoscaler(self, settings: Settings) -> Autoscaler:
        """If the settings name no group, it finds the world's own."""

    @abstractmethod
    def take_events(self) -> list[Json]:
        """Those that the cloud has sent since they were last taken."""

    @abstractmethod
    def notices_in(self, event: Json) -> list[Notice]: ...

    # Setting up. Groups are added through the account.

    def apply(self, *items: Json) -> None:
        """Creates objects of any kind that nodetide reads."""
        for item in items:
            kind = item["kind"].lower()
            stem = kind.removesuffix("y")
            (plural,) = ALL_KINDS.keys() & {f"{kind}s", f"{kind}es", f"{stem}ies"}
            self.api.create(plural, item)
        self.settle()

    def deploy(self, name: str, replicas: int = 1, *, on: Sequence[str] = (), **pod: Any) -> None:
        """Takes the options of `manifests.workload`. The first pods start `on` these nodes."""
        self.settle()
        manifest = manifests.workload(name, replicas, **pod)
        owner = self.api.create(OWNER_KINDS[manifest["kind"]], manifest)
        if manifest["kind"] == "Deployment":
            owner = current_replica_set(self.api, owner)
        for node_name in on:
            self.api.create("pods", pod_of(owner, {"spec": {"nodeName": node_name}}))
        self.settle()

    def scale(self, name: str, replicas: int) -> None:
        kind, owner = self._workload(name)
        self.api.update(kind, {**owner, "spec": {**owner["spec"], "replicas": replicas}})
        self.settle()

    def remove(self, name: str) -> None:
        self.api.remove(*self._workload(name))
        self.settle()

    def settle(self) -> None:
        """Lets everything happen that takes no time."""
        self.account.step()
        self.kubelets.step()
        evict_from_dead_nodes(self.api, self.clock.now())
        self.attachments.step()
        while self._settled_at != self.api.version:
            self._settled_at = self.api.version
            run_controllers(self.api)
            schedule(self.api, self.clock.now(), self.scoring)
            sync_claims(self.api)
            self.kubelets.step()
            self.attachments.step()
            update_budgets(self.api)

    # Running nodetide

    def configure(self, *flags: str) -> None:
        """Restarts nodetide with these flags."""
        self.settings = parse_settings(("--watch-seconds=0", *flags))
        self.restart()

    def restart(self) -> None:
        self._warm.clear()
        self.faults.restart()

    def invoke(self) -> None:
        """One invocation. A Crash ends it and its process; any other error is the caller's."""
        self.settle()
        self._reconcile()

    def deliver(self, events: Sequence[Json] | None = None) -> None:
        """One invocation of the lifecycle function, by default with all that the cloud has sent."""
        events = self.take_events() if events is None else events
        if notices := [notice for event in events for notice in self.notices_in(event)]:
            self.settle()
            self._call("lifecycle", lambda process: process.handle(notices))

    def _reconcile(self) -> None:
        self._call("reconcile", lambda process: process.invoke(on_pass=self.results.append))

    def _call(self, function: str, handler: Callable[[Autoscaler], object]) -> None:
        earlier = len(self.faults.writes)
        process = self._warm.pop(function, None) or self.new_autoscaler(self.settings)
        with suppress(Crash):
            handler(process)
            if not self.fresh:
                self._warm[function] = process
        self.faults.restart()
        wrote_to_cloud = any(call.service != "kubernetes" for call in self.faults.writes[earlier:])
        if wrote_to_cloud or self._settled_at != self.api.version:
            self.settle()

    def run(
        self, minutes: float, *, every: float = 10, until: Callable[[], object] | None = None
    ) -> None:
        """Invokes nodetide every so many seconds. Raises TimeoutError if `until` never holds."""
        end = self.clock.now() + minutes * 60
        self.settle()  # From here on, the clock sees to it.
        while (started := self.clock.now()) < end:
            if self.hears_events:
                self.deliver()
            self._reconcile()
            if until is not None and until():
                return
            self.clock.sleep(started + every - self.clock.now())
        if until is not None:
            raise TimeoutError(
                f"still waiting after {minutes:g} minutes, with sizes {self.sizes()}"
            )

    # Reading the results

    @property
    def plan(self) -> Plan:
        """The last reconcile loop's."""
        return self.results[-1].plan

    def sizes(self) -> dict[str, int]:
        return {name: group.desired for name, group in self.account.groups.items()}

    def nodes(self, group: str | None = None) -> list[Node]:
        """Oldest first."""
        self.settle()
        nodes = list(self.api.store.view().nodes)
        if group is None:
            return nodes
        ids = {instance.id for instance in self.account.groups[group].instances}
        return [node for node in nodes if node.instance_id in ids]

    def node_names(self, group: str | None = None) -> list[str]:
        return [node.name for node in self.nodes(group)]

    def pods(self, app: str | None = None) -> list[Pod]:
        pods = self.api.store.view().pods
        return [pod for pod in pods if app is None or pod.shape.labels.get("app") == app]

    def running(self, app: str | None = None) -> list[Pod]:
        return [pod for pod in self.pods(app) if pod.ready and pod.deleted_at is None]

    def pending(self, app: str | None = None) -> list[Pod]:
        return [pod for pod in self.pods(app) if pod.unschedulable]

    def _workload(self, name: str) -> tuple[str, Json]:
        kinds = OWNER_KINDS.values()
        return {name_of(each): (kind, each) for kind in kinds for each in self.api.list(kind)}[name]
