"""What a group's next node is expected to offer, before and after a real one has shown it."""

import base64
import gzip
import json

import pytest
import yaml

from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from nodetide.sandbox.instances import NodeProfile
from tests.support.embedded import BIG, QUICK, launches, occupy, resizes, why_pending

POD_ENI = {"vpc.amazonaws.com/pod-eni": "1"}
TRUNKING = NodeProfile(pod_eni=True)
TWINS = {"m5.xlarge": None, "m5a.xlarge": None}
FUSE = "smarter-devices/fuse"
NODEUP = "#!/bin/bash\n./nodeup --install-systemd-unit --conf=/opt/kops/conf/kube_env.yaml\n"


def change_template(world, name, **data):
    template = {"LaunchTemplateName": f"{name}-nodes"}
    reply = world.aws.call("ec2", "DescribeLaunchTemplateVersions", **template)
    data = reply["LaunchTemplateVersions"][-1]["LaunchTemplateData"] | data
    world.aws.call("ec2", "CreateLaunchTemplateVersion", LaunchTemplateData=data, **template)


def image(world, name):
    return world.aws.call("ec2", "RegisterImage", Name=name)["ImageId"]


def test_a_pod_with_a_security_group_wakes_an_empty_group_that_can_trunk(world):
    """https://github.com/kubernetes/autoscaler/issues/6021"""
    late = NodeProfile(pod_eni=True, gpu_seconds=25)
    world.aws.add_group("burstable", instance_type="t3.xlarge", node=late)
    world.aws.add_group("a", node=late)
    world.aws.add_group("b", node=late)
    world.deploy("app", limits=POD_ENI)
    world.run(3)

    assert launches(world) == {"burstable": 0, "a": 1, "b": 0}
    assert world.running("app")


def test_where_security_groups_for_pods_are_off_one_node_shows_it_for_good(world):
    world.configure(*QUICK)
    world.aws.add_group("g", mixed=TWINS)
    world.deploy("app", 5, limits=POD_ENI)
    world.run(6, every=30)
    world.run(150, every=900)

    assert launches(world) == {"g": 1}
    assert world.sizes() == {"g": 0}
    assert "pod-eni" in why_pending(world)


@pytest.mark.parametrize(
    ("node", "wanted"),
    [
        pytest.param(TRUNKING, POD_ENI, id="branch interfaces"),
        pytest.param(NodeProfile(allocatable={FUSE: "20"}), {FUSE: "1"}, id="a device plugin"),
        pytest.param(
            NodeProfile(allocatable={"hugepages-2Mi": "2Gi"}),
            {"hugepages-2Mi": "1Gi"},
            id="huge pages",
        ),
    ],
)
def test_what_one_type_offers_is_expected_of_the_groups_other_types(world, node, wanted):
    """https://github.com/kubernetes/autoscaler/issues/6021"""
    group = world.aws.add_group("g", (0, 1, 10), mixed=TWINS, node=node)
    occupy(world, world.node_names())
    group.next_types = ["m5a.xlarge"] * 6
    world.deploy("app", 6, cpu=BIG, limits=wanted)
    world.run(2)

    assert resizes(world) == [("g", 7)]
    assert len(world.running("app")) == 6


def test_a_raised_pod_limit_holds_for_every_type_after_the_group_is_back_at_zero(world):
    world.configure(*QUICK)
    types = {"t3.large": None, "t3.medium": None}
    prefixes = NodeProfile(allocatable={"pods": "110"})
    group = world.aws.add_group("g", (0, 1, 10), mixed=types, node=prefixes)
    world.run(5, every=30, until=lambda: not world.nodes())
    group.next_types = ["t3.medium"]
    world.deploy("app", 60, cpu="10m", memory="8Mi")
    world.run(1.5, every=30)

    assert resizes(world) == [("g", 1)]
    assert len(world.running("app")) == 60


def test_reservations_seen_on_one_type_keep_a_smaller_type_from_being_counted_on(world):
    types = {"m5.2xlarge": None, "m5.xlarge": None}
    hidden = NodeProfile(reserved={"cpu": "1"})
    group = world.aws.add_group("g", (0, 1, 10), mixed=types, node=hidden)
    occupy(world, world.node_names(), cpu="7")
    group.next_types = ["m5.xlarge"] * 9
    world.deploy("app", 4, cpu="1800m")
    world.run(2)

    assert resizes(world) == [("g", 5)]
    assert len(world.running("app")) == 4


def test_a_device_that_only_nodes_of_an_earlier_template_show_earns_a_trial(world):
    world.aws.add_group("g", (0, 1, 10), node=NodeProfile(allocatable={FUSE: "20"}))
    occupy(world, world.node_names())
    world.invoke()
    change_template(world, "g", ImageId=image(world, "amazon-eks-node-al2023-newer"))
    world.clock.sleep(60)
    world.deploy("app", 3, cpu=BIG, limits={FUSE: "1"})
    world.run(3)

    assert resizes(world) == [("g", 2), ("g", 4)]
    assert len(world.running("app")) == 3


