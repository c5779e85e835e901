"""The kubelet settings that are plainly written in a pool's metadata, user data and tags.

User data is a program, and is never run here. What it computes is left for a real node to show.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

from nodetide.clouds import syntax
from nodetide.clouds.kubelet import USER_DATA, Kubelet, script_flags
from nodetide.clouds.user_data import OTHER_BOOTSTRAPS, script_parts, without_comments
from nodetide.model.resources import DISK
from nodetide.model.selectors import Labels

LABELS_TAG = "nodetide/labels"
TAINTS_TAG = "nodetide/taints"
DISK_TAG = "cluster-autoscaler/node-ephemeral-storage"

_OKE_PROGRAMS = re.compile(r"oke[-_]init|/etc/oke/|\boke bootstrap\b")
_FLAGS_BY_METADATA = {"oke-initial-node-labels": "node-labels", "oke-max-pods": "max-pods"}
_FLAGS_BY_TAG = {LABELS_TAG: "node-labels", TAINTS_TAG: "register-with-taints"}


class OciKubelet(Kubelet):
    """The kubelet's settings, with what else the user data and the tags show of the node."""

    oke_bootstrap: bool = True
    """False if the user data shows that another program sets up the kubelet."""
    grows_disk: bool = False
    disk: int | None = None
    """The ephemeral storage that a tag declares."""


def read_kubelet(
    metadata: Mapping[str, str], labels: Labels, tags: Mapping[str, str]
) -> OciKubelet:
    """Tags override user data, which overrides the other metadata and the pool's labels."""
    script = _script(metadata.get("user_data", ""))
    kubelet = OciKubelet(
        labels={key: value for key, value in labels.items() if key},
        oke_bootstrap=bool(_OKE_PROGRAMS.search(script) or not OTHER_BOOTSTRAPS.search(script)),
        grows_disk="growfs" in script,
    )
    for key, flag in _FLAGS_BY_METADATA.items():
        kubelet.set_flag(flag, metadata.get(key), key)
    for flag, value in script_flags(metadata.get("kubelet-extra-args", "")):
        kubelet.set_flag(flag, value, "kubelet-extra-args")
    for flag, value in script_flags(script):
        kubelet.set_flag(flag, value, USER_DATA)
    for key, flag in _FLAGS_BY_TAG.items():
        kubelet.set_flag(flag, tags.get(key), key)
    if disk := tags.get(DISK_TAG, "").strip():
        try:
            kubelet.disk = syntax.amount(DISK, disk)
        except ValueError as error:
            kubelet.skip(disk, DISK_TAG, error)
    return kubelet


@lru_cache(maxsize=256)
def _script(user_data: str) -> str:
    return "\n".join(map(without_comments, script_parts(user_data)))
