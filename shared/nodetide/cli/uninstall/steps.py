"""The steps of an uninstall. Each is safe to repeat.

The state is deleted last, because it records which hooks and protection are nodetide's.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from nodetide.cli.common.wording import some
from nodetide.cli.uninstall.node_changes import is_terminating, undo_changes
from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import Cluster
from nodetide.model import keys
from nodetide.model.clock import Clock
from nodetide.model.errors import Conflict, NodetideError, Refused, TryLater
from nodetide.model.groups import Fleet
from nodetide.model.nodes import NodeChange
from nodetide.model.state import State
from nodetide.model.text import count_of
from nodetide.model.world import World
from nodetide.planning import (
    Inventory,
    NodeGroup,
    NodeInfo,
    Surges,
    build_inventory,
    evictions_of,
    forced_record_on,
    is_held_by_us,
    is_work,
    maintenance_on,
    next_in_turn,
    recall_ownership,
)
from nodetide.runtime import state_store
from nodetide.runtime.checks.cluster_autoscaler import running_cluster_autoscaler
from nodetide.runtime.checks.cluster_check import ClusterCheck
from nodetide.runtime.checks.mode import why_cloud_pauses, why_cluster_pauses
from nodetide.runtime.lease import LeaseLock, LeaseLost
from nodetide.runtime.reporting.ca_status import is_ours
from nodetide.settings import Settings

_TRIES = 3
_POLL_SECONDS = 2.0
_TWO_INVOCATIONS_SECONDS = 120
_RUNNING = "nodetide is running, and would undo the uninstall: pause it first"


class Uninstaller:
    def __init__(
        self,
        cluster: Cluster,
        cloud: Cloud,
        settings: Settings,
        clock: Clock,
        say: Callable[[str], None],
    ) -> None:
        self._cluster, self._cloud, self._settings, self._clock = cluster, cloud, settings, clock
        self._lock = LeaseLock(cluster, settings, clock)
        self._check = ClusterCheck(cluster, cloud, settings, clock)
        self._say = say
        self._failures: list[str] = []

    def run(self, delete_config_map: Callable[[str, str], None]) -> None:
        """Runs every step. It continues after one that fails, and raises at the end."""
        namespace = self._settings.namespace
        self._read()  # Taking the Lease is a write, so check the cluster's identity first.
        with self._holding_lease():
            fleet, state = self._read()
            for warning in fleet.warnings:
                self._say(f"warning: {warning}")
            inventory = self._restore_nodes(fleet, state)
            self._restore_pods(inventory)
            recall_ownership(inventory)
            for group in inventory.groups:
                with self._noting_failure():
                    self._remove_protection(group)
                with self._noting_failure():
                    self._remove_hooks(group)
            self._check_all_were_seen(fleet, state)
            if self._failures:
                raise NodetideError(f"not finished, so run it again: {'; '.join(self._failures)}")
            self._erase_ownership()
            for name in self._own_config_maps():
                delete = partial(delete_config_map, namespace, name)
                self._do(f"delete the ConfigMap {namespace}/{name}", delete)

    def _read(self) -> tuple[Fleet, State]:
        state = state_store.StateStore(self._cluster, self._settings.namespace).state
        return self._check.require(self._cluster.observe(), self._cloud.read_fleet(), state), state

    def _own_config_maps(self) -> Iterator[str]:
        namespace = self._settings.namespace
        status = self._cluster.read_status(namespace, self._settings.status_config_map_name)
        if status and is_ours(status):
            yield status.name
        # The state comes first: while it exists, a paused function writes the others again.
        reports = keys.HISTORY_CONFIG_MAP, keys.STATUS_CONFIG_MAP
        for name in (keys.STATE_CONFIG_MAP, keys.WAKE_CONFIG_MAP, *reports):
            if self._cluster.read_config_map(namespace, name):
                yield name

    @contextmanager
    def _holding_lease(self) -> Iterator[None]:
        """Holds the Lease, except in a dry run or while Cluster Autoscaler runs and needs it."""
        if not (self._settings.dry_run or self._has_cluster_autoscaler()):
            self._check_it_has_stopped()
            self._take_lease()
        try:
            yield
        finally:
            with suppress(NodetideError):
                self._lock.release()

    def _has_cluster_autoscaler(self) -> bool:
        view, fleet = self._cluster.observe(), self._cloud.read_fleet()
        return running_cluster_autoscaler(view, fleet, self._settings) is not None

    def _check_it_has_stopped(self) -> None:
        """Refuses unless nodetide is paused or stopped. A free Lease alone does not show that."""
        if self._lock.was_ours_within(_TWO_INVOCATIONS_SECONDS) and not (
            why_cluster_pauses(self._cluster, self._settings, self._clock.now())
            or why_cloud_pauses(self._cloud.read_fleet())
        ):
            raise Refused(_RUNNING)

    def _take_lease(self) -> None:
        lock = self._lock
        until = self._clock.now() + lock.duration + 2 * _POLL_SECONDS
        while not lock.why_not_ours(lease := lock.read()):
            if lock.is_free(lease) and lock.take(lease):
                return
            if self._clock.now() > until:
                raise Refused(_RUNNING)
            self._clock.sleep(_POLL_SECONDS)

    def _restore_nodes(self, fleet: Fleet, state: State) -> Inventory:
        """Undoes nodetide's changes to every Node, and reads them again after a conflict."""
        for attempt in range(1, _TRIES + 1):
            view, stale = self._cluster.observe(), False
            inventory = build_inventory(
                World(view, fleet), state, self._settings, self._clock.now()
            )
            autoscaler_pod = running_cluster_autoscaler(view, fleet, self._settings)
            for node in inventory.nodes:
                with self._noting_failure():
                    try:
                        self._restore_node(
                            node, with_soft_taint=bool(node.group and not autoscaler_pod)
                        )
                    except Conflict:
                        stale = True
                        if attempt == _TRIES:
                            raise
            if not stale:
                break
        return inventory

    def _restore_node(self, node: NodeInfo, *, with_soft_taint: bool) -> None:
        obj, change = node.obj, undo_changes(node.obj, with_soft_taint=with_soft_taint)
        if change is None:
            return
        if is_terminating(node, self._clock.now()):
            self._say(f"leave {node.name} as it is: its instance is being terminated")
            return
        text = f"remove nodetide's taints, cordon and annotations from {node.name}"
        self._do(text, lambda: self._cluster.change_node(obj, change))
        if (forced := forced_record_on(obj)) and forced.released and not node.group:
            text = f"{forced.instance} is detached from {forced.group}"
            self._say(f"warning: {text}: drain and terminate it yourself")
        elif forced:
            self._say(f"warning: {node.name} was to be replaced, for {forced.cause}")
        elif maintenance_on(obj).next_window(self._clock.now()):
            self._say(f"warning: {node.name} was to be replaced, for maintenance")

    def _restore_pods(self, inventory: Inventory) -> None:
        for pod in (pod for node in inventory.nodes for pod in node.pods):
            if pod.released and pod.deleted_at is None:
                change = Surges(inventory).restoration(pod, "uninstall").change
                with self._noting_failure():
                    restore = partial(self._cluster.change_pod, change)
                    self._do(f"give {pod.key} back to its ReplicaSet", restore)

    def _remove_protection(self, group: NodeGroup) -> None:
        ours = group.state.protected
        if ours:
            instances = count_of(len(ours), "instance")
            text = f"remove nodetide's scale-in protection from {instances} of {group.id}"
            self._do(text, lambda: self._cloud.protect(group.id, ours, on=False))

    def _erase_ownership(self) -> None:
        change = NodeChange(annotations={keys.OWNED: None})
        for node in self._cluster.observe().nodes:
            if keys.OWNED in node.annotations:
                erase = partial(self._cluster.change_node, node, change)
                self._do(f"remove the annotation {keys.OWNED} from {node.name}", erase)

    def _remove_hooks(self, group: NodeGroup) -> None:
        if not group.cloud.takes_hooks:
            return
        # Deleting a terminate hook terminates the instances that it holds.
        for node in group.nodes:
            if node.instance and is_held_by_us(group, node.instance, "terminate"):
                text = f"drain {node.name}, which is waiting on nodetide's lifecycle hook"
                self._do(text, partial(self._drain, node))
        text = f"remove any of nodetide's lifecycle hooks from {group.id}"
        self._do(text, lambda: self._cloud.set_hooks(group.id, ()))

    def _drain(self, node: NodeInfo) -> None:
        """Evicts the node's pods, in the order and with the grace periods of any other drain."""
        assert node.group and node.instance
        self._cloud.heartbeat(node.group.id, node.instance.id, "terminate")
        until = self._clock.now() + self._settings.max_pod_eviction_time
        while work := [
            p for p in self._cluster.pods_on(node.name) if is_work(p, self._clock.now())
        ]:
            if self._clock.now() > until:
                raise TryLater(f"{node.name} still runs {some([pod.key for pod in work])}")
            for eviction in evictions_of(next_in_turn(work, self._settings), self._settings):
                self._cluster.evict(eviction)
            self._clock.sleep(_POLL_SECONDS)
            self._renew()

    def _check_all_were_seen(self, fleet: Fleet, state: State) -> None:
        seen = {group.id for group in fleet.groups}
        modified = (name for name, each in state.groups.items() if each.hooked or each.protected)
        if unseen := sorted(set(modified) - seen):
            self._failures.append(
                f"{some(unseen)} has nodetide's hooks or protection, but these flags do not find it"
            )

    def _do(self, text: str, write: Callable[[], object]) -> None:
        if not self._settings.dry_run:
            self._renew()
            write()
        self._say(f"would {text}" if self._settings.dry_run else text)

    def _renew(self) -> None:
        if self._lock.is_held:
            self._lock.ensure()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except LeaseLost:
            raise
        except NodetideError as error:
            if str(error) not in self._failures:
                self._failures.append(str(error))
