"""Asks the real kube-scheduler on which nodes each pending pod passes its filters.

The scheduler runs its default plugins, then shows an extender the nodes that passed. Ours turns
each down by name, so no pod is ever bound, and the names end up in the pod's condition.
"""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple

from nodetide.cluster.kinds import ALL_KINDS
from tools.binaries import kubernetes_binaries
from tools.sandbox.processes import ProcessGroup

FEATURE_GATES = "--feature-gates=DRAExtendedResource=true"
_LASTING = ("namespaces", "runtimeclasses")
_PATIENCE_SECONDS = 120


class Verdict(NamedTuple):
    nodes: set[str]
    message: str


class _Extender(BaseHTTPRequestHandler):
    def do_POST(self):
        names = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["NodeNames"]
        refused = {name: f"passed<{name}>" for name in names}
        self.send_response(200)
        self.end_headers()
        reply = {"NodeNames": [], "FailedAndUnresolvableNodes": refused}
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """The scheduler is ended in mid-call. Any other failure shows in a pod's condition."""


@contextmanager
def oracle_on(plane):
    """`plane` must have neither a scheduler nor controllers."""
    with _Server(("127.0.0.1", 0), _Extender) as server, ThreadPoolExecutor(4) as pool:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Oracle(plane, f"http://127.0.0.1:{server.server_port}", pool)
        finally:
            server.shutdown()


class Oracle:
    def __init__(self, plane, extender_url, pool):
        self._admin = plane.admin
        self._directory = plane.directory
        self._kubeconfig = plane.admin_kubeconfig
        self._pool = pool
        self._started = False
        self._configuration = plane.directory / "scheduler.json"
        connection = {"kubeconfig": str(plane.admin_kubeconfig), "qps": 2000, "burst": 4000}
        extender = {"urlPrefix": extender_url, "filterVerb": "filter", "nodeCacheCapable": True}
        configuration = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": connection,
            "leaderElection": {"leaderElect": False},
            "extenders": [extender | {"httpTimeout": f"{_PATIENCE_SECONDS}s"}],
        }
        self._configuration.write_text(json.dumps(configuration))

    def judge(self, scenario):
        """The objects as the API server holds them, and a verdict by name for each pending pod."""
        self._create(scenario)
        if scenario.get("resourceclaimtemplates"):
            self._wait_for_claims()
        objects = {name: self._admin.list(ALL_KINDS[name].path) for name in scenario}
        # With that gate, 1.34 lets any extended resource pass on a node that lacks it.
        verdicts = self._verdicts(*[FEATURE_GATES] if scenario.get("deviceclasses") else [])
        self._clear(objects)
        return objects, verdicts

    def _create(self, scenario):
        uids = {}

        def create(kind, obj):
            metadata = dict(obj["metadata"])
            deleted = metadata.pop("deletionTimestamp", None)
            if deleted:
                metadata["finalizers"] = ["example.com/hold"]
            owners = metadata.get("ownerReferences", ())
            metadata["ownerReferences"] = [each | {"uid": uids[each["name"]]} for each in owners]
            created = self._admin.create(_collection(kind, obj), obj | {"metadata": metadata})
            if kind == "pods":
                uids[metadata["name"]] = created["metadata"]["uid"]
            for consumer in obj.get("status", {}).get("reservedFor", ()):
                consumer["uid"] = uids[consumer["name"]]
            if "status" in obj and kind != "nodes":
                self._admin.patch(f"{_path(kind, obj)}/status", {"status": obj["status"]})
            if deleted:
                self._admin.delete(_path(kind, obj))

        lasting = _LASTING if scenario["namespaces"] and not self._started else ()
        self._started |= bool(lasting)
        for kind in (*lasting, *(kind for kind in scenario if kind not in _LASTING)):
            list(self._pool.map(create, [kind] * len(scenario[kind]), scenario[kind]))

    def _wait_for_claims(self):
        """The controller makes a claim from each template that a pod names."""
        flags = ["--controllers=resourceclaim-controller", f"--kubeconfig={self._kubeconfig}"]
        flags += ["--leader-elect=false", "--kube-api-qps=2000", "--kube-api-burst=4000"]
        with self._running("kube-controller-manager", *flags) as polls:
            for pods in polls:
                entries = (each for pod in pods for each in pod["spec"].get("resourceClaims", ()))
                made = sum(len(pod["status"].get("resourceClaimStatuses", ())) for pod in pods)
                if made == sum("resourceClaimTemplateName" in each for each in entries):
                    return

    @contextmanager
    def _running(self, program, *flags):
        """Gives the pending pods again and again."""

        def polls():
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while time.monotonic() < deadline:
                time.sleep(0.2)
                processes.check()
                yield self._admin.list("/api/v1/pods", fieldSelector="spec.nodeName=")
            raise TimeoutError(f"{program} left pods out; its log is in {self._directory}")

        with ProcessGroup(self._directory) as processes:
            command = [kubernetes_binaries() / program, *flags, "--secure-port=0"]
            processes.start(program, command, env={})
            yield polls()

    def _verdicts(self, *flags):
        """A new scheduler reads everything before it judges, so its view cannot lag."""
        with self._running("kube-scheduler", f"--config={self._configuration}", *flags) as polls:
            pods = next(some for some in polls if all(p["status"].get("conditions") for p in some))
        return {pod["metadata"]["name"]: _verdict(pod) for pod in pods}

    def _clear(self, objects):
        collections = set()
        for kind in objects.keys() - _LASTING:
            for obj in objects[kind]:
                collections.add(_collection(kind, obj))
                if obj["metadata"].get("finalizers"):
                    self._admin.patch(_path(kind, obj), {"metadata": {"finalizers": None}})
        list(
            self._pool.map(lambda path: self._admin.delete(path, gracePeriodSeconds=0), collections)
        )


def _verdict(pod):
    (condition,) = pod["status"]["conditions"]
    is_refused = condition["reason"] == "Unschedulable"
    assert is_refused or "CEL runtime error" in condition["message"], condition
    return Verdict(set(re.findall(r"passed<(.+?)>", condition["message"])), condition["message"])


def _collection(kind, obj):
    namespace = obj["metadata"].get("namespace")
    api = ALL_KINDS[kind].api
    return f"{api}/namespaces/{namespace}/{kind}" if namespace else f"{api}/{kind}"


def _path(kind, obj):
    return f"{_collection(kind, obj)}/{obj['metadata']['name']}"
