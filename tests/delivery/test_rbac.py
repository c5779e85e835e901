import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from nodetide.clouds.protocol import ClusterAccess
from nodetide.cluster.client import connection
from nodetide.cluster.client.connection import from_kubeconfig
from nodetide.settings import parse_settings
from tests.cluster.fake_server import FakeServer, answer
from tests.support.waiting import eventually
from tools.deploy.rbac import apply
from tools.paths import RBAC_MANIFEST
from tools.rbac import manifests_for, text_for


def test_the_shipped_manifest_is_current():
    assert RBAC_MANIFEST.read_text() == text_for(parse_settings("")), "run python -m tools.rbac"


@pytest.mark.parametrize(("flags", "granted"), [("", False), ("--sleep-after=1h", True)])
def test_only_a_cluster_that_sleeps_lets_nodetide_delete_pods(flags, granted):
    rules = [
        rule for each in manifests_for(parse_settings(flags)) for rule in each.get("rules", ())
    ]

    assert any("pods" in r["resources"] and "delete" in r["verbs"] for r in rules) == granted


def test_the_bindings_and_the_flow_schemas_name_the_same_subjects():
    manifests = manifests_for(parse_settings("--namespace=scaling"), {"User": "function"})
    bindings = [each["subjects"] for each in manifests if "subjects" in each]
    leases, the_rest = [each["spec"]["rules"][0] for each in manifests if "spec" in each]

    assert [(each["kind"], each["name"]) for (each,) in bindings] == [("User", "function")] * 2
    assert leases["subjects"] == [{"kind": "User", "user": {"name": "function"}}]
    assert the_rest["subjects"] == leases["subjects"]
    assert leases["resourceRules"][0]["namespaces"] == ["scaling"]


def apply_a_role(url, answering, ca_pem=""):
    roles = {"name": "clusterroles", "kind": "ClusterRole", "namespaced": False}
    answering.fail("get", "v1", answer(200, {"resources": [roles]}))
    answering.fail("patch", "nodetide", answer(200, {}))
    apply(manifests_for(parse_settings(""))[:1], ClusterAccess(url, ca_pem, lambda: "t"), "prod")


def certificates_without_key_identifiers(file):
    """The authority's. The server's goes to `file`, with its key."""
    now, day = datetime.now(UTC), timedelta(days=1)
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))

    def issue(name, owner, extension):
        names = [x509.Name.from_rfc4514_string(f"CN={each}") for each in ("kubernetes", name)]
        builder = x509.CertificateBuilder(*names, owner.public_key(), 1, now - day, now + day)
        signed = builder.add_extension(extension, True).sign(signer, hashes.SHA256())
        return signed.public_bytes(Encoding.PEM)

    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    file.write_bytes(issue("kube-apiserver", key, address) + private)
    return issue("kubernetes", signer, x509.BasicConstraints(True, None)).decode()


def test_it_is_applied_to_a_cluster_whose_authority_has_no_key_identifiers(tmp_path, monkeypatch):
    # From this version, urllib3's own TLS context refuses such an authority.
    monkeypatch.setattr(urllib3.util.ssl_, "sys", SimpleNamespace(version_info=(3, 13)))
    authority = certificates_without_key_identifiers(tmp_path / "server.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")

    with FakeServer(tls) as server:
        with pytest.raises(urllib3.exceptions.SSLError, match="Missing Authority Key Identifier"):
            urllib3.PoolManager(ca_cert_data=authority, retries=False).request("GET", server.url)
        apply_a_role(server.url, server, authority)

    assert server.count("patch") == 1


def test_it_is_applied_through_the_environments_proxy(monkeypatch):
    monkeypatch.setattr(connection, "_is_loopback", lambda host: False)
    monkeypatch.setenv("no_proxy", "")

    with FakeServer() as proxy, FakeServer() as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        apply_a_role(server.url, proxy)

    assert (proxy.count("patch"), server.requests) == (1, [])


@pytest.mark.parametrize("subjects", [{"Group": "nodetide"}, {"User": "function"}])
def test_the_right_to_patch_pods_comes_after_its_policy_and_goes_with_the_flag(subjects):
    def optional(flags):
        manifests = manifests_for(parse_settings(flags), subjects)
        return [each for each in manifests if each["metadata"]["name"] == "nodetide-patch-pods"]

    policy, _, role, binding = optional("--patch-pods")
    (name,), (emptied,) = subjects.values(), optional("")

    assert f'"{name}"' in policy["spec"]["matchConditions"][0]["expression"]
    assert [each["name"] for each in binding["subjects"]] == [name]
    assert role["rules"][0] == {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "patch"]}
    assert emptied == role | {"rules": []}


@pytest.mark.parametrize(
    ("action", "answer"),
    [
        ("watch pods --all-namespaces", "yes"),
        ("patch nodes", "yes"),
        ("create pods --subresource=eviction -n shop", "yes"),
        ("update leases/cluster-autoscaler -n kube-system", "yes"),
        ("update configmaps/nodetide-state -n kube-system", "yes"),
        ("get configmaps/nodetide-prices -n kube-system", "yes"),
        ("delete pods -n shop", "no"),
        ("delete nodes", "no"),
        ("list secrets -n kube-system", "no"),
        ("update leases/kube-scheduler -n kube-system", "no"),
        ("update configmaps/aws-auth -n kube-system", "no"),
        ("create configmaps -n shop", "no"),
    ],
)
def test_the_shipped_role_allows_the_job_and_no_more(module_control_plane, action, answer):
    plane = module_control_plane
    kubectl = [plane.kubectl, "--kubeconfig", plane.kubeconfig, "--cache-dir", plane.directory]

    asked = subprocess.run(
        [*kubectl, "auth", "can-i", *action.split()], capture_output=True, text=True
    )

    assert asked.stdout.strip() == answer


@pytest.mark.parametrize(
    ("path", "level"),
    [
        (
            "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler",
            "leader-election",
        ),
        ("/api/v1/nodes", "workload-high"),
        ("/api/v1/namespaces/kube-system/configmaps/nodetide-state", "workload-high"),
    ],
)
def test_the_api_server_queues_nodetide_with_its_own_controllers(module_control_plane, path, level):
    plane = module_control_plane
    member = from_kubeconfig(str(plane.kubeconfig), None)
    headers = {"Authorization": member.authorization(10)}

    def matched():
        reply = member.pool.request("GET", plane.url + path, headers=headers)
        schemas = plane.admin.list("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas")
        return [
            (each["metadata"]["name"].split("-")[0], each["spec"]["priorityLevelConfiguration"])
            for each in schemas
            if each["metadata"]["uid"] == reply.headers["X-Kubernetes-PF-FlowSchema-UID"]
        ]

    eventually(lambda: matched() == [("nodetide", {"name": level})])
