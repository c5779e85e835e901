"""Reaches an EKS cluster with the function's own role, with no kubeconfig and no helper program."""

import base64

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import NoCredentialsError
from botocore.regions import EndpointResolver

from nodetide.clouds.aws.api.clients import Clients
from nodetide.clouds.aws.api.failures import SDK_ERRORS, translate
from nodetide.clouds.protocol import ClusterAccess
from nodetide.model.errors import Refused, TryLater

# EKS accepts a token for 15 minutes. Reusing one spares it a call to STS for each request.
_RENEW_AFTER = 600.0


def cluster_access(name: str, clients: Clients) -> ClusterAccess:
    cluster = clients.read("eks:DescribeCluster", f"find cluster {name}", "cluster", name=name)
    authority = cluster.get("certificateAuthority", {}).get("data")
    if not (cluster.get("endpoint") and authority):
        raise TryLater(f"cluster {name} has no endpoint: its status is {cluster.get('status')}")
    try:
        ca_pem = base64.b64decode(authority).decode("ascii")
    except ValueError as error:
        raise Refused(f"the certificate authority of cluster {name} is not PEM") from error
    token = _Token(name, clients)
    return ClusterAccess(cluster["endpoint"], ca_pem, token, token.forget)


class _Token:
    """A presigned GetCallerIdentity request, which EKS sends to STS to learn who is calling."""

    def __init__(self, cluster: str, clients: Clients) -> None:
        self._cluster = cluster
        self._clients = clients
        self._sts_host = _regional_sts_host(clients)
        self._text = ""
        self._signed_at = 0.0
        self._signed_with: ReadOnlyCredentials | None = None

    def __call__(self) -> str:
        credentials, now = self._credentials(), self._clients.clock.now()
        if credentials != self._signed_with or now - self._signed_at >= _RENEW_AFTER:
            self._text = self._sign(credentials)
            self._signed_at, self._signed_with = now, credentials
        return self._text

    def forget(self) -> None:
        self._signed_with = None

    def _credentials(self) -> ReadOnlyCredentials:
        """botocore replaces temporary credentials here, minutes before they expire."""
        try:
            credentials = self._clients.session.get_credentials()
            if credentials is None:
                raise NoCredentialsError
            return credentials.get_frozen_credentials()
        except SDK_ERRORS as error:
            purpose = f"sign in to cluster {self._cluster}"
            raise translate(error, "sts:GetCallerIdentity", purpose) from error

    def _sign(self, credentials: ReadOnlyCredentials) -> str:
        url = f"https://{self._sts_host}/?Action=GetCallerIdentity&Version=2011-06-15"
        request = AWSRequest("GET", url, headers={"x-k8s-aws-id": self._cluster})
        SigV4QueryAuth(credentials, "sts", self._clients.region, expires=60).add_auth(request)
        encoded = base64.urlsafe_b64encode(str(request.url).encode()).decode()
        return f"k8s-aws-v1.{encoded.rstrip('=')}"


def _regional_sts_host(clients: Clients) -> str:
    """EKS accepts only STS's public names, so a configured endpoint must not be used."""
    resolver = EndpointResolver(clients.session.get_data("endpoints"))
    endpoint = resolver.construct_endpoint("sts", clients.region)
    if endpoint is None:
        raise Refused(f"{clients.region} is not in any AWS partition that botocore knows")
    return str(endpoint["hostname"])
