"""Kubeconfigs, credentials and TLS, against servers on loopback."""

import base64
import json
import os
import socket
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from nodetide.cluster.client.connection import from_kubeconfig, from_token
from nodetide.cluster.client.failures import Untrusted
from nodetide.cluster.live import LiveCluster
from nodetide.model.errors import BadInput, Refused, TryLater
from tests.cluster.fake_server import FakeServer, answer
from tests.cluster.objects import FastForwardClock

LOOPBACK = x509.IPAddress(ip_address("127.0.0.1"))


class Identity:
    """A self-signed certificate and its key."""

    def __init__(self, path, *names):
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
        day = timedelta(days=1)
        builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        builder = builder.add_extension(x509.SubjectAlternativeName(names or [LOOPBACK]), False)
        pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        self.pem = builder.sign(key, hashes.SHA256()).public_bytes(pem).decode()
        self.key = key.private_bytes(pem, form, serialization.NoEncryption()).decode()
        self.path = path
        path.write_text(self.pem + self.key)

    def serving(self, client=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.path)
        if client:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(cadata=client.pem)
        return FakeServer(context)


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def config(cluster, user, name="here"):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    }


def call(connection, seconds=600):
    clock = FastForwardClock()
    cluster = LiveCluster(connection, clock)
    cluster.begin(clock.now() + seconds)
    try:
        return cluster.read_lease("kube-system", "lock")
    finally:
        cluster.end()


def authorizations(server):
    return [each.headers.get("Authorization") for each in server.requests]


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def identity(tmp_path):
    return Identity(tmp_path / "server.pem")


@pytest.fixture
def server(identity):
    with identity.serving() as server:
        yield server


@pytest.fixture
def kubeconfig(tmp_path, server, identity):
    def write(user, name="here", **cluster):
        trusted = {"server": server.url, "certificate-authority-data": encoded(identity.pem)}
        (tmp_path / name).write_text(json.dumps(config(trusted | cluster, user, name)))
        return str(tmp_path / name)

    return write


@pytest.fixture
def plugin(tmp_path):
    def write(script, **fields):
        (tmp_path / "plugin").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "plugin").chmod(0o700)
        version = "client.authentication.k8s.io/v1"
        return {"exec": {"apiVersion": version, "command": "./plugin", **fields}}

    return write


def test_a_token_is_asked_for_at_every_request(server, identity):
    connection = from_token(server.url, identity.pem, iter(["one", "two"]).__next__)
    call(connection)
    call(connection)
    assert authorizations(server) == ["Bearer one", "Bearer two"]


def test_a_token_connection_does_not_import_the_kubernetes_package():
    script = (
        "import sys, nodetide.cluster.live, nodetide.cluster.client.connection as c;"
        "c.from_token('https://127.0.0.1:9', '', str); print('kubernetes' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_a_kubeconfig_needs_nothing_that_the_layer_leaves_out(kubeconfig):
    script = (
        "import sys, nodetide.cluster.client.connection as c; c.from_kubeconfig(sys.argv[1], None);"
        "pruned = 'kubernetes.client.models.', 'kubernetes.client.api.', 'kubernetes.aio', 'aio';"
        "print([name for name in sys.modules if f'{name}.'.startswith(pruned)"
        " and name != 'kubernetes.client.models'])"
    )
    command = [sys.executable, "-c", script, kubeconfig({"token": "t"})]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_the_first_file_in_the_variable_chooses_the_context(kubeconfig, server, monkeypatch):
    paths = [kubeconfig({"token": name}, name) for name in ("first", "second")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(paths))
    call(from_kubeconfig(None, None))
    assert authorizations(server) == ["Bearer first"]


def test_an_override_replaces_the_server_and_keeps_the_rest(kubeconfig, server):
    call(from_kubeconfig(kubeconfig({"token": "t"}, server="http://127.0.0.1:9"), server.url))
    assert authorizations(server) == ["Bearer t"]


def test_an_override_alone_connects_as_nobody():
    with FakeServer() as server:
        call(from_kubeconfig(None, server.url))
    assert authorizations(server) == [None]


def test_a_rotated_token_file_is_read_again_after_a_401(kubeconfig, server, tmp_path):
    (tmp_path / "token").write_text("old\n")
    connection = from_kubeconfig(kubeconfig({"tokenFile": "token"}), None)

    def rotate(handler):
        (tmp_path / "token").write_text("new\n")
        answer(401)(handler)

    server.fail("get", "lock", rotate)
    call(connection)
    assert authorizations(server) == ["Bearer old", "Bearer new"]


def test_a_token_that_cannot_be_sent_is_not_quoted(server, identity):
    with pytest.raises(Refused, match="token") as raised:
        call(from_token(server.url, identity.pem, lambda: "hunter2\nmore"))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("year", "runs"), [(2999, 1), (2001, 2)])