@pytest.mark.parametrize("user_data", [NODEUP, ""], ids=["kOps", "no user data"])
def test_a_group_that_is_not_bootstrapped_by_eks_has_the_kubelets_pod_limit(world, user_data):
    plain = NodeProfile(eks_bootstrap=False)
    world.aws.add_group("g", instance_type="t3.medium", user_data=user_data, node=plain)
    change_template(world, "g", ImageId=image(world, "ubuntu-noble-24.04-amd64-server"))
    world.deploy("app", 60, cpu="10m", memory="8Mi")
    world.run(1.5, every=30)

    assert launches(world) == {"g": 1}
    assert len(world.running("app")) == 60


def test_a_pod_limit_that_was_estimated_too_high_costs_one_more_scale_up(world):
    """kOps with the VPC CNI, which its user data does not tell."""
    addressed = NodeProfile(eks_bootstrap=False, allocatable={"pods": "17"})
    world.aws.add_group("g", instance_type="t3.medium", user_data=NODEUP, node=addressed)
    world.deploy("app", 40, cpu="10m", memory="8Mi")
    world.run(3, every=30)

    assert resizes(world) == [("g", 1), ("g", 3)]
    assert len(world.running("app")) == 40


def test_an_oci_pools_kubelet_flags_are_found_in_an_encoded_file_of_its_cloud_config():
    script = b"#!/bin/bash\nbash oke-init.sh --kubelet-extra-args '--max-pods=20'"
    file = {"encoding": "gz+b64", "content": base64.b64encode(gzip.compress(script)).decode()}
    user_data = f"#cloud-config\n{yaml.safe_dump({'write_files': [file]})}"
    with EmbeddedOciWorld() as world:
        world.oci.add_pool("g", user_data=user_data)
        world.deploy("app", 50, cpu="10m", memory="8Mi")
        world.invoke()

        assert world.sizes() == {"g": 3}


def test_eksctls_reservations_rule_out_a_group_whose_nodes_would_be_too_small(world):
    each = {"cpu": "500m", "memory": "1Gi"}
    extra = json.dumps({"kubeReserved": each, "systemReserved": each})
    files = [{"path": "/etc/eksctl/kubelet-extra.json", "content": extra}]
    packed = gzip.compress(f"#cloud-config\n{yaml.safe_dump({'write_files': files})}".encode())
    node = NodeProfile(reserved={"cpu": "1", "memory": "2Gi"})
    for name in ("xlarge", "2xlarge"):
        world.aws.add_group(name, instance_type=f"m5.{name}", node=node)
        change_template(world, name, UserData=base64.b64encode(packed).decode())
    world.deploy("app", 3, cpu="3500m")
    world.run(2)

    assert launches(world) == {"xlarge": 0, "2xlarge": 2}
    assert len(world.running("app")) == 3


def test_a_type_not_seen_before_gets_time_to_advertise_what_the_others_do(world):
    late = NodeProfile(pod_eni=True, gpu_seconds=45)
    group = world.aws.add_group("g", (0, 1, 20), mixed=TWINS, node=late)
    occupy(world, world.node_names())
    group.next_types = ["m5a.xlarge"] * 9
    world.deploy("app", 3, cpu=BIG, limits=POD_ENI)
    world.run(3)

    assert resizes(world) == [("g", 4)]
    assert len(world.running("app")) == 3


def test_a_cap_on_a_large_types_pods_raises_no_small_types_limit(world):
    """EKS's calculator gives the lesser of 110 and the type's addresses."""
    types, capped = {"m5.4xlarge": None, "m5.large": None}, NodeProfile(allocatable={"pods": "110"})
    group = world.aws.add_group("g", (0, 1, 20), mixed=types, node=capped)
    occupy(world, world.node_names(), cpu="15800m")
    world.invoke()
    group.node, group.next_types = NodeProfile(), ["m5.large"] * 20
    world.deploy("app", 100, cpu="15m", memory="8Mi")
    world.run(4, every=30)

    assert len(resizes(world)) == 1


@pytest.mark.parametrize("user_data", ["", "#!/bin/bash\naws s3 cp s3://corp/join.sh - | bash\n"])
def test_on_eks_an_image_that_tells_nothing_has_its_reservations(world, user_data):
    world.configure("--cluster-name=sandbox")
    for name, size in (("small", "m5.xlarge"), ("big", "m5.2xlarge")):
        world.aws.add_group(name, instance_type=size, user_data=user_data)
        change_template(world, name, ImageId=image(world, f"corp-hardened-al2023-{name}"))
    world.deploy("app", 3, cpu="4")
    world.run(4, every=30)

    assert launches(world) == {"small": 0, "big": 3}
