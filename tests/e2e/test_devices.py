import pytest

from nodetide.sandbox.gpu_driver import DRIVER, TAGS, GpuDriver, claim_template, device_class, using
from nodetide.sandbox.instances import NodeProfile
from tests.support.live import FAST_SCALE_DOWN, deployment

CLAIMS = "/apis/resource.k8s.io/v1/resourceclaims"
NODE = NodeProfile(join_seconds=0, not_ready_seconds=0.5, gpu_driver=GpuDriver(seconds=1.5))


@pytest.fixture
def control_plane(start_control_plane):
    with start_control_plane(
        taints_new_nodes=True, more_controllers=["resourceclaim-controller"]
    ) as plane:
        yield plane


def test_claims_go_from_zero_by_tag_are_moved_and_come_back_from_what_was_learned(live):
    group = live.world.aws.add_group("gpus", instance_type="g5.12xlarge", tags=TAGS, node=NODE)
    # The tag declares no version, so only a node can have shown it.
    recent = f"device.attributes['{DRIVER}'].driverVersion.isGreaterThan(semver('550.0.0'))"
    templates = [
        claim_template("one"),
        claim_template("three", 3),
        claim_template("new", 1, recent),
    ]
    small = deployment("small", 2, **using(template="one"))
    large = deployment("large", 2, **using(template="three"))
    live.admin.apply([device_class(), *templates, large])

    def pools():
        allocations = (each.get("status", {}).get("allocation") for each in live.admin.list(CLAIMS))
        return sorted(d["pool"] for each in allocations if each for d in each["devices"]["results"])

    with live.nodetide(*FAST_SCALE_DOWN, "--watch-seconds=600", "--scan-interval=1s"):
        live.wait_for(lambda: len(live.running("large")) == 2)
        live.admin.apply([small])
        live.wait_for(lambda: len(live.running()) == 4)
        assert (len(group.launched), len(pools()), len(set(pools()))) == (2, 8, 2)

        live.delete([large])
        live.wait_for(lambda: len(live.nodes()) == 1 and len(live.running()) == 2)
        assert pools() == [live.nodes()[0]["metadata"]["name"]] * 2

        live.delete([small])
        live.wait_for(lambda: not live.nodes())

        live.admin.apply([deployment("choosy", 1, **using(template="new"))])
        live.wait_for(lambda: live.running("choosy"))

    assert len(group.launched) == 3