def test_a_plugins_token_is_kept_until_it_expires(kubeconfig, plugin, server, tmp_path, year, runs):
    status = {"token": "%s", "expirationTimestamp": f"{year}-01-01T00:00:00Z"}
    user = plugin(
        f"echo $KUBERNETES_EXEC_INFO >> ~/runs; printf '{json.dumps({'status': status})}' $1$END",
        args=["to"],
        env=[{"name": "END", "value": "ken"}],
        provideClusterInfo=True,
    )
    connection = from_kubeconfig(kubeconfig(user), None)
    call(connection)
    call(connection)
    assert authorizations(server) == ["Bearer token"] * 2
    told = [json.loads(line) for line in (tmp_path / "runs").read_text().splitlines()]
    assert [each["spec"]["cluster"]["server"] for each in told] == [server.url] * runs


@pytest.mark.parametrize(
    ("script", "fields", "message"),
    [
        ("echo 'session\nexpired' >&2; exit 3", {}, "status 3: session expired"),
        ("echo hello", {}, "did not print an ExecCredential"),
        ("""echo '{"status": {}}'""", {}, "neither a token nor a certificate"),
        ("", {"command": "./absent"}, "cannot be run: No such file"),
    ],
)
def test_a_failing_plugin_is_named(kubeconfig, plugin, server, script, fields, message):
    with pytest.raises(Refused, match=f"credential plugin .*{message}"):
        call(from_kubeconfig(kubeconfig(plugin(script, **fields)), None))
    assert server.requests == []


def test_a_plugin_that_hangs_is_left_at_the_deadline(kubeconfig, plugin):
    with pytest.raises(TryLater, match="did not finish in time"):
        call(from_kubeconfig(kubeconfig(plugin("exec sleep 600")), None), seconds=0.3)


@pytest.mark.parametrize("source", ["kubeconfig", "plugin"])
def test_a_client_certificate_signs_in(kubeconfig, plugin, identity, tmp_path, source):
    me = Identity(tmp_path / "me.pem")
    status = {"clientCertificateData": me.pem, "clientKeyData": me.key}
    (tmp_path / "reply").write_text(json.dumps({"status": status}))
    stored = {"client-certificate-data": encoded(me.pem), "client-key-data": encoded(me.key)}
    user = stored if source == "kubeconfig" else plugin("cat ~/reply")
    with identity.serving(client=me) as server:
        call(from_kubeconfig(kubeconfig(user, server=server.url), None))
    assert authorizations(server) == [None]


def test_a_certificate_from_another_authority_is_refused(server, tmp_path):
    with pytest.raises(Untrusted, match=r"TLS certificate of https://127\S+ is not trusted"):
        call(from_token(server.url, Identity(tmp_path / "other.pem").pem, lambda: "t"))
    assert server.requests == []


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_a_certificate_for_another_name_needs_the_kubeconfig_to_say_so(kubeconfig, tmp_path):
    named = Identity(tmp_path / "named.pem", x509.DNSName("api.test"))
    with named.serving() as server:
        cluster = {"server": server.url, "certificate-authority-data": encoded(named.pem)}
        with pytest.raises(Refused, match="mismatch"):
            call(from_kubeconfig(kubeconfig({}, **cluster), None))
        for setting in ({"tls-server-name": "api.test"}, {"insecure-skip-tls-verify": True}):
            call(from_kubeconfig(kubeconfig({}, **cluster, **setting), None))
    assert len(server.requests) == 2


