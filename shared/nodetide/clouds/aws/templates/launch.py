"""How an instance is launched, whether a launch template or a launch configuration says so."""

from msgspec import Struct, field

from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.templates.user_data import AwsKubelet, read_user_data

ALIAS = "resolve:ssm:"
ALIAS_PERMISSION = "ssm:GetParameters"
"""EC2 reads the parameter for its caller."""


class Launch(Struct, frozen=True):
    source: str
    """The template's id, or the configuration's name."""
    version: str
    """The template's version number, or when the configuration was made: names can be reused."""
    instance_type: str | None = None
    requirements: Json | None = None
    image_id: str = ""
    image_is_fixed: bool = True
    """The source and version determine the image: there is no alias or override."""
    volumes_gib: dict[str, int | None] = field(default_factory=dict)
    """EBS volumes by device. One without a size has its snapshot's."""
    efa_interfaces: int = 0
    vcpus: int | None = None
    """Set where CPU options switch off cores or threads."""
    spot: bool = False
    kubelet: AwsKubelet = field(default_factory=AwsKubelet)


class Image(Struct, frozen=True):
    name: str = ""
    """Any text that tells which system it holds."""
    architecture: str | None = None
    root_device: str = ""
    volumes_gib: dict[str, int | None] = field(default_factory=dict)


def from_template(version: Json) -> Launch:
    data = version.get("LaunchTemplateData", {})
    cpu = data.get("CpuOptions", {})
    interfaces = [each.get("InterfaceType") for each in data.get("NetworkInterfaces", [])]
    return Launch(
        source=version["LaunchTemplateId"],
        version=str(version["VersionNumber"]),
        instance_type=data.get("InstanceType"),
        requirements=data.get("InstanceRequirements"),
        image_id=data.get("ImageId", ""),
        image_is_fixed=not data.get("ImageId", "").startswith(ALIAS),
        volumes_gib=_volumes(data),
        efa_interfaces=sum(kind in ("efa", "efa-only") for kind in interfaces),
        vcpus=cpu.get("CoreCount", 0) * cpu.get("ThreadsPerCore", 0) or None,
        spot=data.get("InstanceMarketOptions", {}).get("MarketType") == "spot",
        kubelet=read_user_data(data.get("UserData", "")),
    )


def from_configuration(configuration: Json) -> Launch:
    return Launch(
        source=configuration["LaunchConfigurationName"],
        version=str(configuration["CreatedTime"].timestamp()),
        instance_type=configuration["InstanceType"],
        image_id=configuration.get("ImageId", ""),
        volumes_gib=_volumes(configuration),
        spot=bool(configuration.get("SpotPrice")),
        kubelet=read_user_data(configuration.get("UserData", "")),
    )


def parse_image(image: Json) -> Image:
    return Image(
        name=" ".join(image.get(key, "") for key in ("Name", "Platform", "Description")),
        architecture=image.get("Architecture"),
        root_device=_device(image.get("RootDeviceName", "")),
        volumes_gib=_volumes(image),
    )


def _volumes(owner: Json) -> dict[str, int | None]:
    return {
        _device(mapping.get("DeviceName", "")): mapping["Ebs"].get("VolumeSize")
        for mapping in owner.get("BlockDeviceMappings", [])
        if "Ebs" in mapping
    }


def _device(name: str) -> str:
    return name.removeprefix("/dev/")
