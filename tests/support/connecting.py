"""Makes commands and the Python API connect to an embedded world."""

import msgspec

from nodetide.clouds.aws.api.clients import Clients
from nodetide.clouds.aws.cloud import AwsCloud
from nodetide.clouds.oci.cloud import OciCloud
from nodetide.cluster.kinds import DEVICE_KINDS, KINDS
from nodetide.cluster.redaction import redacted
from nodetide.runtime import bootstrap
from nodetide.sandbox.aws.in_process import InProcessSession
from nodetide.sandbox.oci.in_process import InProcessClients


def connect_to(world, monkeypatch):
    def dump():
        return {
            name: [redacted(msgspec.convert(each, kind.form)) for each in world.api.list(name)]
            for name, kind in (KINDS | {kind.name: kind for kind in DEVICE_KINDS}).items()
        }

    def open_cluster_and_cloud(settings, clock):
        if hasattr(world, "oci"):
            return world.cluster, OciCloud(settings, clock, InProcessClients(world.oci, clock))
        return world.cluster, AwsCloud(
            settings, clock, Clients(clock, InProcessSession(world.aws), readers=1)
        )

    monkeypatch.setattr(world.cluster, "dump", dump, raising=False)
    monkeypatch.setattr(bootstrap, "open_cluster_and_cloud", open_cluster_and_cloud)
    monkeypatch.setattr(bootstrap, "open_cluster", lambda *_, **__: world.cluster)
    monkeypatch.setattr(bootstrap, "SystemClock", lambda: world.clock)
