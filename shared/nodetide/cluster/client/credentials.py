"""Client credentials and TLS settings for the API server."""

import ssl

from nodetide.model.errors import BadInput


class Credentials:
    """The base class of credentials, which is anonymous."""

    def authorization(self, timeout: float) -> str:
        """Returns the Authorization header, or an empty string."""
        return ""

    def forget(self) -> None:
        """Makes the next request get new credentials, as the server has rejected these."""


def tls_context(ca_pem: str, verify: bool = True) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it rejects the authorities of older clusters,
    # which lack key identifiers.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif not ca_pem:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=ca_pem.encode("ascii", "ignore").decode())
        except (ssl.SSLError, ValueError):
            raise BadInput("the cluster's certificate authority is not a PEM certificate") from None
    return context


def present_certificate(context: ssl.SSLContext, certificate: str, key: str | None) -> None:
    """Loads a client certificate and its key, from the paths of PEM files."""
    try:
        # With no password at all, OpenSSL would prompt for one.
        context.load_cert_chain(certificate, key, password="")
    except OSError:
        raise BadInput("the client certificate and key are not a matching PEM pair") from None
