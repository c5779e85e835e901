"""The least that any autoscaler could pay: a linear program in which pods and nodes divide."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from highspy import Highs, HighsModelStatus

from benchmarks.bill.bursts import Request
from nodetide.model.errors import BadInput


class NodeType(NamedTuple):
    allocatable: Request
    pods: int
    usd_per_hour: float


def lower_bound(pods: Sequence[Request], types: Sequence[NodeType]) -> float:
    """Dollars an hour, when a pod may be split among the types that could hold it whole."""
    program = Highs()  # type: ignore[no-untyped-call]
    program.silent()
    counts = Counter(pods)
    shares = [{pod: program.addVariable() for pod in counts if _holds(each, pod)} for each in types]
    for pod, count in counts.items():
        homes = [share[pod] for share in shares if pod in share]
        if not homes:
            raise BadInput(f"no instance type can hold a pod of {pod}")
        program.addConstr(program.qsum(homes) == count)
    for each, share in zip(types, shares, strict=True):
        nodes = program.addVariable(obj=each.usd_per_hour)
        for resource, amount in enumerate((*each.allocatable, each.pods)):
            used = program.qsum((*pod, 1)[resource] * part for pod, part in share.items())
            program.addConstr(used <= amount * nodes)
    program.run()
    if (status := program.getModelStatus()) != HighsModelStatus.kOptimal:
        raise ArithmeticError(
            f"the lower bound has no solution: {program.modelStatusToString(status)}"
        )
    return float(program.getObjectiveValue())


def _holds(node: NodeType, pod: Request) -> bool:
    return all(asked <= amount for asked, amount in zip(pod, node.allocatable, strict=True))
