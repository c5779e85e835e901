"""Checks for webhooks that sleep would stop, paused groups, and misplaced pause ConfigMaps."""

from collections.abc import Iterator
from contextlib import suppress

from nodetide.cli.doctor.findings import Finding, warning
from nodetide.cluster.protocol import Cluster
from nodetide.model import keys
from nodetide.model.admission import WebhookRule
from nodetide.model.errors import Refused
from nodetide.model.state import State
from nodetide.model.world import World
from nodetide.planning import build_inventory, sleeping_webhooks
from nodetide.runtime.checks.mode import read_pauses
from nodetide.settings import Settings

_FIX = "set its failurePolicy to Ignore, or run it on a node that stays"


def check_webhooks(world: World, settings: Settings, now: float) -> Iterator[Finding]:
    if not settings.sleep_after:
        return
    for webhook, vital in sleeping_webhooks(build_inventory(world, State(), settings, now)):
        subject = f"the admission webhook {webhook.name} (Service {webhook.service})"
        if vital:
            text = f"the cluster will not sleep, as {subject} would then refuse to {vital}"
            yield warning("sleep", text, _FIX)
        elif refused := "; ".join(dict.fromkeys(map(_describe, webhook.rules))):
            text = f"{subject} sleeps with the cluster, and then refuses {refused}"
            yield warning("sleep", text, f"run `nodetide wake` before such changes; or {_FIX}")


def check_pauses(cluster: Cluster, settings: Settings, now: float) -> Iterator[Finding]:
    for pause in read_pauses(cluster, settings.namespace):
        if pause.group and pause.holds_at(now):
            yield warning("cluster", f"group {pause.group} is {pause}", "run `nodetide resume`")
    with suppress(Refused):
        installed = {settings.namespace, *cluster.namespaces_with(keys.STATE_CONFIG_MAP)}
        for name, command in ((keys.PAUSE_CONFIG_MAP, "pause"), (keys.WAKE_CONFIG_MAP, "wake")):
            for namespace in sorted(set(cluster.namespaces_with(name)) - installed):
                yield warning(
                    "cluster",
                    f"the ConfigMap {namespace}/{name} does nothing, as nodetide reads only the "
                    f"one in {settings.namespace}",
                    f"delete it, and run `nodetide {command}`",
                )


def _describe(rule: WebhookRule) -> str:
    operations = "any change" if "*" in rule.operations else " and ".join(rule.operations)
    names = [f"{name}.{group}".rstrip(".") for group in rule.api_groups for name in rule.resources]
    return f"{operations} of {', '.join(names)}"
