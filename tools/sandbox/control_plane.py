"""A real Kubernetes control plane on loopback, so that nothing depends on our idea of Kubernetes.

It has no kubelets: whoever uses it creates the Nodes and moves pods through their phases.
"""

import json
import secrets
import socket
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import urllib3
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from nodetide.cluster.client.connection import from_token
from nodetide.cluster.permissions import GROUP
from tools.admin import AdminClient, ApiError, Json
from tools.binaries import kubernetes_binaries
from tools.paths import RBAC_MANIFEST
from tools.sandbox.processes import ProcessDied, ProcessGroup

_CONTROLLERS = (
    "deployment,replicaset,replicationcontroller,daemonset,statefulset,job,"
    "disruption,garbagecollector,namespace,endpointslice"
)
_START_ATTEMPTS = 3
_TIMEOUT_SECONDS = 120


class ControlPlane:
    """etcd and the API server, with the scheduler and the controllers unless they are declined.

    `admin` and `admin_kubeconfig` may do anything. `kubeconfig` is a member of the group that
    the shipped RBAC binds, and may do nothing before `apply_rbac`. Logs go to `directory`.

    With `taints_new_nodes`, TaintNodesByCondition gives each new Node the not-ready taint, which
    only the stand-in kubelets lift.
    """

    admin: AdminClient
    etcd_url: str
    kubectl: Path
    url: str

    def __init__(
        self,
        directory: Path,
        *,
        scheduler: bool = True,
        scheduler_profiles: Sequence[Mapping[str, object]] = (),
        controllers: bool = True,
        more_controllers: Sequence[str] = (),
        taints_new_nodes: bool = False,
        etcd_flags: Sequence[str] = (),
        api_server_flags: Sequence[str] = (),
    ) -> None:
        self.directory = directory.resolve()
        self.admin_kubeconfig = self.directory / "admin.kubeconfig"
        self.kubeconfig = self.directory / "nodetide.kubeconfig"
        # The API server signs its own certificate, and appends the signer's to it.
        self.certificate_authority = self.directory / "apiserver.crt"
        self._scheduler, self._profiles = scheduler, scheduler_profiles
        self._controllers = ",".join((_CONTROLLERS, *more_controllers)) if controllers else ""
        self._taints_new_nodes = taints_new_nodes
        self._etcd_flags, self._api_server_flags = etcd_flags, api_server_flags

    def __enter__(self) -> Self:
        self._binaries = kubernetes_binaries()
        self.kubectl = self._binaries / "kubectl"
        self.directory.mkdir(parents=True, exist_ok=True)
        for _ in range(_START_ATTEMPTS - 1):
            try:
                return self._start()
            except ProcessDied as error:
                # Anyone may take a free port between our finding it and a child binding it.
                if "address already in use" not in str(error):
                    raise
        return self._start()

    def __exit__(self, *exception: object) -> None:
        self._running.close()

    def check(self) -> None:
        """Raise ProcessDied if one of its programs has stopped."""
        self._processes.check()

    def apply_rbac(self, manifest: Path = RBAC_MANIFEST) -> None:
        """Apply roles and their bindings, and return once the API server enforces them."""
        self.admin.apply(yaml.safe_load_all(manifest.read_text()))
        self._wait_for("the RBAC rules to take effect", lambda: self._granted(manifest))

    def apply_definitions(self, *definitions: Json) -> None:
        """Apply CRDs, and return once their objects can be listed."""
        self.admin.apply(definitions)
        self._wait_for("the CRDs to be served", lambda: all(map(self._serves, definitions)))

    def allows(self, **resource_attributes: str) -> bool:
        """Whether `kubeconfig` may do this: verb, group, resource, namespace, name and so on."""
        review = self.admin.create(
            "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            {"spec": {"groups": [GROUP], "resourceAttributes": resource_attributes}},
        )
        return bool(review["status"]["allowed"])

    def _serves(self, definition: Json) -> bool:
        spec = definition["spec"]
        version, plural = spec["versions"][0]["name"], spec["names"]["plural"]
        try:
            self.admin.get(f"/apis/{spec['group']}/{version}/{plural}")
        except ApiError as error:
            if error.status not in (404, 429):
                raise
            return False
        return True

    def _granted(self, manifest: Path) -> bool:
        roles = [each for each in yaml.safe_load_all(manifest.read_text()) if "rules" in each]
        return all(
            self.allows(
                verb=rule["verbs"][0],
                group=rule["apiGroups"][0],
                resource=rule["resources"][0],
                name=rule.get("resourceNames", [""])[0],
                namespace=role["metadata"].get("namespace", ""),
            )
            for role in roles
            for rule in role["rules"][:1]
        )

    def _start(self) -> Self:
        with ExitStack() as stack:
            data = stack.enter_context(tempfile.TemporaryDirectory(dir=self.directory))
            self._processes = stack.enter_context(ProcessGroup(self.directory))
            etcd_port, peer_port, api_port = free_ports(3)
            self.url = f"https://127.0.0.1:{api_port}"
            token = self._issue_tokens()
            self._start_etcd(data, etcd_port, peer_port)
            self._start_api_server(etcd_port, api_port)
            # The key is written once the certificate is complete.
            self._wait_for("a certificate", (self.directory / "apiserver.key").exists)
            authority = self.certificate_authority.read_text()
            self.admin = AdminClient(from_token(self.url, authority, lambda: token))
            stack.callback(self.admin.close)
            self._wait_for("the API server", self._api_server_ready)
            if self._scheduler:
                self._start_client("kube-scheduler", *self._profile_flags())
            if self._controllers:
                self._start_client("kube-controller-manager", f"--controllers={self._controllers}")
            self._running = stack.pop_all()
        return self

    def _issue_tokens(self) -> str:
        """Write the token file and both kubeconfigs, and return the administrator's token."""
        admin, user = secrets.token_hex(16), secrets.token_hex(16)
        _write_private(
            self.directory / "tokens.csv",
            f"{admin},admin,admin,system:masters\n{user},nodetide,nodetide,{GROUP}\n",
        )
        _write_private(self.admin_kubeconfig, self._kubeconfig(admin))
        _write_private(self.kubeconfig, self._kubeconfig(user))
        return admin

    def _kubeconfig(self, token: str) -> str:
        cluster = {"server": self.url, "certificate-authority": str(self.certificate_authority)}
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "sandbox", "cluster": cluster}],
                "users": [{"name": "user", "user": {"token": token}}],
                "contexts": [
                    {"name": "sandbox", "context": {"cluster": "sandbox", "user": "user"}}
                ],
                "current-context": "sandbox",
            }
        )

    def _start_etcd(self, data: str, port: int, peer_port: int) -> None:
        client, peer = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{peer_port}"
        self.etcd_url = client
        self._run(
            "etcd",
            f"--data-dir={data}",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
            # A lone member waits out one election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=100",
            *self._etcd_flags,
        )

    def _start_api_server(self, etcd_port: int, port: int) -> None:
        key = self.directory / "service-account.key"
        _write_private(key, _private_key())
        self._run(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            f"--cert-dir={self.directory}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-account-issuer={self.url}",
            "--allow-privileged",
            # Each of these waits for a controller that does not run here.
            "--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection"
            + ("" if self._taints_new_nodes else ",TaintNodesByCondition"),
            *self._api_server_flags,
        )

    def _profile_flags(self) -> list[str]:
        if not self._profiles:
            return []
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.admin_kubeconfig), "qps": -1},
            "profiles": self._profiles,
        }
        path = self.directory / "scheduler.json"
        path.write_text(json.dumps(config))
        return [f"--config={path}"]

    def _start_client(self, program: str, *flags: str) -> None:
        self._run(
            program,
            f"--kubeconfig={self.admin_kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=2000",
            "--kube-api-burst=4000",
            *flags,
        )

    def _run(self, program: str, *flags: str) -> None:
        # No environment: ETCD_* and proxy variables would redirect these programs.
        self._processes.start(program, [self._binaries / program, *flags], env={})

    def _api_server_ready(self) -> bool:
        try:
            self.admin.request("GET", "/readyz")
            for namespace in ("default", "kube-system"):
                self.admin.get(f"/api/v1/namespaces/{namespace}")
        except (ApiError, urllib3.exceptions.HTTPError):
            return False
        return True

    def _wait_for(self, what: str, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not done():
            self._processes.check()
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"timed out waiting for {what}; the logs are in {self.directory}"
                )
            time.sleep(0.1)


def free_ports(count: int) -> list[int]:
    """Distinct loopback ports that nobody was using a moment ago."""
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def _private_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    ).decode()


def _write_private(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)
