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
from nodetide.clouds.protocol import Location
from nodetide.model.errors import BadInput, NodetideError
from nodetide.settings import Settings, Source, parse_settings, split_arguments
from nodetide.settings.pasted import without_program
from nodetide.version import __version__

if TYPE_CHECKING:
    from nodetide.clouds.protocol import Cloud, ClusterAccess
    from nodetide.cluster.client.connection import Connection
    from nodetide.cluster.live import LiveCluster
    from nodetide.model.clock import Clock
    from nodetide.runtime.autoscaler import Autoscaler

    _FindCluster = Callable[[], tuple[str, ClusterAccess] | None]
    """Asks the cloud for the cluster's name and how to reach it. None if the settings name none."""

connection_log = logging.getLogger("nodetide.connection")
"""Says which cluster is used, which a command shows at any verbosity."""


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
    """NODETIDE_CLUSTER_NAME, then NODETIDE_ARGS, then the arguments: the later wins."""
    name = os.environ.get("NODETIDE_CLUSTER_NAME", "").strip()
    try:
        inherited = split_arguments(os.environ.get("NODETIDE_ARGS", ""))
    except BadInput as error:
        raise BadInput(f"NODETIDE_ARGS: {error}") from None
    return without_program([*([f"--cluster-name={name}"] if name else []), *inherited, *arguments])


def connect(settings: Settings) -> Autoscaler:
    """An autoscaler for the cluster and the cloud that the settings and the environment name."""
    from nodetide.runtime.autoscaler import Autoscaler

    clock = SystemClock()
    return Autoscaler(*open_edges(settings, clock), settings, clock)


def must_reconnect(error: Exception) -> bool:
    """Whether a warm autoscaler that raised this must give way to a new one.

    After an unforeseen error its picture may be half updated.
    """
    from nodetide.cluster.client.failures import Untrusted

    return isinstance(error, Untrusted) or not isinstance(error, NodetideError)


def open_edges(settings: Settings, clock: Clock) -> tuple[LiveCluster, Cloud]:
    cloud, find_cluster = _open(settings, clock)
    return cluster_for(_announced(settings, clock, find_cluster), settings, clock), cloud


def cluster_for(connection: Connection, settings: Settings, clock: Clock) -> LiveCluster:
    """Returns a cluster that also reads the optional kinds of object that the settings need."""
    from nodetide.cluster.live import LiveCluster

    return LiveCluster(
        connection,
        clock,
        with_requests=settings.enable_provisioning_requests,
        with_webhooks=bool(settings.sleep_after),
        with_surges=settings.patch_pods,
        with_devices=settings.enable_dynamic_resource_allocation,
        with_buffers=settings.reads_buffers,
    )


def open_cloud(settings: Settings, clock: Clock) -> Cloud:
    return _open(settings, clock)[0]


def open_connection(settings: Settings, clock: Clock) -> Connection:
    return _announced(settings, clock)


def open_cluster(settings: Settings, clock: Clock, *, announced: bool = False) -> LiveCluster:
    """Without the cloud. A first look, before the settings are whole, is not announced."""
    from nodetide.cluster.live import LiveCluster

    connection = _announced(settings, clock) if announced else _connection(settings, clock)[1]
    return LiveCluster(connection, clock)


def load_cloud_config(settings: Settings, clock: Clock) -> CloudConfig:
    """The way to a ConfigMap cannot depend on what is in it, so it is found without."""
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


def _announced(
    settings: Settings, clock: Clock, find_cluster: _FindCluster | None = None
) -> Connection:
    name, connection = _connection(settings, clock, find_cluster)
    connection_log.info("using %s at %s, with nodetide %s", name, connection.endpoint, __version__)
    return connection


def _connection(
    settings: Settings, clock: Clock, find_cluster: _FindCluster | None = None
) -> tuple[str, Connection]:
    from nodetide.cluster.client.connection import from_kubeconfig, from_token

    if settings.reached_by:
        return _connection(settings.reached_by, clock)
    has_kubeconfig = settings.kubeconfig or settings.context or os.environ.get("KUBECONFIG")
    asks_cloud = not has_kubeconfig and (settings.cluster_name or settings.cloud_provider != "aws")
    if asks_cloud and (found := (find_cluster or _open(settings, clock)[1])()):
        name, access = found
        server = settings.kubernetes or access.server
        connection = from_token(server, access.ca_pem, access.token, access.forget_token)
        return f"cluster {name}", connection
    path, override = settings.kubeconfig or None, settings.kubernetes or None
    return "the cluster", from_kubeconfig(path, override, settings.context)


def _open(settings: Settings, clock: Clock) -> tuple[Cloud, _FindCluster]:
    return (_open_aws if settings.cloud_provider == "aws" else _open_oci)(settings, clock)


def _open_aws(settings: Settings, clock: Clock) -> tuple[Cloud, _FindCluster]:
    from nodetide.clouds.aws.api.clients import Clients, new_session
    from nodetide.clouds.aws.api.config import endpoints_in
    from nodetide.clouds.aws.cloud import AwsCloud

    clients = Clients(
        clock, new_session(settings.region), endpoints_in(load_cloud_config(settings, clock))
    )
    cloud, name = AwsCloud(settings, clock, clients), settings.cluster_name
    return cloud, lambda: (name, cloud.describe_cluster(name)) if name else None


def _open_oci(settings: Settings, clock: Clock) -> tuple[Cloud, _FindCluster]:
    try:
        from nodetide.clouds.oci.api.clients import Clients
        from nodetide.clouds.oci.cloud import OciCloud
        from nodetide.clouds.oci.cluster_access import find_cluster
    except ModuleNotFoundError as error:
        raise BadInput(f"--cloud-provider=oci needs nodetide's oci extra: {error}") from None

    clients = Clients.from_environment(
        clock, load_cloud_config(settings, clock), Location(settings.region, settings.compartment)
    )
    cloud = OciCloud(settings, clock, clients)

    def find() -> tuple[str, ClusterAccess] | None:
        name = find_cluster(settings, clients)
        return (name, cloud.describe_cluster(name)) if name else None

    return cloud, find
