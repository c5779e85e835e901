"""--args-from: further flags from a ConfigMap, and the last good ones when that is of no use."""

from contextlib import suppress
from typing import NamedTuple

from nodetide.cluster.protocol import Cluster
from nodetide.model.errors import BadInput, Refused, TryLater
from nodetide.runtime.flags.config_maps import read_only_key
from nodetide.runtime.state_store import StateStore
from nodetide.settings import Settings, inputs, split_arguments
from nodetide.settings.parsing import with_further_flags

_NOTE = "args-from"
"""A key of the state ConfigMap: the flag's value on one line, then the last good text."""


class InForce(NamedTuple):
    settings: Settings
    fault: str | None = None
    """Why these are not the ConfigMap's flags."""
    degraded: str | None = None
    """The fault, if no good flags are known either. They may have kept a node, so none goes."""


def read_args(cluster: Cluster, deployed: Settings) -> tuple[Settings, str]:
    """The settings with the ConfigMap's flags, and its text."""
    text, source = read_only_key(cluster, deployed.namespace, deployed.args_from.config_map)
    try:
        return _with_text(deployed, text), text
    except BadInput as error:
        raise BadInput(f"{source} is refused: {error}") from None


def _with_text(deployed: Settings, text: str) -> Settings:
    inputs.ARGS_FROM.check(len(text.encode()), "its text")
    return with_further_flags(deployed, split_arguments(text))


class ArgsFrom:
    def __init__(self, cluster: Cluster, deployed: Settings) -> None:
        self._cluster, self._deployed = cluster, deployed
        self._heading = f"{deployed.args_from}\n"
        self._last_good = ""
        fault = deployed.args_fault
        self.in_force = InForce(deployed, fault, fault if deployed.lacks_good_args else None)

    def read(self, store: StateStore) -> InForce:
        """Never raises: someone's edit must not stop a running autoscaler."""
        # Published flags name the ConfigMap, but hold its flags already.
        if self._deployed.args_from and "args-from" in self._deployed.given:
            try:
                settings, text = read_args(self._cluster, self._deployed)
                self.in_force, self._last_good = InForce(settings), self._heading + text
            except (BadInput, Refused, TryLater) as error:
                self.in_force = self._fall_back(store, error)
        return self.in_force

    def keep(self, store: StateStore) -> None:
        """Stores the last good flags for a cold start. Needs the Lease, and raises Conflict."""
        if self._last_good:
            with suppress(Refused, TryLater):
                store.save_note(_NOTE, self._last_good)

    def _fall_back(self, store: StateStore, error: Exception) -> InForce:
        # The stored ones come first, as another process may have seen a later edit.
        for note in (store.note(_NOTE), self._last_good):
            if note.startswith(self._heading):
                # They are checked again, since a deployment may have lowered a limit.
                with suppress(BadInput):
                    settings = _with_text(self._deployed, note.removeprefix(self._heading))
                    self._last_good = note
                    return InForce(settings, f"--args-from keeps its last good flags: {error}")
        fault = f"--args-from has no good flags: {error}"
        return InForce(self._deployed, fault, degraded=fault)
