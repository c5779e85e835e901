"""The reasons for voluntary removals, and the budgets that limit how many run at once."""

from typing import Literal

from msgspec import Struct

from nodetide.model.windows import Window

RemovalReason = Literal["unneeded", "cheaper", "drift", "age", "repair", "sleep"]


class NodeBudget(Struct, frozen=True):
    """One --disruption-budget. Without reasons, a group or a window, it applies to all."""

    nodes: int
    is_percentage: bool = False
    reasons: tuple[str, ...] = ()
    group: str = ""
    window: Window | None = None

    def allowed(self, total: int) -> int:
        """How many of `total` nodes may be disrupted at once. A percentage rounds up."""
        return -(-self.nodes * total // 100) if self.is_percentage else self.nodes

    def covers(self, group: str) -> bool:
        return self.group in ("", group)

    def is_for(self, reason: RemovalReason) -> bool:
        """Whether it applies. Sleep removes all nodes together, so it can only be forbidden."""
        if reason == "sleep":
            return not self.nodes and self.is_for("unneeded")
        return not self.reasons or reason in self.reasons
