"""Measures the built artifact's CPU time until its first call to the cluster.

The figure is the median of five starts, each of which finds its cluster through a replayed EKS.
"""

import base64
import ssl
import statistics
from collections.abc import Iterator

import msgspec
from botocore.httpsession import DEFAULT_CA_BUNDLE

from benchmarks.harness.bench import Bench
from benchmarks.harness.measuring import Measurement
from benchmarks.harness.replay import Replay
from benchmarks.inputs import objects

_STARTS = 5


def run(bench: Bench) -> Iterator[Measurement]:
    with objects.fleet(0) as (_account, aws), Replay(()) as cluster, Replay(()) as eks:
        described = {"endpoint": cluster.url, "certificateAuthority": {"data": _any_authority()}}
        eks.written["/clusters/bench"] = msgspec.json.encode({"cluster": described})
        environment = {**aws, "AWS_ENDPOINT_URL_EKS": eks.url, "NODETIDE_CLUSTER_NAME": "bench"}
        times = []
        for _ in range(_STARTS):
            with bench.function(environment, "--watch-seconds=0") as function:
                times.append(function.invoke().first_call_cpu)
    yield Measurement("to the first call", statistics.median(times), "CPU s", 1.25)


def _any_authority() -> str:
    trusted = ssl.create_default_context(cafile=DEFAULT_CA_BUNDLE)
    certificate = trusted.get_ca_certs(binary_form=True)[0]
    return base64.b64encode(ssl.DER_cert_to_PEM_cert(certificate).encode()).decode()
