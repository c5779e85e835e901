"""What an OCID says of its resource: `ocid1.KIND.REALM.REGION.UNIQUE`."""

import re

_OCID = re.compile(
    r"ocid1\.([a-z0-9]+)\.[a-z0-9]+\.([a-z0-9-]*)\.(?:[a-z0-9-]*\.)?[\w-]+", re.ASCII
)


def kind_of(text: str) -> str:
    """The resource type, such as nodepool. Empty if the text is not an OCID."""
    match = _OCID.fullmatch(text)
    return match[1] if match else ""


def region_of(text: str) -> str:
    """As the OCID spells it, which for the oldest regions is a code such as phx."""
    match = _OCID.fullmatch(text)
    return match[2] if match else ""


def is_pool(text: str) -> bool:
    return kind_of(text) in ("nodepool", "instancepool")


def not_a_pool(name: str) -> str:
    """The warning for an entry of --nodes that names no pool."""
    if kind_of(name) == "virtualnodepool":
        return f"--nodes names {name}, a virtual node pool, which needs no autoscaler"
    hint = "" if name.startswith("ocid1.") else " (a node pool's name needs --cluster-name=OCID)"
    return f"--nodes names {name}, which is not an OCID of a node pool or an instance pool{hint}"


def is_display_name(name: str, cluster: str) -> bool:
    """Whether --nodes can find a pool by this name, which needs the cluster's OCID."""
    return not name.startswith("ocid1.") and kind_of(cluster) == "cluster"
