"""Reaches an OKE cluster as nodetide's own principal, with no kubeconfig and no helper program."""

import base64
from dataclasses import dataclass, field
from email.utils import formatdate
from urllib.parse import urlencode, urlsplit

import oci
import yaml

from nodetide.clouds.oci.api import operations, wire
from nodetide.clouds.oci.api.clients import Call, Clients
from nodetide.clouds.oci.api.failures import SDK_ERRORS, garbled, translate
from nodetide.clouds.oci.api.ocids import kind_of
from nodetide.clouds.protocol import ClusterAccess
from nodetide.model.errors import BadInput, Refused, TryLater
from nodetide.settings import Settings

# Oracle's CLI treats a token as good for four minutes. How long OKE accepts one is unconfirmed.
_RENEW_AFTER = 120.0


def find_cluster(settings: Settings, clients: Clients) -> str | None:
    """The OCID that --cluster-name gives, or that the managed node pools belong to."""
    if kind_of(settings.cluster_name) == "cluster":
        return settings.cluster_name
    if settings.cluster_name.startswith("ocid"):
        raise BadInput(f"--cluster-name: {settings.cluster_name} is not the OCID of a cluster")
    clusters = {rule.cluster for rule in settings.auto_discovery.pools if rule.cluster}

    def cluster_of(pool_id: str) -> str | Exception:
        try:
            call = Call(operations.GET_NODE_POOL, f"read node pool {pool_id}")
            return clients.get(call, wire.NodePool, node_pool_id=pool_id)[0].cluster_id
        except (TryLater, Refused) as error:
            return error

    pools = [each.id for each in settings.nodes if kind_of(each.id) == "nodepool"]
    found = clients.in_parallel(cluster_of, pools)
    clusters |= {each for each in found if isinstance(each, str)}
    faults = [each for each in found if isinstance(each, Exception)]
    if len(clusters) > 1:
        names = " and ".join(sorted(clusters))
        raise BadInput(f"the pools belong to {names}: give one of them as --cluster-name")
    if faults and not clusters:
        raise faults[0]
    return min(clusters, default=None)


def cluster_access(cluster_id: str, clients: Clients) -> ClusterAccess:
    call = Call(operations.GET_CLUSTER, f"find cluster {cluster_id}")
    cluster, _ = clients.get(call, wire.Cluster, cluster_id=cluster_id)
    endpoints = [
        ("PRIVATE_ENDPOINT", cluster.endpoints.private_endpoint),
        ("PUBLIC_ENDPOINT", cluster.endpoints.public_endpoint),
    ]
    # Every other principal runs inside OCI.
    if clients.options.principal == "config file":
        endpoints.reverse()
    endpoints.append(("LEGACY_KUBERNETES", cluster.endpoints.kubernetes))
    endpoint = next((name for name, address in endpoints if address), None)
    if endpoint is None:
        raise TryLater(f"cluster {cluster_id} has no endpoint: it is {cluster.lifecycle_state}")
    call = Call(operations.CREATE_KUBECONFIG, f"get the address of cluster {cluster_id}")
    response = clients.retry(
        call,
        cluster_id=cluster_id,
        create_cluster_kubeconfig_content_details={"tokenVersion": "2.0.0", "endpoint": endpoint},
    )
    try:
        entry = yaml.safe_load(response.data.content)["clusters"][0]["cluster"]
        server, ca_pem = entry["server"], base64.b64decode(entry["certificate-authority-data"])
        token = _Token(cluster_id, clients)
        return ClusterAccess(server, ca_pem.decode("ascii"), token, token.forget)
    except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError):
        raise garbled(call.purpose, "it is not a kubeconfig") from None


@dataclass
class _Request:
    """As much of a request as a signer reads."""

    url: str
    headers: dict[str, str] = field(default_factory=dict)
    method: str = "GET"
    body: None = None

    @property
    def path_url(self) -> str:
        return urlsplit(self.url).path


class _Token:
    """A signed request that is never sent: OKE checks its signature to learn who is calling."""

    def __init__(self, cluster_id: str, clients: Clients) -> None:
        self._cluster_id = cluster_id
        self._clients = clients
        # OKE accepts only this name, so a configured endpoint must not be used.
        host = oci.regions.endpoint_for(
            "containerengine",
            region=clients.identity.region,
            service_endpoint_template="https://containerengine.{region}.{secondLevelDomain}",
        )
        self._url = f"{host}/cluster_request/{cluster_id}"
        self._text = ""
        self._signed_at = 0.0

    def __call__(self) -> str:
        now = self._clients.clock.now()
        if not self._text or not 0 <= now - self._signed_at < _RENEW_AFTER:
            self._text, self._signed_at = self._sign(now), now
        return self._text

    def forget(self) -> None:
        self._text = ""

    def _sign(self, now: float) -> str:
        signer = self._clients.identity.signer
        request = _Request(self._url, {"date": formatdate(now, usegmt=True)})
        try:
            # A resource principal's signer would not notice by itself that its token is old.
            if hasattr(signer, "get_security_token"):
                signer.get_security_token()
            signer(request)
        except SDK_ERRORS as error:
            purpose = f"sign in to cluster {self._cluster_id}"
            raise translate(error, purpose, "Allow dynamic-group GROUP to use clusters") from error
        query = urlencode({name: request.headers[name] for name in ("authorization", "date")})
        return base64.urlsafe_b64encode(f"{self._url}?{query}".encode()).decode()
