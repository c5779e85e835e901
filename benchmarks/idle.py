"""Measures what one warm invocation asks of the API server and the cloud while nothing changes.

100 nodes are restored into the real control plane's etcd. Traffic is HTTP in both directions,
before encryption: AWS's grows with the instances, and Kubernetes' with the rate of change. The API
server audits nodetide's calls, and a watch is two audit events.

The first loop makes up to three calls for each kind, and the others read the open watches. A loop
that evicts or terminates voluntarily costs as many as the first. A cluster with a DeviceClass has
three more kinds, which takes a minute at 55 s just over the target of 100 calls.
"""

import json
import time
from collections.abc import Iterator

from benchmarks.harness.bench import PROGRESS_SECONDS, Bench
from benchmarks.harness.etcd import restore
from benchmarks.harness.measuring import Measurement
from benchmarks.inputs import objects

NODES = 100
WATCH_SECONDS = (0, 15, 30, 55)

_TIME_FOR_ONE_PASS = 25
_MOST_CALLS = 100
_OURS = {"users": ["nodetide"]}
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        _OURS | {"level": "Metadata", "resources": [{"resources": ["configmaps"]}]},
        _OURS | {"level": "Request", "verbs": ["get", "list", "watch"]},
        _OURS | {"level": "RequestResponse"},
    ],
}
"""The levels of Kubernetes' reference policy, on which EKS's is built."""


def run(bench: Bench) -> Iterator[Measurement]:
    folder = bench.new_folder()
    policy, log = folder / "policy.json", folder / "audit.log"
    policy.write_text(json.dumps(_AUDIT_POLICY))
    audit = f"--audit-policy-file={policy}", f"--audit-log-path={log}"
    with (
        objects.fleet(NODES) as (aws, cloud),
        bench.control_plane(*audit, schedules=False) as plane,
    ):
        restore(plane, objects.running(aws, bench.seed))
        environment = {**cloud, "KUBECONFIG": str(plane.kubeconfig)}
        for seconds in WATCH_SECONDS:
            with bench.function(environment, f"--watch-seconds={seconds}") as function:
                function.invoke(_TIME_FOR_ONE_PASS)
                # Between invocations etcd reports its progress, and so every kind has to catch up.
                time.sleep(PROGRESS_SECONDS * 2)
                before = log.stat().st_size
                warm = function.invoke()
                time.sleep(1)  # The ends of the watches are logged last.
            audited, case = log.read_bytes()[before:], f"{seconds} s"
            yield Measurement(
                f"{case}: Kubernetes calls", warm.kubernetes_calls, "", _MOST_CALLS + 1
            )
            yield Measurement(f"{case}: Kubernetes traffic", warm.kubernetes_bytes / 1000, "kB")
            yield Measurement(f"{case}: pages relisted", warm.list_pages, "", 1)
            yield Measurement(f"{case}: audit events", audited.count(b"\n"), "")
            yield Measurement(f"{case}: audit log", len(audited) / 1000, "kB")
            yield Measurement(f"{case}: AWS calls", warm.cloud_calls, "")
            yield Measurement(f"{case}: AWS traffic", warm.cloud_bytes / 1000, "kB")
            yield Measurement(f"{case}: CPU", warm.cpu, "CPU s")
            yield Measurement(f"{case}: duration", warm.seconds, "s")