def test_a_server_that_speaks_no_tls_is_refused(identity):
    with FakeServer() as server, pytest.raises(Refused, match=r"TLS with \S+ failed"):
        server.finish_request = lambda request, address: (
            request.recv(4096),
            request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n"),
        )
        call(from_token(server.url.replace("http", "https"), identity.pem, lambda: "t"))


def test_an_unreachable_server_is_named(identity):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(TryLater) as raised:
            call(from_token(url, identity.pem, lambda: "t"))
    assert str(raised.value) == f"cannot reach the API server at {url}: Connection refused"


def test_the_kubeconfigs_proxy_carries_the_requests(kubeconfig):
    with FakeServer() as proxy, FakeServer() as server:
        through = {"server": server.url, "proxy-url": proxy.url}
        call(from_kubeconfig(kubeconfig({}, **through), None))
    assert (len(proxy.requests), len(server.requests)) == (1, 0)


def test_a_missing_kubeconfig_is_named(tmp_path):
    with pytest.raises(BadInput, match=r"no kubeconfig at ~/\.kube/config"):
        from_kubeconfig(None, None)
    with pytest.raises(BadInput, match=r"no kubeconfig at .*absent"):
        from_kubeconfig(str(tmp_path / "absent"), "https://127.0.0.1:9")
    with pytest.raises(BadInput, match="Is a directory"):
        from_kubeconfig(str(tmp_path), None)


SERVER = {"server": "https://127.0.0.1:9"}
SECRET = {"token": "hunter2"}
SOUND = config(SERVER, SECRET)
MALFORMED = [
    (b"", "empty"),
    (b"users:\n- token: hunter2: [", "not valid YAML or JSON: see line 2"),
    (b"\xff\xfe\x00", "not UTF-8 text"),
    (b"hunter2", "not laid out as a kubeconfig"),
    (b"[1, 2]", "not laid out as a kubeconfig"),
    (SOUND | {"current-context": ""}, "no current-context"),
    (SOUND | {"current-context": "other"}, "no context named 'other'"),
    (SOUND | {"clusters": []}, "no cluster named 'here'"),
    (SOUND | {"users": [{"name": "here", **SECRET}]}, "no user named 'here'"),
    (SOUND | {"users": [SECRET]}, "'name' key"),
    (config({}, SECRET), "has no server"),
    (config({"server": "ftp://127.0.0.1"}, SECRET), "http or https URL"),
    (config(SERVER | {"proxy-url": "socks5://me:hunter2@127.0.0.1:9"}, {}), "proxy's address"),
    (config(SERVER | {"certificate-authority": "absent.pem"}, SECRET), "absent.pem"),
    (config(SERVER | {"certificate-authority-data": "a"}, SECRET), "cannot be decoded"),
    (config(SERVER | {"certificate-authority-data": encoded("no")}, SECRET), "not a PEM"),
    (config(SERVER, {"client-certificate-data": encoded("no")}), "matching PEM pair"),
    (config(SERVER, {"tokenFile": "absent"}), "cannot read"),
    (config(SERVER, {"exec": {"apiVersion": "v1"}}), "exec section .*command"),
]


@pytest.mark.parametrize(("content", "message"), MALFORMED, ids=[each[1] for each in MALFORMED])
def test_a_malformed_kubeconfig_gets_one_line_that_quotes_no_secret(tmp_path, content, message):
    path = tmp_path / "config"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(BadInput, match=message) as raised:
        from_kubeconfig(str(path), None)
    assert "\n" not in str(raised.value)
    assert "hunter2" not in str(raised.value)
