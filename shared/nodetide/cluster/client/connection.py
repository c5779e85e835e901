"""Where the API server is, how to trust it, and how to sign in to it."""

import ipaddress
import ssl
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.util import Url

from nodetide.cluster.client.credentials import Credentials, tls_context
from nodetide.cluster.kinds import ALL_KINDS
from nodetide.cluster.protocol import Endpoint
from nodetide.model.errors import BadInput, TryLater


class Connection:
    """A pool of sockets and their credentials. It connects on first use, and is thread-safe."""

    def __init__(
        self,
        server: str,
        tls: ssl.SSLContext,
        credentials: Credentials,
        tls_server_name: str | None = None,
        proxy: str | None = None,
        ca_pem: str = "",
        context: str = "",
    ) -> None:
        url = _parse(server, "the API server's address")
        self.server = url._replace(auth=None).url.rstrip("/")
        is_verified = url.scheme == "https" and tls.verify_mode == ssl.CERT_REQUIRED
        self.endpoint = Endpoint(self.server, ca_pem if is_verified else "", context)
        self._credentials = credentials
        self._signing_in = threading.Lock()
        self._authorization = ""
        # One socket for each kind's watch, and a few for other calls.
        options: dict[str, Any] = {"maxsize": len(ALL_KINDS) + 4, "retries": False}
        if url.scheme == "https":
            options |= {"ssl_context": tls, "server_hostname": tls_server_name}
            options["cert_reqs"] = tls.verify_mode
        self.pool = _pool(proxy or _proxy_from_environment(url), options)

    def authorization(self, timeout: float) -> str:
        until = time.monotonic() + timeout
        is_locked = self._signing_in.acquire(timeout=timeout)
        try:
            if not is_locked or (left := until - time.monotonic()) <= 0:
                raise TryLater(f"signing in to {self.server} did not finish in time")
            self._authorization = self._credentials.authorization(left)
            return self._authorization
        finally:
            if is_locked:
                self._signing_in.release()

    def forget(self, rejected: str) -> None:
        """Makes the next request sign in again, unless another thread just has."""
        if rejected == self._authorization:
            self._credentials.forget()


def from_token(
    server: str, ca_pem: str, token: Callable[[], str], forget: Callable[[], None] = lambda: None
) -> Connection:
    """Connects with a bearer token. `token` is called for each request, `forget` after a 401.

    An empty `ca_pem` trusts the system's authorities.
    """
    return Connection(server, tls_context(ca_pem), _BearerToken(token, forget), ca_pem=ca_pem)


def from_kubeconfig(path: str | None, server_override: str | None, context: str = "") -> Connection:
    """Without a path, it looks where kubectl does: KUBECONFIG, then ~/.kube/config."""
    # The kubernetes package takes most of a second to import.
    from nodetide.cluster.client import kubeconfig

    return Connection(**kubeconfig.load(path, server_override, context)._asdict())


class _BearerToken(Credentials):
    def __init__(self, token: Callable[[], str], forget: Callable[[], None]) -> None:
        self._token, self._forget = token, forget

    def authorization(self, timeout: float) -> str:
        return f"Bearer {self._token()}"

    def forget(self) -> None:
        self._forget()


def _parse(address: str, what: str) -> Url:
    try:
        url = urllib3.util.parse_url(address if "://" in address else f"https://{address}")
    except urllib3.exceptions.LocationParseError:
        url = Url()
    if url.scheme not in ("http", "https") or not url.host:
        shown = address.rpartition("@")[2]
        raise BadInput(f"{what} must be an http or https URL, not {shown!r}")
    return url


def _proxy_from_environment(url: Url) -> str | None:
    host = (url.host or "").strip("[]")
    if _is_loopback(host) or proxy_bypass(host):
        return None
    proxy = getproxies().get(url.scheme or "")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _pool(proxy: str | None, options: dict[str, Any]) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(**options)
    url = _parse(proxy, "the proxy's address")
    headers = urllib3.make_headers(proxy_basic_auth=unquote(url.auth) if url.auth else None)
    return urllib3.ProxyManager(url._replace(auth=None).url, proxy_headers=headers, **options)
