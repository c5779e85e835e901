import re

import msgspec
import pytest

from nodetide.clouds.aws.templates.tags import read_tags
from nodetide.clouds.device_tags import read_device_tags
from nodetide.model.device_sets import DeviceSet, least_of, pools_of, sets_of
from nodetide.model.devices import TAINTED, Device, DevicePool, Version
from nodetide.sandbox.gpu_driver import TAGS

KEY, DRIVER = "nodetide/devices", "gpu.nvidia.com"


@pytest.mark.parametrize(
    "text",
    [
        "gpu.nvidia.com count=8 productName=NVIDIA H100 80GB capacity:memory=80Gi cuda=9.0.0",
        ' gpu.nvidia.com, count = 8, productName="NVIDIA H100 80GB";'
        "capacity:memory=80Gi\tcuda=9.0.0,\r\n",
        "gpu.nvidia.com count=8 productName=\u201cNVIDIA H100 80GB\u201d cuda=9.0.0 "
        "capacity: memory=80Gi",
        "gpu.nvidia.com\u00a0cuda=9.0.0  capacity:memory=80Gi productName=NVIDIA H100 80GB Count=8",
    ],
)
def test_a_tag_is_read_as_people_type_it(text):
    attributes = {f"{DRIVER}/productName": "NVIDIA H100 80GB", f"{DRIVER}/cuda": Version("9.0.0")}
    expected = DeviceSet(DRIVER, 8, attributes, capacity={f"{DRIVER}/memory": "80Gi"})

    assert read_device_tags({KEY: text}) == ([expected], [])


def test_a_node_group_s_tag_wins_and_other_tags_add_drivers():
    nic = "dra.net rdma=true example.com/numa=0 string:speed=100 int:count=2"
    tags = read_tags({KEY: "old.example.com", f"{KEY}-nic": nic}, {KEY: DRIVER})

    assert [each.driver for each in tags.devices] == [DRIVER, "dra.net"]
    assert tags.devices[1].attributes == {
        "dra.net/rdma": True,
        "example.com/numa": 0,
        "dra.net/speed": "100",
        "dra.net/count": 2,
    }


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        (KEY, "", "is not a driver's name"),
        (KEY, "nvidia.com/gpu=8", "is not a driver's name"),
        (KEY, f"{DRIVER} count=0", "from 1 to 256"),
        (KEY, f"{DRIVER} count=99999999999", "from 1 to 256"),
        (KEY, f"{DRIVER} type=", "type needs one value"),
        (KEY, f"{DRIVER} type=gpu count 8", "type needs one value"),
        (KEY, f"{DRIVER} type=gpu memory: 80Gi", "type needs one value"),
        (KEY, f"{DRIVER} type=gpu capacity:memory:80Gi", "type needs one value"),
        (KEY, f"{DRIVER} type=gpu; dra.net rdma=true", "type needs one value"),
        (KEY, f"{DRIVER} type=gpu compute-domain.nvidia.com id=0", "type needs one value"),
        (KEY, f"{DRIVER} type=gpu type=mig", "given twice"),
        (KEY, f"{DRIVER} memory=80Gi", "needs capacity: before it"),
        (KEY, f"{DRIVER} capacity:memory=80GB", "is not a quantity"),
        (KEY, f"{DRIVER} capacity.memory=80Gi", "is not NAME, capacity:NAME"),
        (f"{KEY}/{DRIVER}", "8", "the tag for devices is"),
        ("nodetide/device", DRIVER, "the tag for devices is"),
    ],
)
def test_a_bad_tag_is_skipped_with_its_cause(key, text, cause):
    sets, (fault,) = read_device_tags({key: text})

    assert not sets
    assert fault.startswith(f"tag {key} is skipped") and cause in fault


def test_the_sandbox_s_tag_suits_both_clouds():
    ((key, value),) = TAGS.items()

    assert "." not in key
    assert re.fullmatch(r"[\w +\-=.:/@]{1,256}", key + value)


def slices_of_gpus(node, count=8, product="H100"):
    devices = [
        Device(
            f"mig-{n}",
            {
                "d/parentUUID": f"{node}-{n // 2}",
                "d/clique": node,
                "d/product": product,
                "d/index": n,
            },
            {"d/memory": "80Gi" if product == "H100" else "40960Mi"},
            TAINTED * (n == 3),
        )
        for n in range(count)
    ]
    return [DevicePool("d", node, tuple(devices))]


def test_what_is_remembered_is_short_and_has_nothing_of_one_node():
    one, other = slices_of_gpus("node-a"), slices_of_gpus("node-b")
    sets = sets_of(one, [other])
    (pool,) = pools_of(sets)

    assert sets == sets_of(other, [one])
    assert len(msgspec.json.encode(sets)) < 250
    assert [each.attributes["d/parentUUID"] for each in pool.devices[:3]] == ["#0", "#0", "#1"]
    assert {(each.attributes["d/product"], each.unsimulated) for each in pool.devices} == {
        ("H100", "")
    }


def test_a_group_of_several_types_counts_on_what_all_have():
    (least,) = least_of(sets_of(slices_of_gpus("a")), sets_of(slices_of_gpus("b", 4, "A100")))

    assert (least.count, least.attributes, least.capacity) == (4, {}, {"d/memory": "40960Mi"})
    assert least_of(sets_of(slices_of_gpus("a")), ()) == ()
