"""What pause, resume, wake and sleep share: edit a ConfigMap, then wait for a pass to see it."""

import math
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from nodetide.cli.common import files
from nodetide.cli.common.installation import installation_for
from nodetide.cli.common.messages import tell
from nodetide.cli.common.options import seconds_of
from nodetide.cli.common.terminal import new_console, print_line
from nodetide.cluster.protocol import Cluster, ConfigMap
from nodetide.model import keys
from nodetide.model.clock import Clock
from nodetide.model.durations import format_duration
from nodetide.model.errors import BadInput, Conflict, Refused, TryLater
from nodetide.runtime.reporting.json_output import VERSION
from nodetide.runtime.reporting.status.installation import Installation
from nodetide.runtime.reporting.status.last_pass import LastPass

Edit = Callable[[Mapping[str, str] | None], dict[str, str] | None]
"""Returns a ConfigMap's new data from its current data. None stands for no ConfigMap."""

_TRIES = 10
_POLL_SECONDS = 1.0


@contextmanager
def control_for(options: Namespace) -> Iterator["Control"]:
    timeout = seconds_of("--timeout", options.timeout)
    duration = None if options.duration is None else seconds_of("--for", options.duration)
    if duration == 0:
        raise BadInput("--for must be longer than 0s; leave it out for no end")
    with installation_for(options) as (installation, cluster, settings, clock):
        if settings.dry_run:
            raise BadInput(f"{options.command} has no dry run: give --dry-run=false")
        yield Control(installation, cluster, clock, timeout, duration, options.output)


class Control:
    """One run of such a command. `before` is the last pass at its start, if one is published."""

    def __init__(
        self,
        installation: Installation,
        cluster: Cluster,
        clock: Clock,
        timeout: float,
        duration: float | None,
        output: str,
    ) -> None:
        self.cluster, self.clock, self._timeout, self._output = cluster, clock, timeout, output
        self.namespace, self.before = installation.namespace, installation.last_pass
        self.until = None if duration is None else math.ceil(clock.now() + duration)
        """When the duration of --for ends."""
        self._seen: LastPass | None = None

    def edit(self, name: str, change: Edit) -> None:
        """Applies the change to the ConfigMap, and retries if someone else writes it meanwhile."""
        for _ in range(_TRIES):
            try:
                return self._try_edit(name, change)
            except Conflict:
                continue
            except Refused as error:
                raise Refused(
                    f"cannot change the ConfigMap {self.namespace}/{name}, for which you need get, "
                    f"create, update and delete: {error}"
                ) from None
        raise TryLater(f"the ConfigMap {self.namespace}/{name} keeps changing: try again")

    def await_pass(self, has_seen: Callable[[LastPass], bool]) -> LastPass | None:
        """Waits for a later pass that has seen the change. Returns None at --timeout."""
        if self.before is None or not self._timeout:
            return None
        timeout = format_duration(self._timeout)
        tell(f"stored in {self.namespace}; waiting up to {timeout} for the next reconcile loop")
        end = self.clock.now() + self._timeout
        while self.clock.now() < end:
            self.clock.sleep(min(_POLL_SECONDS, self._timeout))
            with suppress(TryLater):
                found = self.cluster.read_config_map(self.namespace, keys.STATUS_CONFIG_MAP)
                last = Installation(self.namespace, found.data if found else {}).last_pass
                if last and last.at != self.before.at and has_seen(last):
                    self._seen = last
                    return last
        return None

    def confirmed(self, message: str, *, is_in_effect: bool = True) -> int:
        """Prints the result, and returns the exit status."""
        if self._seen and self._seen.mode == "standby":
            message += f". nodetide is on standby, and changes no group: {self._seen.message}"
        self._print(message, is_in_effect=is_in_effect)
        return 0 if is_in_effect else 1

    def unconfirmed(self) -> int:
        """Prints why no pass has confirmed the change, and returns the exit status."""
        if self.before is None:
            why = "nodetide publishes no status: it is an earlier release, or lacks its RBAC"
        elif not self._timeout:
            why = "--timeout is 0s"
        else:
            why = f"no loop has seen it in {format_duration(self._timeout)}: see `nodetide status`"
        self._print(f"Stored in {self.namespace}, but not confirmed, as {why}", is_in_effect=False)
        return 1 if self._timeout else 0

    def _try_edit(self, name: str, change: Edit) -> None:
        found = self.cluster.read_config_map(self.namespace, name)
        data = change(found.data if found else None)
        if data is not None:
            stored = found or ConfigMap(self.namespace, name)
            self.cluster.write_config_map(replace(stored, data=data))
        elif found:
            self.cluster.delete_config_map(found)

    def _print(self, message: str, *, is_in_effect: bool) -> None:
        if self._output != "json":
            print_line(new_console(), message)
            return
        report = {
            "version": VERSION,
            "namespace": self.namespace,
            "seen": self._seen is not None,
            "in_effect": is_in_effect,
            "message": message,
            "pauses": self._seen and self._seen.pauses,
            "wake": self._seen and self._seen.wake,
        }
        files.print_json(report)

    def require_sleep(self) -> None:
        if self.before is None:
            raise Refused("nodetide publishes no status, and earlier releases cannot be woken")
        if not self.before.may_sleep:
            raise Refused("this cluster never sleeps: nodetide runs without --sleep-after")
