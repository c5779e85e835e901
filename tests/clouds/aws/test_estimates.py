import pytest

from nodetide.model.resources import GIB, MIB
from tests.clouds.aws.stubbed import encoded, volume

DISK = "ephemeral-storage"
POD_ENI = "vpc.amazonaws.com/pod-eni"
UBUNTU = "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server"
NODE_CONFIG = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: "


def gib(node):
    return node.capacity[DISK] / GIB


@pytest.mark.parametrize(
    ("instance_type", "pods", "cpu", "mib"),
    [
        ("t3.medium", 17, 1930, 3246),
        ("m5.large", 29, 1930, 6903),
        ("m5.4xlarge", 234, 15890, 57691),
    ],
)
def test_allocatable_is_what_the_kubelet_leaves(aws, instance_type, pods, cpu, mib):
    aws.add_group("g", instance_type)

    allocatable = aws.node().allocatable

    assert (allocatable["pods"], allocatable["cpu"], allocatable["memory"] // MIB) == (
        pods,
        cpu,
        mib,
    )


@pytest.mark.parametrize(
    ("image", "user_data", "pods", "cpu"),
    [
        ("amazon-eks-node-1.32-v20250101", "", 17, 1930),
        ("ubuntu-eks/k8s_1.34/images/hvm-ssd-gp3/ubuntu-noble", "", 17, 1930),
        ("bottlerocket-aws-k8s-1.34", "", 17, 1930),
        ("hardened", "/etc/eks/bootstrap.sh prod", 17, 1930),
        ("hardened", NODE_CONFIG + "{}", 17, 1930),
        ("hardened", "# no kubeadm here\nnodeadm init", 17, 1930),
        ("hardened-weeks-ago", "", 110, 2000),
        ("al2023-ami-2023.9-kernel-6.1-x86_64", "./nodeup", 110, 2000),
        ("amazon-eks-node-al2023", "kubeadm join", 110, 2000),
        (UBUNTU, "sh install-k3s.sh --kubelet-arg=max-pods=200", 200, 2000),
        ("talos-v1.11", "machine: {type: worker, token: secret}", 110, 1950),
    ],
)
def test_eks_limits_and_reservations_need_a_sign_of_eks(aws, image, user_data, pods, cpu):
    aws.images["ami-1"]["Name"] = image
    aws.add_group("g", "t3.medium", data={"UserData": encoded(user_data)})

    allocatable = aws.node().allocatable

    assert (allocatable["pods"], allocatable["cpu"]) == (pods, cpu)


@pytest.mark.parametrize(
    ("instance_type", "ami_type", "count"),
    [
        ("m5.xlarge", "AL2023_x86_64_STANDARD", 18),
        ("c5.metal", "BOTTLEROCKET_x86_64", 107),
        ("t3.xlarge", "AL2023_x86_64_STANDARD", None),
        ("m4.xlarge", "AL2023_x86_64_STANDARD", None),
        ("m5.xlarge", "WINDOWS_CORE_2022_x86_64", None),
    ],
)
def test_branch_interfaces_are_possible_but_not_counted_on(aws, instance_type, ami_type, count):
    aws.add_node_group("g", instance_type, eks={"amiType": ami_type})

    (machine,) = aws.group().machines

    assert machine.margin.get(POD_ENI) == count
    assert POD_ENI not in machine.estimate.allocatable


def test_only_the_default_network_card_gives_pods_addresses(aws):
    aws.add_group("g", "p5.48xlarge")

    assert aws.node().allocatable["pods"] == 100


