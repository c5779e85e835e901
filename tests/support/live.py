"""Real `nodetide run` processes on a live world, and what tests ask of its cluster."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from nodetide.sandbox import manifests
from nodetide.sandbox.objects import is_deleting, is_ready
from tools.admin import ApiError

NODETIDE = Path(sys.executable).with_name("nodetide")
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler"
FAST_SCALE_DOWN = (
    "--scale-down-unneeded-time=1s",
    "--scale-down-delay-after-add=0s",
    "--node-delete-delay-after-taint=1s",
    "--unremovable-node-recheck-timeout=0s",
)
_TIMEOUT_SECONDS = 180


def deployment(name, replicas, **pod):
    return manifests.workload(name, replicas, kind="Deployment", **pod)


def is_unschedulable(pod):
    return any(c.get("reason") == "Unschedulable" for c in pod["status"].get("conditions", ()))


class Driver:
    def __init__(self, world, log):
        self.world = world
        self.admin = world.plane.admin
        self._log = log
        self._log.touch()
        # Processes start much sooner with compiled modules, which may be turned off.
        caching = {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(log.parents[1] / "pyc"),
        }
        self._environment = os.environ | world.environment | caching

    @property
    def log(self):
        """What every process so far has printed."""
        return self._log.read_text()

    @contextmanager
    def nodetide(self, *flags):
        """A `nodetide run` under the shipped RBAC, which ends by SIGKILL and in no other way."""
        with self._log.open("ab") as log:
            process = subprocess.Popen(
                [NODETIDE, "run", *self.world.flags, *flags],
                env=self._environment,
                stdout=log,
                stderr=log,
            )
        try:
            yield process
        finally:
            process.kill()
            assert process.wait() == -signal.SIGKILL, self.log

    def once(self):
        """What a whole `nodetide run --once` logs."""
        command = [NODETIDE, "run", "--once", *self.world.flags]
        ended = subprocess.run(command, env=self._environment, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return ended.stderr

    def output_of(self, *words):
        command = [NODETIDE, *words, "-o", "json", *self.world.flags]
        return subprocess.run(command, env=self._environment, capture_output=True, text=True).stdout

    def lifecycle(self, event, *flags):
        """What the lifecycle function returns, from a process of its own."""
        command = [NODETIDE, "invoke", "lifecycle", "-", *self.world.flags, *flags]
        with self._log.open("ab") as log:
            sent = json.dumps(event).encode()
            ended = subprocess.run(
                command, env=self._environment, input=sent, stdout=subprocess.PIPE, stderr=log
            )
        assert ended.returncode == 0, self.log
        return json.loads(ended.stdout)

    def one_pass(self, *flags):
        """A new process runs one loop, and is killed while it waits for the next invocation."""
        before = self.lease()
        with self.nodetide("--watch-seconds=0", *flags) as process:
            self.wait_for(
                lambda: (
                    process.poll() is not None
                    or ((lease := self.lease()) != before and not lease.get("holderIdentity"))
                )
            )

    def passes_until(self, done, *flags):
        self.wait_for(done, meanwhile=lambda: self.one_pass(*flags))

    def wait_for(self, done, meanwhile=lambda: time.sleep(0.1)):
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not done():
            self.world.check()
            assert time.monotonic() < deadline, f"timed out at sizes {self.sizes()}:\n{self.log}"
            meanwhile()

    def lease(self):
        try:
            return self.admin.get(LEASE)["spec"]
        except ApiError as error:
            assert error.status == 404
            return {}

    def sizes(self):
        return {name: group.desired for name, group in self.world.account.groups.items()}

    def nodes(self):
        return self.admin.list("/api/v1/nodes")

    def pods(self, app=None):
        return self.admin.list("/api/v1/pods", labelSelector=f"app={app}" if app else "")

    def running(self, app=None):
        return [pod for pod in self.pods(app) if is_ready(pod) and not is_deleting(pod)]

    def pending(self, app=None):
        return list(filter(is_unschedulable, self.pods(app)))

    def changes_since(self, path, version):
        """Each object of a collection after each change, as the API server recorded it."""
        query = f"?watch=1&resourceVersion={version}&timeoutSeconds=1"
        events = list(map(json.loads, self.admin.request("GET", path + query).splitlines()))
        assert all(event["type"] != "ERROR" for event in events), events[-1]
        return [event["object"] for event in events]

    def set_budget(self, app, unavailable):
        budget = manifests.budget(app, maxUnavailable=unavailable)
        self.admin.apply([budget])

        def is_current():
            stored = self.admin.get(self.admin.path_of(budget))
            return stored["status"].get("observedGeneration") == stored["metadata"]["generation"]

        self.wait_for(is_current)

    def delete(self, items):
        for manifest in items:
            self.admin.delete(self.admin.path_of(manifest))
