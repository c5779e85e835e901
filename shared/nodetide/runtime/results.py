"""The input and the result of a pass, and the summary of an invocation."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, field

from nodetide.model.errors import Busy, Conflict, NodetideError
from nodetide.model.groups import Fleet
from nodetide.model.mode import ACTIVE, Mode
from nodetide.model.plan import Action, Plan
from nodetide.model.state import State
from nodetide.model.world import World
from nodetide.planning import Decision, Inventory, build_inventory, evaluate
from nodetide.runtime.lease import LeaseLost
from nodetide.runtime.reporting.health import HealthReport
from nodetide.settings import Settings

Status = Literal["done", "skipped", "failed"]
"""An action is skipped if its target changed after the decision. The next pass decides again."""

_MOST_LISTED = 20


class ActionResult(NamedTuple):
    action: Action
    status: Status
    detail: str = ""
    evictions: tuple[int, int] = (0, 0)
    """How many succeeded, and how many failed."""


def unsuccessful(action: Action, error: NodetideError) -> ActionResult:
    is_outdated = isinstance(error, Busy | Conflict | LeaseLost)
    return ActionResult(action, "skipped" if is_outdated else "failed", str(error))


class PassInput(Struct, frozen=True):
    """Everything that a pass's decision depends on."""

    world: World
    state: State
    settings: Settings
    at: float
    mode: Mode = ACTIVE

    @property
    def standby(self) -> str | None:
        return self.mode.message

    def inventory(self) -> Inventory:
        return build_inventory(self.world, self.state, self.settings, self.at)

    def plan(self) -> Plan:
        return self.decision().plan

    def decision(self) -> Decision:
        return evaluate(self.world, self.state, self.settings, self.at, self.mode)


class PassResult(Struct, frozen=True):
    """A pass's plan, the results of its actions, and the cluster's health afterwards."""

    plan: Plan
    mode: Mode = ACTIVE
    results: tuple[ActionResult, ...] = ()
    health: HealthReport = HealthReport()
    settings: Settings = field(default_factory=Settings)
    """The settings of this pass, with the flags of --args-from."""
    fleet: Fleet = field(default_factory=Fleet)

    @property
    def standby(self) -> str | None:
        return self.mode.message

    @property
    def has_unfinished_actions(self) -> bool:
        return any(result.status != "done" for result in self.results)


class Summary(Struct):
    """A function's result. Its JSON form is public, so only add fields."""

    passes: int = 0
    standby: str | None = None
    actions: int = 0
    failed_actions: int = 0
    waiting_pods: int = 0
    nodes: int = 0
    usd_per_hour: float = 0.0
    paused: bool = False
    longest_pod_wait: int = 0
    longest_drain: int = 0
    longest_hook: int = 0
    degraded: str | None = None
    """What the last pass could not read or write, and continued without."""
    usable_groups: int = 0
    group_problems: dict[str, str] = field(default_factory=dict)
    """By id, why a group could not be read."""
    warnings: list[str] = field(default_factory=list)
    """Those from reading the groups and the ConfigMaps, such as a --nodes that names no group."""

    def count(self, results: Sequence[ActionResult]) -> None:
        statuses = [result.status for result in results]
        self.actions += statuses.count("done")
        self.failed_actions += statuses.count("failed")

    def note_mode(self, mode: Mode) -> None:
        self.standby, self.degraded = mode.message, mode.degraded
        self.paused = mode.kind == "paused"

    def add(self, pass_result: PassResult) -> None:
        self.passes += 1
        self.count(pass_result.results)
        self.note_mode(pass_result.mode)
        waits = pass_result.plan.waits
        self.longest_pod_wait, self.longest_drain = waits.pod, waits.drain
        self.longest_hook = waits.hook
        self.waiting_pods = waits.pods
        self.nodes = len(pass_result.plan.nodes)
        problems = [
            (group.id, group.problem) for group in pass_result.fleet.groups if group.problem
        ]
        self.usable_groups = len(pass_result.fleet.groups) - len(problems)
        self.group_problems = dict(problems[:_MOST_LISTED])
        self.warnings = list(pass_result.fleet.warnings[:_MOST_LISTED])
        cost = pass_result.plan.cost
        self.usd_per_hour = cost.after if pass_result.mode.takes_lease else cost.before
