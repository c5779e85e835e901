"""Builds an autoscaler from flags and the environment. SDKs are imported only when needed."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nodetide.clouds.cloud_config import CloudConfig, read_cloud_config
from nodetide.model.errors import BadInput, NodetideError
from nodetide.runtime.providers import PROVIDERS, OpenCloud
from nodetide.settings import Settings, Source, parse_settings, split_arguments
from nodetide.settings.pasted import without_program
from nodetide.version import __version__

if TYPE_CHECKING:
    from nodetide.clouds.protocol import Cloud
    from nodetide.cluster.client.connection import Connection
    from nodetide.cluster.live import LiveCluster
    from nodetide.model.clock import Clock
    from nodetide.runtime.autoscaler import Autoscaler

connection_log = logging.getLogger("nodetide.connection")
"""Logs which cluster is in use. Commands show it at any verbosity."""


class SystemClock:
    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0.0, seconds))

    @contextmanager
    def repeating(self, seconds: float, work: Callable[[], None]) -> Iterator[None]:
        over = threading.Event()

        def repeat() -> None:
            while not over.wait(seconds):
                work()

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()


def load_settings(arguments: Sequence[str] = ()) -> Settings:
    return parse_settings(own_arguments(arguments))


def own_arguments(arguments: Sequence[str]) -> list[str]:
    """Returns the flags of NODETIDE_CLUSTER_NAME, NODETIDE_ARGS and `arguments`, in that order."""
    name = os.environ.get("NODETIDE_CLUSTER_NAME", "").strip()
    try:
        inherited = split_arguments(os.environ.get("NODETIDE_ARGS", ""))
    except BadInput as error:
        raise BadInput(f"NODETIDE_ARGS: {error}") from None
    return without_program([*([f"--cluster-name={name}"] if name else []), *inherited, *arguments])


def connect(settings: Settings) -> Autoscaler:
    """Returns an autoscaler for the cluster and cloud that the settings and environment name."""
    from nodetide.runtime.autoscaler import Autoscaler

    clock = SystemClock()
    return Autoscaler(*open_cluster_and_cloud(settings, clock), settings, clock)


def must_reconnect(error: Exception) -> bool:
    """Whether a warm autoscaler that raised this must be replaced by a new one.

    After an unexpected error, its cache may be partly updated.
    """
    from nodetide.cluster.client.failures import Untrusted

    return isinstance(error, Untrusted) or not isinstance(error, NodetideError)


def open_cluster_and_cloud(settings: Settings, clock: Clock) -> tuple[LiveCluster, Cloud]:
    opened = _open(settings, clock)
    connection = _announced(*_connection(settings, clock, opened))
    return cluster_for(connection, settings, clock), opened.cloud


def cluster_for(connection: Connection, settings: Settings, clock: Clock) -> LiveCluster:
    """Returns a cluster client that reads the kinds which the settings need."""
    from nodetide.cluster.kinds import Features
    from nodetide.cluster.live import LiveCluster
    from nodetide.runtime.memory import MemoryGuard

    features = Features(
        requests=settings.enable_provisioning_requests,
        webhooks=bool(settings.sleep_after),
        surges=settings.patch_pods,
        devices=settings.enable_dynamic_resource_allocation,
        buffers=settings.reads_buffers,
    )
    return LiveCluster(connection, clock, features, MemoryGuard().check)


def open_cloud(settings: Settings, clock: Clock) -> Cloud:
    return _open(settings, clock).cloud


def open_connection(settings: Settings, clock: Clock) -> Connection:
    return _announced(*_connection(settings, clock))


def open_cluster(settings: Settings, clock: Clock, *, announced: bool = False) -> LiveCluster:
    """Returns a cluster client with no optional features. If `announced`, logs which cluster."""
    from nodetide.cluster.live import LiveCluster

    name, connection = _connection(settings, clock)
    return LiveCluster(_announced(name, connection) if announced else connection, clock)


def load_cloud_config(settings: Settings, clock: Clock) -> CloudConfig:
    """Reads --cloud-config. For a ConfigMap, it first connects to the cluster without that flag."""
    from nodetide.runtime.flags.config_maps import read_only_key

    file, name = settings.cloud_config.file, settings.cloud_config.config_map
    if not name:
        return read_cloud_config(file) if file else CloudConfig()
    cluster = open_cluster(replace(settings, cloud_config=Source()), clock)
    try:
        return CloudConfig(*read_only_key(cluster, settings.namespace, name))
    except BadInput as error:
        raise BadInput(f"--cloud-config: {error}") from None
    finally:
        cluster.end()


def _announced(name: str, connection: Connection) -> Connection:
    connection_log.info("using %s at %s, with nodetide %s", name, connection.endpoint, __version__)
    return connection


def _connection(
    settings: Settings, clock: Clock, opened: OpenCloud | None = None
) -> tuple[str, Connection]:
    """Returns the cluster's name for messages, and a connection from a kubeconfig or the cloud."""
    from nodetide.cluster.client.connection import from_kubeconfig, from_token

    if settings.reached_by:
        return _connection(settings.reached_by, clock)
    has_kubeconfig = settings.kubeconfig or settings.context or os.environ.get("KUBECONFIG")
    needs_name = PROVIDERS[settings.cloud_provider].needs_cluster_name
    if not has_kubeconfig and (settings.cluster_name or not needs_name):
        cloud, find_cluster = opened or _open(settings, clock)
        if name := find_cluster():
            access = cloud.describe_cluster(name)
            server = settings.kubernetes or access.server
            connection = from_token(server, access.ca_pem, access.token, access.forget_token)
            return f"cluster {name}", connection
    path, override = settings.kubeconfig or None, settings.kubernetes or None
    return "the cluster", from_kubeconfig(path, override, settings.context)


def _open(settings: Settings, clock: Clock) -> OpenCloud:
    config = load_cloud_config(settings, clock)
    return PROVIDERS[settings.cloud_provider].open(settings, clock, config)
