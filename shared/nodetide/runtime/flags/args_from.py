"""Reads the flags of --args-from, and falls back on the last good ones if they are invalid."""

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


class EffectiveFlags(NamedTuple):
    settings: Settings
    fault: str | None = None
    """Why these are not the ConfigMap's flags."""
    degraded: str | None = None
    """The fault, if no good flags are known. They may protect a node, so scale-down then stops."""


def read_args(cluster: Cluster, deployed: Settings) -> tuple[Settings, str]:
    """Returns the settings with the ConfigMap's flags added, and the ConfigMap's text."""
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
        self.effective = EffectiveFlags(
            deployed, fault, fault if deployed.lacks_good_args else None
        )

    def read(self, store: StateStore) -> EffectiveFlags:
        """Reads the ConfigMap again. Never raises: a bad edit must not stop the autoscaler."""
        # Published flags name the ConfigMap, but hold its flags already.
        if self._deployed.args_from and "args-from" in self._deployed.given:
            try:
                settings, text = read_args(self._cluster, self._deployed)
                self.effective, self._last_good = EffectiveFlags(settings), self._heading + text
            except (BadInput, Refused, TryLater) as error:
                self.effective = self._fall_back(store, error)
        return self.effective

    def save_last_good(self, store: StateStore) -> None:
        """Stores the last good flags for a cold start. Needs the Lease, and raises Conflict."""
        if self._last_good:
            with suppress(Refused, TryLater):
                store.save_note(_NOTE, self._last_good)

    def _fall_back(self, store: StateStore, error: Exception) -> EffectiveFlags:
        # The stored ones come first, as another process may have seen a later edit.
        for note in (store.note(_NOTE), self._last_good):
            if note.startswith(self._heading):
                # They are checked again, since a deployment may have lowered a limit.
                with suppress(BadInput):
                    settings = _with_text(self._deployed, note.removeprefix(self._heading))
                    self._last_good = note
                    return EffectiveFlags(
                        settings, f"--args-from keeps its last good flags: {error}"
                    )
        fault = f"--args-from has no good flags: {error}"
        return EffectiveFlags(self._deployed, fault, degraded=fault)
