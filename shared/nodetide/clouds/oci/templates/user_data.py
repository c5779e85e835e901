"""The kubelet settings that are plainly written in a pool's metadata, user data and tags.

User data is a program, and is never run here. What it computes is left for a real node to show.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache

from msgspec import Struct, field

from nodetide.clouds import syntax
from nodetide.clouds.user_data import OTHER_BOOTSTRAPS, WRAPPED_FLAG, script_parts
from nodetide.model.resources import DISK, Resources
from nodetide.model.selectors import Labels, Taint

LABELS_TAG = "nodetide/labels"
TAINTS_TAG = "nodetide/taints"
DISK_TAG = "cluster-autoscaler/node-ephemeral-storage"

_OKE_PROGRAMS = re.compile(r"oke[-_]init|/etc/oke/|\boke bootstrap\b")
# A value may be quoted at any depth, follow a line break, and have blanks after its commas.
_FLAG = re.compile(
    r"--(register-with-taints|node-labels|max-pods|kube-reserved|system-reserved)"
    r"""[= \t][ \t\\"']*+(?!-)((?:[^\s"'\\;]|(?<=,)[ \t]++(?!-))*+)"""
)


class Kubelet(Struct):
    labels: Labels = field(default_factory=dict)
    taints: dict[tuple[str, str], Taint] = field(default_factory=dict)
    max_pods: int | None = None
    kube_reserved: Resources = field(default_factory=dict)
    system_reserved: Resources = field(default_factory=dict)
    oke_bootstrap: bool = True
    """False if the user data shows that another program sets up the kubelet."""
    grows_disk: bool = False
    disk: int | None = None
    faults: list[str] = field(default_factory=list)


def read_kubelet(metadata: Mapping[str, str], labels: Labels, tags: Mapping[str, str]) -> Kubelet:
    """A malformed item is skipped with a fault, and an empty one without. The rest are kept."""
    kubelet = Kubelet(labels={key: value for key, value in labels.items() if key})
    script = _script(metadata.get("user_data", ""))
    kubelet.grows_disk = "growfs" in script
    kubelet.oke_bootstrap = bool(
        _OKE_PROGRAMS.search(script) or not OTHER_BOOTSTRAPS.search(script)
    )
    weakest_first = [
        *_named(metadata, {"oke-initial-node-labels": "node-labels", "oke-max-pods": "max-pods"}),
        *_flags("kubelet-extra-args", metadata.get("kubelet-extra-args", "")),
        *_flags("user_data", WRAPPED_FLAG.sub("--", script)),
        *_named(tags, {LABELS_TAG: "node-labels", TAINTS_TAG: "register-with-taints"}),
        *_named(tags, {DISK_TAG: DISK_TAG}),
    ]
    for source, flag, value in weakest_first:
        for item in filter(None, map(str.strip, value.split(","))):
            try:
                _READERS[flag](kubelet, item)
            except ValueError as error:
                kubelet.faults.append(f"{item[:80]!r} in {source} is skipped: {error}")
    return kubelet


@lru_cache(maxsize=256)
def _script(user_data: str) -> str:
    lines = (line for part in script_parts(user_data) for line in part.splitlines())
    return "\n".join(line for line in lines if not line.lstrip().startswith("#"))


def _flags(source: str, text: str) -> list[tuple[str, str, str]]:
    return [(source, flag, value) for flag, value in _FLAG.findall(text.replace("\\\n", ""))]


def _named(values: Mapping[str, str], flags: Mapping[str, str]) -> list[tuple[str, str, str]]:
    return [(name, flag, values[name]) for name, flag in flags.items() if name in values]


def _add_taint(kubelet: Kubelet, item: str) -> None:
    key = re.split("[=:]", item)[0]
    taint = syntax.taint(key, item.removeprefix(key).removeprefix("="))
    kubelet.taints[taint.key, taint.effect] = taint


def _add_label(kubelet: Kubelet, item: str) -> None:
    key, _, value = item.partition("=")
    kubelet.labels[key] = syntax.label_value(key, value)


def _set_max_pods(kubelet: Kubelet, item: str) -> None:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", item):
        raise ValueError("it is not a number of pods")
    kubelet.max_pods = int(item)


def _set_disk(kubelet: Kubelet, item: str) -> None:
    kubelet.disk = syntax.amount(DISK, item)


def _reserve(amounts: Resources, item: str) -> None:
    resource, _, amount = item.partition("=")
    amounts[resource] = syntax.amount(resource, amount)


_READERS: dict[str, Callable[[Kubelet, str], None]] = {
    "register-with-taints": _add_taint,
    "node-labels": _add_label,
    "max-pods": _set_max_pods,
    "kube-reserved": lambda kubelet, item: _reserve(kubelet.kube_reserved, item),
    "system-reserved": lambda kubelet, item: _reserve(kubelet.system_reserved, item),
    DISK_TAG: _set_disk,
}
