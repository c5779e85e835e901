"""Reads a pass's input from the cluster and the cloud."""

from msgspec.structs import replace

from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import Cluster, Lease
from nodetide.model import keys
from nodetide.model.clock import Clock
from nodetide.model.errors import BadInput, Refused, TryLater
from nodetide.model.groups import Fleet, Group
from nodetide.model.mode import Mode
from nodetide.model.world import ClusterView, World
from nodetide.planning import awaiting_confirmation
from nodetide.runtime.checks import cluster_size
from nodetide.runtime.checks.cluster_check import ClusterCheck
from nodetide.runtime.checks.mode import mode_of, read_pauses, read_wake
from nodetide.runtime.flags.args_from import ArgsFrom
from nodetide.runtime.flags.config_maps import read_only_key
from nodetide.runtime.lease import LeaseLock
from nodetide.runtime.results import PassInput
from nodetide.runtime.state_store import StateStore
from nodetide.settings import Settings
from nodetide.settings.prices import PriceList, parse_price_list, read_price_file

PRICE_WAIT = 2.0
"""Seconds to wait for the cloud's prices, where no pod is waiting for the decision."""


def read_priority_config_map(cluster: Cluster, settings: Settings) -> str | None:
    if "priority" not in settings.expander:
        return None
    found = cluster.read_config_map(settings.namespace, keys.PRIORITY_CONFIG_MAP)
    return found.data.get("priorities") if found else None


def groups_to_quote(fleet: Fleet, price_list: dict[str, float]) -> list[Group]:
    """Returns the groups that have an instance type which --prices does not list."""
    return [
        group
        for group in fleet.groups
        if any(group.list_key(m.instance_type) not in price_list for m in group.machines)
    ]


class Observer:
    """Fails only if the Nodes, the pods or the list of groups cannot be read."""

    def __init__(self, cluster: Cluster, cloud: Cloud, settings: Settings, clock: Clock) -> None:
        self._cluster, self._cloud, self._settings, self._clock = cluster, cloud, settings, clock
        self._check = ClusterCheck(cluster, cloud, settings, clock)
        self.args = ArgsFrom(cluster, settings)
        self._priorities: str | None = None
        self.cloud_fault: str | None = None
        """Why the last read of the groups failed."""
        file = settings.prices.file
        self._prices = read_price_file(file) if file else PriceList()

    def read(
        self, lock: LeaseLock, lease: Lease, price_wait: float = 0.0
    ) -> tuple[PassInput, StateStore]:
        """Returns a pass's input. Raises WrongCluster. Writes only to renew a held Lease."""
        self.cloud_fault = None
        with lock.renewing():
            view = self._cluster.observe()
            store = self.state_store(lease)
        # The groups are read after the Nodes, so that every Node's instance is in its group.
        with lock.renewing():
            fleet = self.fleet()
            view, fleet, mode = self.check(view, fleet, store, lock, lease)
            world = self.world(view, fleet, store, price_wait)
        return PassInput(world, store.state, self._settings, self._clock.now(), mode), store

    def state_store(self, lease: Lease) -> StateStore:
        store = StateStore(self._cluster, self._settings.namespace, required=False)
        store.inherit(lease)
        return store

    def fleet(self) -> Fleet:
        self.cloud_fault = None
        try:
            return self._cloud.read_fleet()
        except (TryLater, Refused) as error:
            self.cloud_fault = str(error)
            raise

    def check(
        self, view: ClusterView, fleet: Fleet, store: StateStore, lock: LeaseLock, lease: Lease
    ) -> tuple[ClusterView, Fleet, Mode]:
        """Checks that the cluster and the groups belong together, and works out the mode."""
        args = self.args.read(store)
        self._settings = args.settings
        fleet = self._check.require(view, fleet, store.state)
        wake = None
        try:
            store.pauses = read_pauses(self._cluster, self._settings.namespace)
            wake = read_wake(self._cluster, self._settings)
        except (TryLater, Refused) as error:
            view = replace(view, unread=view.unread | {"configmaps": str(error)})
        store.pauses = tuple(each for each in store.pauses if each.holds_at(self._clock.now()))
        # Without the groups' tags, every Cluster Autoscaler pod would count, so rely on the Lease.
        seen = replace(view, pods=()) if self.cloud_fault else view
        mode = mode_of(
            seen,
            fleet,
            self._settings,
            lease_holder=lock.why_not_ours(lease),
            pauses=store.pauses,
            wake=wake,
            state_fault=store.outage or args.degraded,
        )
        return view, fleet, mode

    def world(
        self, view: ClusterView, fleet: Fleet, store: StateStore, price_wait: float = 0.0
    ) -> World:
        """Adds the prices, the priorities and the confirmed terminations to the view and fleet."""
        warnings = [each for each in (store.fault, self.args.effective.fault) if each]
        warnings += cluster_size.warnings_of(view)
        awaits_prices = False
        try:
            self._prices = self._price_list()
        except TryLater as error:
            awaits_prices = not self._prices.usd_per_hour
            warnings.append(f"--prices keeps its last prices, if any: {error}")
        except (BadInput, Refused) as error:
            # A bad edit of a ConfigMap must not stop a running autoscaler. Only a cost limit waits
            # for the list, because it would mean something else with other prices.
            self._prices, awaits_prices = PriceList(), True
            warnings.append(f"--prices is skipped: {error}")
        try:
            self._priorities = read_priority_config_map(self._cluster, self._settings)
        except (Refused, TryLater) as error:
            warnings.append(f"the expander keeps its last priorities, if any: {error}")
        terminated: set[str] = set()
        if self._settings.repair_nodes and (ids := awaiting_confirmation(view, fleet)):
            try:
                terminated = self._cloud.read_terminated(ids)
            except (Refused, TryLater) as error:
                warnings.append(f"the pods of terminated instances are not released yet: {error}")
        listed = self._prices.usd_per_hour
        return World(
            view,
            replace(fleet, warnings=(*fleet.warnings, *warnings)),
            self._cloud.quote(groups_to_quote(fleet, listed), store.state.prices, price_wait),
            listed,
            self._priorities,
            tuple(sorted(terminated)),
            self._prices.prepaid,
            awaits_prices,
        )

    def _price_list(self) -> PriceList:
        if not (name := self._settings.prices.config_map):
            return self._prices
        return parse_price_list(*read_only_key(self._cluster, self._settings.namespace, name))
