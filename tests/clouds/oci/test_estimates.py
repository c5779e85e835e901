import base64
import csv
import gzip
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText

import pytest

from nodetide.model import keys
from nodetide.model.resources import CPU, DISK, GIB, MEMORY, PODS, parse_amount
from nodetide.model.selectors import Taint
from nodetide.sandbox.oci.instances import PREEMPTIBLE, SHAPES
from nodetide.sandbox.oci.oke_nodes import registration
from nodetide.settings.prices import parse_price_list
from tests.support.data import DATA, needs_data

A, B = Taint("a", "1", "NoSchedule"), Taint("b", "", "NoExecute")
BOOT = "#!/bin/bash\n# --register-with-taints=old:NoSchedule\nbash /var/run/oke-init.sh "


def machine(tenancy, **pool):
    tenancy.add_pool("a", **pool)
    (only,) = tenancy.group().machines
    return only


@pytest.mark.parametrize(
    ("shape", "cpus", "arch", "gpus"),
    [
        ("VM.Standard.A1.Flex", 5, "arm64", 0),
        ("VM.Standard.A2.Flex", 10, "arm64", 0),
        ("VM.Standard.E4.Flex", 10, "amd64", 0),
        ("BM.Standard.A1.160", 160, "arm64", 0),
        ("VM.Standard2.4", 8, "amd64", 0),
        ("VM.GPU.A10.1", 30, "amd64", 1),
        ("BM.GPU4.8", 128, "amd64", 8),
    ],
)
def test_a_shape_on_any_page_gives_its_cpus_and_gpus(tenancy, kind, shape, cpus, arch, gpus):
    tenancy.quirks.page_size = 3

    node = machine(tenancy, kind=kind, shape=shape, ocpus=5, memory_gb=32).estimate

    assert node.capacity[CPU] == cpus * 1000
    assert (node.labels[keys.ARCH], node.labels[keys.INSTANCE_TYPE]) == (arch, shape)
    assert node.allocatable.get("nvidia.com/gpu", 0) == gpus
    assert node.taints == (Taint("nvidia.com/gpu", "present", "NoSchedule"),) * bool(gpus)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_stand_in_node_lies_between_the_estimate_and_its_margin(tenancy, shape):
    estimated = machine(tenancy, size=(0, 1, 1), shape=shape, labels={"app": "web"})
    real = registration(tenancy.instances()[0])

    assert estimated.estimate.labels.items() <= real.labels.items()
    for name in (CPU, MEMORY, DISK, PODS):
        least = estimated.estimate.allocatable[name]
        most = least + estimated.margin.get(name, 0)
        assert least <= parse_amount(name, real.allocatable[name]) <= most, name


@needs_data
@pytest.mark.parametrize(
    ("shape", "pool"),
    [
        ("VM.Standard.E5.Flex", {"memory_gb": 32, "native_pods": 31, "boot_volume_gb": 128}),
        ("VM.Standard.E4.Flex", {"memory_gb": 16, "boot_volume_gb": 500}),
    ],
)
def test_real_nodes_lie_between_the_estimate_and_its_margin(tenancy, shape, pool):
    with (DATA / "observed-nodes.csv").open() as file:
        (row,) = (row for row in csv.DictReader(file) if row["instance_type"] == shape)

    estimated = machine(tenancy, shape=shape, ocpus=8, **pool)

    for name in (CPU, MEMORY, DISK, PODS):
        least = estimated.estimate.allocatable[name]
        seen = parse_amount(name, row[f"allocatable_{name.replace('-', '_')}"])
        assert least <= seen <= least + estimated.margin.get(name, 0), name


@pytest.mark.parametrize(
    ("pool", "least", "most"),
    [
        ({}, 26.1, 90),
        ({"user_data": "#!/bin/bash\n/usr/libexec/oci-growfs -y"}, 73.8, 90),
        ({"tags": {"cluster-autoscaler/node-ephemeral-storage": "60Gi"}}, 60, 60),
    ],
)
def test_a_boot_volume_counts_only_once_grown_and_the_tag_wins(tenancy, pool, least, most):
    estimated = machine(tenancy, boot_volume_gb=100, **pool)

    sure = estimated.estimate.allocatable[DISK]
    assert sure / GIB == pytest.approx(least)
    assert (sure + estimated.margin.get(DISK, 0)) / GIB == pytest.approx(most)


