"""The simulated OCI, with the services that only the deployed function and `make` call."""

import json

from nodetide.runtime.bootstrap import SystemClock
from nodetide.sandbox.oci.api import Reply
from nodetide.sandbox.oci.replies import (
    COMPARTMENT,
    ENDPOINT_SECURITY_GROUP,
    ENDPOINT_SUBNET,
    TENANCY,
)
from nodetide.sandbox.oci.simulated import SimulatedOci

SUBNET = "ocid1.subnet.oc1.phx.functions"
PARENT = "ocid1.compartment.oc1..parent"
_JSON = {"content-type": "application/json"}


def tcp(port, **peer):
    return {
        "protocol": "6",
        "tcpOptions": {"destinationPortRange": {"min": port, "max": port}},
    } | peer


def _subnet(name, block, security_list):
    return {
        "id": name,
        "vcnId": "vcn",
        "cidrBlock": block,
        "prohibitPublicIpOnVnic": True,
        "routeTableId": "routes",
        "securityListIds": [security_list],
    }


def _json(value, status=200):
    return Reply(status, _JSON, json.dumps(value).encode())


class Tenancy(SimulatedOci):
    """Its OKE cluster is a local control plane."""

    def __init__(self, plane):
        super().__init__(SystemClock())
        self.api.endpoints = {"privateEndpoint": plane.url.removeprefix("https://")}
        self.api.ca_pem = plane.certificate_authority.read_text()
        self.metrics = []
        self.invocations = []
        self.answers = []
        """The function's next answers, before it settles on a success."""
        self.refuses = False
        """Whether Monitoring and Functions answer as they do without a policy."""
        self.retry_ms = lambda: 7_200_000
        self.resources = {
            SUBNET: _subnet(SUBNET, "10.0.1.0/24", "outward"),
            ENDPOINT_SUBNET: _subnet(ENDPOINT_SUBNET, "10.0.0.0/28", "inward"),
            ENDPOINT_SECURITY_GROUP: [],
            "routes": {"routeRules": [{"networkEntityId": "ocid1.servicegateway.oc1.phx.a"}]},
            "outward": {"egressSecurityRules": [{"protocol": "all", "destination": "0.0.0.0/0"}]},
            "inward": {"ingressSecurityRules": [tcp(6443, source="10.0.0.0/16")]},
            COMPARTMENT: {"compartmentId": PARENT},
            PARENT: {"compartmentId": TENANCY},
        }
        """By id. A network security group is its rules."""

    def serve(self, method, path, query, headers, body):
        name = [*path.split("/"), ""][3]
        if name in self.resources:
            found = self.resources[name]
            if path.endswith("/securityRules"):
                found = [each for each in found if each["direction"] == query["direction"]]
            return _json(found)
        if "/subscriptions/" in path:
            policy = {"backoffRetryPolicy": {"maxRetryDuration": self.retry_ms()}}
            return _json({"deliverPolicy": json.dumps(policy)})
        if not path.endswith(("/20180401/metrics", "/actions/invoke")):
            return super().serve(method, path, query, headers, body)
        if self.refuses:
            return _json({"code": "NotAuthorizedOrNotFound", "message": "No."}, 404)
        if path.endswith("/metrics"):
            self.metrics += json.loads(body)["metricData"]
            return _json({"failedMetricsCount": 0, "failedMetrics": []})
        self.invocations.append((name, json.loads(body)))
        return _json(
            *(self.answers.pop(0) if self.answers else [{"passes": 1, "usable_groups": 1}])
        )
