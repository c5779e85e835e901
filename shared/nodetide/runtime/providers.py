"""The clouds that --cloud-provider can name. Nothing else in the runtime builds a Cloud.

Each function imports its own SDK: a deployed function has only one, and importing it is slow.
"""

from collections.abc import Callable
from typing import NamedTuple

from nodetide.clouds.cloud_config import CloudConfig
from nodetide.clouds.protocol import Cloud, Location
from nodetide.model.clock import Clock
from nodetide.model.errors import BadInput
from nodetide.settings import Settings


class OpenCloud(NamedTuple):
    cloud: Cloud
    find_cluster: Callable[[], str | None]
    """Returns the name to give `Cloud.describe_cluster`, if the settings lead to a cluster."""


class Provider(NamedTuple):
    open: Callable[[Settings, Clock, CloudConfig], OpenCloud]
    needs_cluster_name: bool
    """Whether only --cluster-name can lead to the cluster, where there is no kubeconfig."""


def _open_aws(settings: Settings, clock: Clock, config: CloudConfig) -> OpenCloud:
    from nodetide.clouds.aws.api.clients import Clients, new_session
    from nodetide.clouds.aws.api.config import endpoints_in
    from nodetide.clouds.aws.cloud import AwsCloud

    clients = Clients(clock, new_session(settings.region), endpoints_in(config))
    return OpenCloud(AwsCloud(settings, clock, clients), lambda: settings.cluster_name)


def _open_oci(settings: Settings, clock: Clock, config: CloudConfig) -> OpenCloud:
    try:
        from nodetide.clouds.oci.api.clients import Clients
        from nodetide.clouds.oci.cloud import OciCloud
        from nodetide.clouds.oci.cluster_access import find_cluster
    except ModuleNotFoundError as error:
        raise BadInput(f"--cloud-provider=oci needs nodetide's oci extra: {error}") from None

    location = Location(settings.region, settings.compartment)
    clients = Clients.from_environment(clock, config, location)
    return OpenCloud(OciCloud(settings, clock, clients), lambda: find_cluster(settings, clients))


PROVIDERS = {
    "aws": Provider(_open_aws, needs_cluster_name=True),
    "oci": Provider(_open_oci, needs_cluster_name=False),
}