@pytest.mark.parametrize(
    ("pool", "pods"),
    [
        ({"ocpus": 1}, 110),
        ({"ocpus": 2, "native_pods": 110}, 31),
        ({"ocpus": 4, "native_pods": 110}, 93),
        ({"ocpus": 8, "native_pods": 40}, 40),
        ({"metadata": {"kubelet-extra-args": "--max-pods=20"}}, 20),
    ],
)
def test_the_pod_limit_follows_the_network_and_the_vnics(tenancy, pool, pods):
    assert machine(tenancy, **pool).estimate.allocatable[PODS] == pods


@pytest.mark.parametrize(
    ("script", "cpu"),
    [
        ("kubeadm join 10.0.0.1:6443", 4000),
        ("systemctl start rke2-agent", 4000),
        ("k3s agent --kubelet-arg=kube-reserved=cpu=500m", 3500),
        ("# not kubeadm\ntrue", 3815),
        (f"{BOOT}\nrm -f /usr/bin/kubeadm", 3815),
    ],
)
def test_only_okes_bootstrap_has_okes_reservations(tenancy, script, cpu):
    assert machine(tenancy, user_data=script).estimate.allocatable[CPU] == cpu


def test_the_kubelets_own_reservations_replace_okes(tenancy):
    arguments = "--kube-reserved=cpu=500m --system-reserved=cpu=250m"

    node = machine(tenancy, metadata={"kubelet-extra-args": arguments}).estimate

    assert node.allocatable[CPU] == 3250


def test_an_eviction_threshold_replaces_the_default(tenancy):
    arguments = "--eviction-hard=nodefs.available<1Gi"

    node = machine(tenancy, metadata={"kubelet-extra-args": arguments}).estimate

    assert node.capacity[DISK] - node.allocatable[DISK] == GIB


@pytest.mark.parametrize(
    "arguments",
    [
        "--register-with-taints=a=1:NoSchedule,b:NoExecute",
        "--register-with-taints a=1:NoSchedule,b=:NoExecute --v=2",
        "--register-with-taints=,a=1:NoSchedule,,b:NoExecute, --v=2",
        "--register-with-taints=   a=1:NoSchedule,b:NoExecute",
        "--register-with-taints='a=1:NoSchedule, b:NoExecute'",
        "--register-with-taints \\\n  a=1:NoSchedule,b:NoExecute",
        "--register-with-taints= --register-with-taints=b:NoExecute,a=1:NoSchedule",
        "--register-with-taints=a=1:NoSchedule --register-with-taints=b:NoExecute",
    ],
)
@pytest.mark.parametrize("place", ["metadata", "user_data"])
def test_valid_taints_are_kept_whatever_is_empty_around_them(tenancy, kind, arguments, place):
    written = {
        "metadata": {"kubelet-extra-args": arguments},
        "user_data": f'{BOOT}--kubelet-extra-args "{arguments}"\n',
    }

    assert machine(tenancy, kind=kind, **{place: written[place]}).estimate.taints == (A, B)
    assert tenancy.cloud().read_fleet().warnings == ()


@pytest.mark.parametrize("bad", ["=1:NoSchedule", ":", "c", "c:Never", "$TAINTS", "é:NoSchedule"])
def test_a_malformed_taint_is_reported_and_the_others_are_kept(tenancy, bad):
    arguments = f"--register-with-taints=a=1:NoSchedule,{bad},b:NoExecute"

    assert machine(tenancy, metadata={"kubelet-extra-args": arguments}).estimate.taints == (A, B)
    (warning,) = tenancy.cloud().read_fleet().warnings
    assert f"{bad!r} in kubelet-extra-args is skipped" in warning


def test_user_data_is_reported_for_a_malformed_value_but_not_a_computed_one(tenancy):
    arguments = "--max-pods=${PODS} --register-with-taints=ad=$AD:NoSchedule,b:NoExecute,c:Never"
    script = f'{BOOT}--kubelet-extra-args "{arguments}"\n'

    assert machine(tenancy, user_data=script).estimate.taints == (B,)
    (warning,) = tenancy.cloud().read_fleet().warnings
    assert "'c:Never' in its user data is skipped" in warning


def test_zipped_multipart_user_data_is_read_and_broken_user_data_is_not(tenancy):
    script = MIMEText(f"{BOOT}--kubelet-extra-args '--node-labels=app=db'")
    packed = base64.b64encode(gzip.compress(MIMEMultipart(_subparts=[script]).as_bytes())).decode()
    tenancy.add_pool("a", metadata={"user_data": packed})
    tenancy.add_pool("b", metadata={"user_data": packed[:40]})

    groups = tenancy.cloud().read_fleet().groups

    assert [each.machines[0].estimate.labels.get("app") for each in groups] == ["db", None]