@pytest.mark.parametrize(
    ("names", "ami_type", "pods"),
    [
        (["m5.4xlarge"], "AL2023_x86_64_STANDARD", [110]),
        (["m5.16xlarge"], "AL2023_x86_64_STANDARD", [250]),
        (["m5.xlarge", "m5.large"], "AL2023_x86_64_STANDARD", [29, 29]),
        (["m5.4xlarge"], "CUSTOM", [234]),
    ],
)
def test_eks_caps_pods_unless_the_image_is_custom(aws, names, ami_type, pods):
    overrides = [{"InstanceType": name} for name in names]
    aws.add_node_group(overrides=overrides, eks={"amiType": ami_type})

    assert [each.estimate.allocatable["pods"] for each in aws.group().machines] == pods


@pytest.mark.parametrize(
    ("image", "user_data", "reserved_for"),
    [
        ("amazon-eks-node-al2023", NODE_CONFIG + "{kubelet: {config: {maxPods: 110}}}", 11),
        ("bottlerocket-aws-k8s-1.34", "[settings.kubernetes]\nmax-pods = 110", 110),
    ],
)
def test_only_bottlerocket_reserves_memory_for_a_raised_pod_limit(
    aws, image, user_data, reserved_for
):
    aws.images["ami-1"]["Name"] = image
    aws.add_group("g", "t4g.small", data={"UserData": encoded(user_data)})

    node = aws.node()

    assert node.allocatable["pods"] == 110
    assert node.capacity["memory"] - node.allocatable["memory"] == (355 + 11 * reserved_for) * MIB


def test_reservations_in_user_data_replace_the_defaults(aws):
    flags = "--kube-reserved=cpu=500m,memory=1Gi --system-reserved=cpu=100m,memory=1Gi"
    aws.add_group(data={"UserData": encoded(f"{flags} --eviction-hard=memory.available<1Gi")})

    node = aws.node()

    assert node.allocatable["cpu"] == 3400
    assert node.capacity["memory"] - node.allocatable["memory"] == 3 * GIB


def test_a_malformed_item_in_user_data_is_reported_and_the_others_are_kept(aws):
    aws.add_group(data={"UserData": encoded("--register-with-taints=a:Never,b:NoExecute")})

    (warning,) = aws.cloud().read_fleet().warnings

    assert "'a:Never' in its user data is skipped" in warning
    assert [str(taint) for taint in aws.node().taints] == ["b:NoExecute"]


def test_the_margin_reaches_a_real_node_but_not_the_nominal_size(aws):
    aws.add_group(data={"BlockDeviceMappings": [volume("xvda", 100)]})

    (machine,) = aws.group().machines

    allocatable = machine.estimate.allocatable
    best = {name: allocatable.get(name, 0) + n for name, n in machine.margin.items()}
    assert best.keys() == {"memory", DISK, POD_ENI}
    assert best[DISK] == pytest.approx(89 * GIB)
    assert 14.5 * GIB < best["memory"] < 15 * GIB


def test_the_root_volume_is_the_disk_whatever_its_place_in_the_list(aws):
    aws.add_group(data={"BlockDeviceMappings": [volume("sdf", 500), volume("xvda", 100)]})

    assert gib(aws.node()) == pytest.approx(99)
    assert aws.node().allocatable[DISK] / GIB == pytest.approx(99 * 0.9 - 1)


def test_without_a_size_the_node_group_and_then_the_image_give_the_disk(aws):
    aws.images["ami-1"]["BlockDeviceMappings"] = [volume("xvda", 30)]
    aws.add_node_group("managed", eks={"diskSize": 60})
    aws.add_group("plain", data={"BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": {}}]})

    sizes = [gib(group.machines[0].estimate) for group in aws.fleet().groups]

    assert sizes == pytest.approx([60, 30], rel=0.02)


def test_bottlerocket_keeps_pods_on_its_data_volume(aws):
    aws.add_node_group(
        eks={"amiType": "BOTTLEROCKET_x86_64"},
        data={"BlockDeviceMappings": [volume("xvda", 4), volume("xvdb", 50)]},
    )

    assert gib(aws.node()) == pytest.approx(49)


