from nodetide.model.nodes import Node, NodeShape
from nodetide.model.selectors import Taint
from nodetide.planning.inventory.readiness import why_unfinished
from nodetide.settings import Settings

EXPECTED = NodeShape(taints=(Taint("nvidia.com/gpu"),))


def why_starting(taint):
    node = Node("new", NodeShape(taints=(taint,)))
    return why_unfinished(node, EXPECTED, 10, Settings(), at_work=False)


def test_an_expected_taint_with_another_value_does_not_keep_a_node_starting():
    assert why_starting(Taint("nvidia.com/gpu", "present")) is None


def test_an_unexpected_taint_keeps_a_young_node_starting():
    assert "example.com/booting may be temporary" in why_starting(Taint("example.com/booting"))
