"""Finds nodetide in a cluster, for the commands that need only a kubeconfig and no cloud."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from nodetide.cli.common.messages import logging_to_stderr
from nodetide.cluster.protocol import Cluster
from nodetide.model.clock import Clock
from nodetide.runtime import bootstrap
from nodetide.runtime.reporting.status.installation import Installation, find_installation
from nodetide.settings import Settings


@contextmanager
def installation_for(options: Namespace) -> Iterator[tuple[Installation, Cluster, Settings, Clock]]:
    settings, clock = bootstrap.load_settings(options.flags), bootstrap.SystemClock()
    with logging_to_stderr(settings.v):
        cluster = bootstrap.open_cluster(settings, clock, announced=True)
        try:
            yield find_installation(cluster, settings), cluster, settings, clock
        finally:
            cluster.end()