@pytest.mark.parametrize(("instance_type", "size"), [("m5d.xlarge", 138.3), ("m5.xlarge", 19.8)])
def test_striped_instance_store_is_the_disk_where_there_is_one(aws, instance_type, size):
    user_data = encoded(NODE_CONFIG + "{instance: {localStorage: {strategy: RAID0}}}")
    aws.add_group("g", instance_type, data={"UserData": user_data})

    assert gib(aws.node()) == pytest.approx(size, abs=0.1)


@pytest.mark.parametrize("image", ["ami-gone", "resolve:ssm:/aws/service/eks/amazon-linux-2023/id"])
def test_an_image_that_cannot_be_described_stops_nothing(aws, image):
    aws.add_group(data={"ImageId": image})

    assert gib(aws.node()) == pytest.approx(19.3, abs=0.6)


def test_a_deprecated_image_is_still_asked_for(aws):
    aws.add_group()
    aws.fleet()

    assert aws.sent("DescribeImages")[0]["IncludeDeprecated"] is True


@pytest.mark.parametrize(
    ("instance_type", "devices"),
    [
        ("m5.large", {}),
        ("g4dn.12xlarge", {"nvidia.com/gpu": 4}),
        ("g6f.large", {"nvidia.com/gpu": 1}),
        ("inf2.24xlarge", {"aws.amazon.com/neuron": 6, "aws.amazon.com/neuroncore": 12}),
    ],
)
def test_accelerators_need_no_tags(aws, instance_type, devices):
    aws.add_group("g", instance_type)

    assert {name: n for name, n in aws.node().allocatable.items() if "/" in name} == devices


@pytest.mark.parametrize(("maker", "name"), [("AMD", "amd.com/gpu"), ("Habana", "habana.ai/gaudi")])
def test_other_makers_gpus_are_not_nvidias(aws, maker, name):
    gpus = {"GpuInfo": {"Gpus": [{"Manufacturer": maker, "Count": 2}]}}
    aws.types["m5.xlarge"] = aws.types["m5.xlarge"] | gpus
    aws.add_group()

    assert {key: n for key, n in aws.node().allocatable.items() if "/" in key} == {name: 2}


def test_efa_counts_the_interfaces_that_the_template_attaches(aws):
    interfaces = [{"InterfaceType": kind} for kind in ("efa", "efa-only", "interface")]
    aws.add_group("g", "p4d.24xlarge", data={"NetworkInterfaces": interfaces})

    assert aws.node().allocatable["vpc.amazonaws.com/efa"] == 2


@pytest.mark.parametrize(("instance_type", "limit"), [("m5.large", 24), ("m7i.large", 31)])
def test_volumes_share_attachments_with_interfaces_on_older_types(aws, instance_type, limit):
    aws.add_group("g", instance_type)

    assert aws.node().volume_limits == {"ebs.csi.aws.com": limit}


def test_a_windows_group_is_not_offered_to_linux_pods(aws):
    aws.add_node_group("g", "m5.large", eks={"amiType": "WINDOWS_CORE_2022_x86_64"})

    node = aws.node()

    assert node.labels["kubernetes.io/os"] == "windows"
    assert node.labels["node.kubernetes.io/windows-build"] == "10.0.20348"
    assert node.allocatable["vpc.amazonaws.com/PrivateIPv4Address"] == 9


def test_a_managed_group_has_the_labels_that_eks_sets(aws):
    source = {"id": "lt-own", "version": "3"}
    aws.add_node_group("web", eks={"capacityType": "SPOT", "launchTemplate": source})

    labels = aws.node().labels

    assert {key.partition("/")[2]: labels[key] for key in labels if key.startswith("eks.")} == {
        "nodegroup": "web",
        "nodegroup-image": "ami-1",
        "capacityType": "SPOT",
        "sourceLaunchTemplateId": "lt-own",
        "sourceLaunchTemplateVersion": "3",
    }
    assert aws.group().capacity_type == "spot"
