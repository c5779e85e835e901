from moto.ec2.models.instance_types import INSTANCE_TYPES

from nodetide.clouds.aws.templates.hardware import parse_hardware
from nodetide.clouds.aws.templates.what_if import hardware_named


def essentials(hardware):
    sizes = hardware.vcpus, hardware.memory_mib, hardware.addressable_pods
    return hardware.arch, *sizes, hardware.accelerators, hardware.gpu_model, hardware.burstable


def test_every_type_that_is_sized_by_its_name_is_as_ec2_describes_it():
    sized = {name: found for name in INSTANCE_TYPES if (found := hardware_named(name))}

    assert {"t3.micro", "c5n.9xlarge", "m7g.medium", "r6id.32xlarge", "g5.12xlarge"} <= set(sized)
    assert {name: essentials(each) for name, each in sized.items()} == {
        name: essentials(parse_hardware(INSTANCE_TYPES[name])) for name in sized
    }
