"""A Scenario with ProvisioningRequests, and the conditions that they may get."""

from msgspec.structs import replace

from nodetide.model.plan import DeleteRequest, Grow, UpdateRequest
from nodetide.model.pods import Pod
from nodetide.model.requests import PodSet, ProvisioningRequest
from tests.planning.builders import (
    Scenario,
    shape,
)
from tests.support.provisioning import ENABLE

WHOLE = shape(3, app="job")
"""One to a node."""
FOUND = {"Provisioned=True": "CapacityIsFound"}
PROVISIONED = {"Provisioned=True": "CapacityIsProvisioned"}
STARTING = {"Provisioned=False": "NodesAreStarting"}
NO_CAPACITY = {"Provisioned=False": "CapacityIsNotFound"}
FAILED = NO_CAPACITY | {"Failed=True": "CapacityIsNotFound"}


class RequestScenario(Scenario):
    def __init__(self, flags="", nodes=0, **group):
        super().__init__(f"{ENABLE} {flags}")
        self.requests, self.templates = {}, {}
        self.group(**group)
        for number in range(nodes):
            self.node(f"n{number}")

    def ask(self, name, class_name, *pod_sets, age=0, **fields):
        """Each pod set is a count of WHOLE pods, or a count with a shape."""
        sets = []
        for number, each in enumerate(pod_sets):
            count, pod_shape = each if isinstance(each, tuple) else (each, WHOLE)
            self.templates[f"default/{name}{number}"] = Pod("", f"{name}{number}", pod_shape)
            sets.append(PodSet(f"{name}{number}", count))
        self.requests[f"default/{name}"] = ProvisioningRequest(
            "default", name, name, class_name, tuple(sets), self.now - age, **fields
        )

    def world(self):
        world = super().world()
        requests = list(self.requests.values())
        cluster = replace(world.cluster, requests=requests, pod_templates=self.templates)
        return replace(world, cluster=cluster)

    def step(self, after=0, *, writes_arrive=True):
        self.now += after
        plan = self.plan()
        self.state = plan.state
        for action in plan.actions:
            if isinstance(action, Grow):
                self.resize(action.group, target=action.target)
            elif isinstance(action, UpdateRequest) and writes_arrive:
                before = self.requests[action.request].with_details(action.details)
                self.requests[action.request] = before.with_conditions(action.conditions)
            elif isinstance(action, DeleteRequest):
                del self.requests[action.request]
        return plan

    def told(self, name):
        conditions = self.requests[f"default/{name}"].conditions.values()
        return {f"{c.type}={c.status}": c.reason for c in conditions if c.type != "Accepted"}


def why(plan):
    return "\n".join(each.reason.message for each in plan.requests)
