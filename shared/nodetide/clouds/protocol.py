"""What nodetide needs from a cloud, and how a cloud's package is laid out.

Each cloud has these parts, and each part imports only those below it:

- `cloud.py`: the class that implements `Cloud`.
- `events.py`: `parse_event`, which turns the cloud's events into `Notice`s.
- `cluster_access.py`: the API server's address and a token, as a `ClusterAccess`.
- `prices.py`: fetches real prices, if the cloud's vary.
- `groups/`: finds the groups (`discovery.py`), reads each as a `Group` (`reading.py`), and checks
  its instances (`instances.py`, `drift.py`).
- `templates/`: estimates each instance type's node as a `Machine` (`estimate.py`), from its
  hardware (`catalog.py`, `hardware.py`), its launch settings (`launch.py`, `user_data.py`) and a
  price formula (`price_estimate.py`). `what_if.py` does so for a type that no group launches.
- `api/`: makes the calls within the deadline (`clients.py`), translates the SDK's errors
  (`failures.py`), and reads --cloud-config (`config.py`).

The modules beside this one are for every cloud to use. `runtime/providers.py` opens the cloud.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from nodetide.model.groups import Fleet, Group, Hook, Machine, Price, Size, Transition

WRITE_SECONDS = 8.0
"""No write takes longer, so a Lease that outlasts this covers the call."""


@dataclass(frozen=True)
class ClusterAccess:
    """How to reach a cluster's API server."""

    server: str
    ca_pem: str
    token: Callable[[], str]
    """Returns a bearer token. It is cheap, so call it for every request."""
    forget_token: Callable[[], None] = lambda: None
    """Makes the next call of `token` sign a new one."""


class Location(NamedTuple):
    region: str = ""
    compartment: str = ""
    """On OCI, where pools are looked for."""


class Cloud(Protocol):
    """A cloud's node groups.

    Every method raises only TryLater or Refused, unless it says otherwise. A write is sent once,
    and never retried. A cloud without scale-in protection, detaching or lifecycle hooks leaves
    `can_protect`, `can_release` or `takes_hooks` false in its groups.
    """

    terminations_per_call: int
    """The most instances that `terminate` takes."""

    def begin(self, deadline: float) -> None:
        """Starts an invocation. No call or retry may run past `deadline`."""

    def location(self) -> Location:
        """Where the groups are. After `read_fleet`, it makes no call."""

    def read_fleet(self) -> Fleet:
        """Reads every managed group, with its live size.

        It raises if the groups cannot all be listed. One that cannot be read gets a `problem`.
        """

    def read_size(self, group_id: str) -> Size:
        """Reads one group's live size."""

    def cluster_of(self, group_id: str) -> str:
        """The cluster that the group named in the last `read_fleet`, if any. Makes no call."""

    def describe_cluster(self, name: str) -> ClusterAccess:
        """How to reach the cluster. It is read once, and Refused if there is none of that name."""

    def read_launch_times(self, group_id: str, instance_ids: Sequence[str]) -> dict[str, float]:
        """By instance id, for a group of the last `read_fleet`. Some may be missing."""

    def read_terminated(self, instance_ids: Sequence[str]) -> set[str]:
        """The ids that the cloud confirms as terminated: not terminating, stopped or unlisted."""

    def estimate_type(self, instance_type: str, like: Group) -> Machine:
        """Estimates a node of this type in a group like one of the last `read_fleet`.

        It assumes the default bootstrap, and raises BadInput for an unknown type.
        """

    def grow(self, group_id: str, target: int) -> None:
        """Raises the group's size to `target`."""

    def terminate(self, group_id: str, *instance_ids: str, replace: bool = False) -> None:
        """Terminates these instances. The group's size falls by their weight, unless `replace`."""

    def shrink(self, group_id: str, target: int, version: str) -> None:
        """Lowers the group's size to cancel launches. TryLater if `version` is stale."""

    def protect(self, group_id: str, instance_ids: Sequence[str], on: bool) -> None:
        """Sets or removes scale-in protection. Only for a group that `can_protect`."""

    def release(self, group_id: str, instance_id: str) -> None:
        """Detaches a running instance from a group that `can_release`, which then replaces it."""

    def terminate_released(self, instance_id: str) -> None:
        """Terminates a detached instance. One that is already gone is no error."""

    def set_hooks(self, group_id: str, hooks: Sequence[Hook]) -> None:
        """Makes nodetide's lifecycle hooks exactly these, and touches no other. Safe to repeat."""

    def heartbeat(self, group_id: str, instance_id: str, transition: Transition) -> None:
        """Restarts the timeout of nodetide's hook. A hook that no longer waits is no error."""

    def complete_hook(self, group_id: str, instance_id: str, transition: Transition) -> None:
        """Completes nodetide's hook. A hook that no longer waits is no error."""

    def quote(
        self, groups: Sequence[Group], known: Mapping[str, Price], wait: float = 0.0
    ) -> dict[str, Price]:
        """The newest known prices for these groups, `known` included, by price key.

        Missing and stale ones are fetched in the background, for a later call to return. This
        blocks for at most `wait` seconds, and never raises.
        """
