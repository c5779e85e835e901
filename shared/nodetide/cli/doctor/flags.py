"""Checks the files, ConfigMaps, namespaces and labels that the flags name."""

from collections.abc import Iterator
from fnmatch import filter as matching

from nodetide.cli.doctor.findings import Finding, fault, ok, warning
from nodetide.cluster.protocol import Cluster
from nodetide.model import keys
from nodetide.model.errors import NodetideError
from nodetide.model.groups import Fleet
from nodetide.model.scoring import DEFAULT_SCORING
from nodetide.model.text import count_of, shortened
from nodetide.model.world import ClusterView
from nodetide.planning import parse_priorities
from nodetide.runtime.flags.config_maps import read_only_key
from nodetide.runtime.observer import read_priority_config_map
from nodetide.settings import Settings
from nodetide.settings.prices import parse_price_list, read_price_file


def check_prices(cluster: Cluster | None, settings: Settings) -> Iterator[Finding]:
    try:
        if name := settings.prices.config_map:
            if cluster is None:
                return
            prices = parse_price_list(*read_only_key(cluster, settings.namespace, name))
        elif settings.prices.file:
            prices = read_price_file(settings.prices.file)
        else:
            return
    except NodetideError as error:
        yield fault("flags", f"--prices cannot be used: {error}", "fix it, or remove the flag")
    else:
        yield ok("flags", f"--prices has {prices}")


def check_in_cluster(cluster: Cluster, view: ClusterView, settings: Settings) -> Iterator[Finding]:
    if "priority" in settings.expander:
        yield _check_priorities(cluster, settings)
    if "namespaces" not in view.unread:
        yield from _check_namespaces(view, settings)
    for label in settings.balancing_label if view.nodes else ():
        if not any(label in node.shape.labels for node in view.nodes):
            text = f"--balancing-label names {label}, which no node has"
            yield warning("flags", text, "correct it: groups that lack it are never balanced")


def _check_priorities(cluster: Cluster, settings: Settings) -> Finding:
    name = f"the ConfigMap {settings.namespace}/{keys.PRIORITY_CONFIG_MAP}"
    try:
        priorities = parse_priorities(read_priority_config_map(cluster, settings))
    except (ValueError, NodetideError) as error:
        text = f"--expander=priority cannot use {name}: {shortened(str(error))}"
        return fault("flags", text, "create or fix it (`helm uninstall` removes it)")
    return ok("flags", f"{name} has {count_of(len(priorities), 'pattern')}")


def _check_namespaces(view: ClusterView, settings: Settings) -> Iterator[Finding]:
    if settings.namespace not in view.namespaces:
        text = f"--namespace names {settings.namespace}, which does not exist"
        yield fault("flags", text, f"kubectl create namespace {settings.namespace}")
    for name in settings.passive_namespace:
        if not matching(view.namespaces, name):
            text = f"--passive-namespace names {name}, which matches no namespace"
            yield warning("flags", text, "correct the name, unless you create that namespace later")


def check_scoring(fleet: Fleet, settings: Settings) -> Finding:
    given, shown = settings.scheduler_scoring, fleet.scoring
    if given and shown not in (given, DEFAULT_SCORING):
        text = f"--scheduler-scoring says {given}, but the cluster's scheduler has {shown}"
        return warning("scheduler", text, "remove the flag, unless pods use a second scheduler")
    return ok("scheduler", f"nodetide assumes that nodes are scored by {given or shown}")


def check_buffer_flags(settings: Settings) -> Iterator[Finding]:
    if settings.reads_buffers and not settings.capacity_buffer_pod_injection_enabled:
        text = "CapacityBuffers get a status, but no spare capacity"
        yield warning("flags", text, "add --capacity-buffer-pod-injection-enabled")
    if settings.reads_buffers and not settings.capacity_buffer_controller_enabled:
        text = "CapacityBuffers get capacity only if another controller writes their status"
        yield warning("flags", text, "add --capacity-buffer-controller-enabled")
