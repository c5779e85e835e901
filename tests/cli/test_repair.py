from nodetide.runtime import bootstrap
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from tests.support.conditions import hang, set_condition

FLAGS = (DISCOVERY_FLAG, "--repair-nodes")


def test_the_commands_say_why_repair_stops_and_what_it_did(world, nodetide, monkeypatch):
    monkeypatch.setattr(bootstrap, "open_cluster", lambda *_, **__: world.cluster)
    monkeypatch.setattr(bootstrap, "SystemClock", lambda: world.clock)

    def says(*words):
        out = nodetide(*words, *FLAGS).out
        return " ".join(out.split())

    world.remove("web")
    dead, ill = world.aws.add_group("g", (2, 2, 2)).instances
    world.configure("--repair-nodes")
    world.settle()
    hang(world, dead)
    set_condition(world, ill.node_name, "KernelDeadlock", "True", minutes=5)
    world.invoke()
    stopped = "repair is stopped: 2 of the 2 nodes of group g are unhealthy"
    assert stopped in says("plan")
    assert stopped in says("status")
    assert stopped in says("explain", f"node/{dead.node_name}")
    assert "In 25m at the earliest, if it stays unhealthy" in says(
        "explain", f"node/{ill.node_name}"
    )

    set_condition(world, ill.node_name, "KernelDeadlock", "False")
    repaired = "it is being repaired for Ready=Unknown"
    assert repaired in says("plan")
    assert repaired in says("explain", f"node/{dead.node_name}")
    world.invoke()
    assert repaired in says("status")
    world.run(1, every=30)
    assert repaired in says("history")
