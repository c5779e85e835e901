import pytest

from nodetide.model.keys import ZONE
from nodetide.sandbox import manifests
from nodetide.sandbox.embedded import EmbeddedWorld

TERM = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "db"}}}
APART = {
    "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": TERM}]
}
SPREAD = manifests.spread("db", ZONE, whenUnsatisfiable="ScheduleAnyway")


@pytest.mark.parametrize(
    "spec", [{"affinity": {"podAntiAffinity": APART}}, {"topologySpreadConstraints": [SPREAD]}]
)
def test_replicas_that_prefer_to_run_apart_are_consolidated_onto_a_node_in_each_zone(spec):
    flags = ("--replace-min-node-age=0s", "--replace-max-disruption=100")
    with EmbeddedWorld("--replace-with-cheaper", "--scale-down-unneeded-time=0s", *flags) as world:
        for zone in "ab":
            world.aws.add_group(
                f"expensive-{zone}", (0, 1, 1), instance_type="m5.4xlarge", zones=zone
            )
            world.aws.add_group(f"cheap-{zone}", instance_type="r5.2xlarge", zones=zone)
        world.settle()
        expensive = [*world.node_names("expensive-a"), *world.node_names("expensive-b")]
        world.deploy("db", 2, on=expensive, cpu="1", memory="40Gi", **spec)

        world.run(14, every=30)

        cheap = [*world.node_names("cheap-a"), *world.node_names("cheap-b")]
        assert sorted(pod.node_name for pod in world.pods("db")) == sorted(cheap)
