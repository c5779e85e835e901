"""All that the core asks of a cloud. Every method raises only TryLater or Refused."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from nodetide.model.groups import Fleet, Group, Hook, Machine, Price, Size, Transition

WRITE_SECONDS = 8.0
"""No write takes longer, so a Lease that outlasts this covers the call."""


@dataclass(frozen=True)
class ClusterAccess:
    """A cluster as its cloud describes it."""

    server: str
    ca_pem: str
    token: Callable[[], str]
    """Cheap: call it for every request."""
    forget_token: Callable[[], None] = lambda: None
    """Has the next call of `token` sign a new one."""


class Location(NamedTuple):
    region: str = ""
    compartment: str = ""
    """On OCI, where pools are looked for."""


class Cloud(Protocol):
    terminations_per_call: int

    def begin(self, deadline: float) -> None:
        """Starts an invocation. No call or retry may run past `deadline`."""

    def location(self) -> Location:
        """Where the groups are. After `read_fleet`, it makes no call."""

    def read_fleet(self) -> Fleet:
        """Every managed group, with live sizes. A failed or partial list of groups raises."""

    def read_size(self, group_id: str) -> Size:
        """One group's size, read just now."""

    def cluster_of(self, group_id: str) -> str:
        """The cluster that the group named as its own in the last `read_fleet`, if any. No call."""

    def describe_cluster(self, name: str) -> ClusterAccess:
        """Asks the cloud once. Refused if it has no cluster of that name."""

    def read_launch_times(self, group_id: str, instance_ids: Sequence[str]) -> dict[str, float]:
        """By instance id, for a group of the last `read_fleet`. It may leave some out."""

    def read_terminated(self, instance_ids: Sequence[str]) -> set[str]:
        """Those that the cloud says have ended for good: not ending, stopped or merely unlisted."""

    def size_type(self, instance_type: str, like: Group) -> Machine:
        """With the default bootstrap, beside a group of the last `read_fleet`. Or BadInput."""

    def grow(self, group_id: str, target: int) -> None:
        """Sets an absolute size, in one attempt."""

    def terminate(self, group_id: str, *instance_ids: str, replace: bool = False) -> None:
        """Ends these instances in one attempt. The size falls by their weight, unless `replace`."""

    def shrink(self, group_id: str, target: int, version: str) -> None:
        """Lowers the size to cancel launches, in one attempt. TryLater if `version` is stale."""

    def protect(self, group_id: str, instance_ids: Sequence[str], on: bool) -> None:
        """Sets or lifts scale-in protection. Only for a group that `can_protect`."""

    def release(self, group_id: str, instance_id: str) -> None:
        """Takes a running instance out of a group that `can_release`, which then replaces it."""

    def end_released(self, instance_id: str) -> None:
        """Ends an instance that was released. One that is already gone is no error."""

    def set_hooks(self, group_id: str, hooks: Sequence[Hook]) -> None:
        """Makes our own hooks exactly these, and touches no other. Safe to repeat."""

    def heartbeat(self, group_id: str, instance_id: str, transition: Transition) -> None:
        """Restarts our own hook's timeout. A hook that no longer waits is no error."""

    def complete_hook(self, group_id: str, instance_id: str, transition: Transition) -> None:
        """Lets our own hook continue. A hook that no longer waits is no error."""

    def quote(
        self, groups: Sequence[Group], known: Mapping[str, Price], wait: float = 0.0
    ) -> dict[str, Price]:
        """The freshest prices at hand for these groups, `known` included, by price key.

        Missing and stale ones are fetched in the background, for a later call to return. This
        blocks for at most `wait` seconds, and never raises.
        """