def test_tags_override_what_the_pool_says(tenancy, kind):
    tags = {"nodetide/labels": "app=db", "nodetide/taints": "a=1:NoSchedule"}
    pool = {"labels": {"app": "web", "tier": "1"}, "taints": [Taint("a", "0", "NoSchedule"), B]}

    node = machine(tenancy, kind=kind, tags=tags, **pool).estimate

    assert (node.labels["app"], node.labels["tier"], node.taints) == ("db", "1", (A, B))


def test_zones_drop_the_tenancys_prefix_and_name_a_sole_fault_domain(tenancy, kind):
    tenancy.add_pool("a", (0, 2, 3), kind=kind, domains="21")
    tenancy.add_pool("b", kind=kind, fault_domains="3")

    spread, pinned = tenancy.cloud().read_fleet().groups

    assert [zone.name for zone in spread.zones] == ["PHX-AD-1", "PHX-AD-2"]
    assert {each.zone for each in spread.size.instances} == {"PHX-AD-1", "PHX-AD-2"}
    assert spread.zones[0].labels == {keys.ZONE: "PHX-AD-1", keys.LEGACY_ZONE: "PHX-AD-1"}
    assert pinned.zones[0].labels["oci.oraclecloud.com/fault-domain"] == "FAULT-DOMAIN-3"


def test_prices_follow_ocpus_and_memory_and_a_list_can_name_each_size(tenancy, kind):
    tenancy.add_pool("a", kind=kind, ocpus=4, memory_gb=32)
    tenancy.add_pool("b", kind=kind, ocpus=2, memory_gb=16, preemptible=True)
    listed = "VM.Standard.E4.Flex.4o.32g,1,\nVM.Standard.E4.Flex.2o.16g,2,preemptible"
    prices = parse_price_list(
        f"instance_type,usd_per_hour,capacity_type\n{listed}", "list"
    ).usd_per_hour

    groups = tenancy.cloud().read_fleet().groups

    assert [each.machines[0].estimated_usd_per_hour for each in groups] == [0.148, 0.037]
    assert [prices[f"{g.machines[0].instance_type}/{g.capacity_type}"] for g in groups] == [1, 2]


def test_an_instance_pools_overrides_and_vcpus_give_its_instance_types(tenancy):
    options = [
        {"override": {"shape": "VM.Standard.E5.Flex", "shapeConfigDetails": {"vcpus": 6}}},
        {"override": {"shape": "VM.Standard2.4"}},
    ]
    statement = {"selector": {"availabilityDomain": "Uocm:PHX-AD-2"}, "overrideOptions": options}
    pool = tenancy.add_pool("a", kind="instancepool", domains="12")
    pool.extra = {"overridePolicy": {"overrideStatements": [statement]}}

    assert [each.instance_type for each in tenancy.group().machines] == [
        "vm.standard.e4.flex.2o.16g",
        "vm.standard.e5.flex.3o.36g",
        "vm.standard2.4",
    ]


def test_instances_of_an_earlier_instance_configuration_are_outdated(tenancy):
    pool = tenancy.add_pool("a", (0, 1, 3), kind="instancepool")
    assert not tenancy.group().size.instances[0].outdated

    tenancy.reconfigure(pool, ocpus=8)

    assert tenancy.group().size.instances[0].outdated


def test_the_configuration_changes_with_what_shapes_nodes_and_nothing_else(tenancy, kind):
    pool = tenancy.add_pool("a", kind=kind, taints=[A])
    before = tenancy.group().configuration
    pool.resize(2)
    pool.tags["owner"] = "web"
    assert tenancy.group().configuration == before

    tenancy.reconfigure(pool, metadata={})

    assert tenancy.group().configuration != before


def test_a_preemptible_instance_pool_is_not_tainted_unless_its_metadata_says_so(tenancy):
    node = machine(tenancy, kind="instancepool", preemptible=True).estimate

    assert (node.taints, node.labels.get(PREEMPTIBLE)) == ((), None)


def test_a_partly_preemptible_node_pool_may_give_the_taint_and_need_not_give_the_label(tenancy):
    placements = [{"availabilityDomain": f"Uocm:PHX-AD-{n}"} for n in "123"]
    placements[0]["preemptibleNodeConfig"] = {"preemptionAction": {"type": "TERMINATE"}}
    tenancy.add_pool("a").extra = {"nodeConfigDetails": {"placementConfigs": placements}}

    node = tenancy.group().machines[0].estimate

    assert ([each.key for each in node.taints], node.labels.get(PREEMPTIBLE)) == (
        [PREEMPTIBLE],
        None,
    )
