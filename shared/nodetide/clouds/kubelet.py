"""The kubelet's settings that decide a node's labels, taints and allocatable resources.

Each cloud finds flags and configuration in its own file formats, and passes them to `Kubelet`.
"""

import re
from collections.abc import Mapping

from msgspec import Struct, field

from nodetide.clouds import syntax
from nodetide.clouds.user_data import items, scalar, table, without_comments
from nodetide.model import keys
from nodetide.model.resources import DISK, MEMORY, MIB, Resources, total
from nodetide.model.selectors import Labels, Taint
from nodetide.model.text import shortened

DEFAULT_MAX_PODS = 110
USER_DATA = "its user data"
"""The source that may compute values at boot, so those are skipped without a warning."""

_DEFAULT_EVICT_BELOW: dict[str, int | float] = {MEMORY: 100 * MIB, DISK: 0.1}
_EVICTION_SIGNALS = {"memory.available": MEMORY, "nodefs.available": DISK}
_FLAGS_BY_FIELD = {
    "maxPods": "max-pods",
    "kubeReserved": "kube-reserved",
    "systemReserved": "system-reserved",
    "evictionHard": "eviction-hard",
}
_FLAGS = (*_FLAGS_BY_FIELD.values(), "node-labels", "register-with-taints")
# k3s and RKE2 wrap each of the kubelet's flags in one of their own.
_WRAPPED_FLAG = re.compile(r"""--kubelet-arg[= \t]+[\\"']*-*""")
# A variable, command or template. It does not end a value: plain items may follow it.
_EXPANSION = re.compile(
    r"\$\w++"
    r"|\$?\{[^\n}]{0,200}+\}++"
    r"|\$\((?:[^\n()]|\([^\n()]{0,200}+\)){0,200}+\)"
    r"|`[\w/][^\n`]{0,200}+`"
)
# Nor do the quotes around one, as in 'zone='"$ZONE"',team=a'.
_QUOTED_EXPANSION = rf"""(?:(?<=[=,])[\\"']++)?(?:{_EXPANSION.pattern})(?:[\\"']++(?=[,:]))?"""
# A value may be quoted at any depth or end a YAML list, and may have blanks after its commas.
_VALUE_PART = rf"""{_QUOTED_EXPANSION}|[^\s"'\\;\]}})]|(?<=,)[ \t]++(?!-)"""
_FLAG_VALUE = rf"""([= \t][ \t\\"']*+)(?!-)((?:{_VALUE_PART})*+)"""
# A value with a variable, command, template or pattern, or one that a quote cuts short.
_COMPUTED = re.compile(r"[$`{\[*&|>]|%s|^/|[-=<:/._]$")


class Kubelet(Struct):
    """Settings as they are read. A later value overrides an earlier one."""

    max_pods: int | None = None
    labels: Labels = field(default_factory=dict)
    taints: dict[tuple[str, str], Taint] = field(default_factory=dict)
    """By key and effect."""
    kube_reserved: Resources = field(default_factory=dict)
    system_reserved: Resources = field(default_factory=dict)
    evict_below: dict[str, int | float] = field(default_factory=dict)
    """Hard eviction thresholds by resource: an amount, or a float for a share of the capacity."""
    faults: list[str] = field(default_factory=list)
    """A warning for each malformed item. The items beside it are kept."""

    def set_flag(self, flag: str, value: object, source: str) -> None:
        """Applies a flag, given as text or as a mapping. `source` is named in warnings.

        Flags that do not affect scheduling are ignored.
        """
        separator = "<" if flag == "eviction-hard" else "="
        pairs = [f"{key}{separator}{scalar(each)}" for key, each in table(value).items()]
        for item in filter(None, map(str.strip, pairs or scalar(value).split(","))):
            try:
                self._set_item(flag, item)
            except ValueError as error:
                if not (source == USER_DATA and _COMPUTED.search(item)):
                    self.skip(item, source, error)

    def configure(self, config: Mapping[str, object], source: str) -> None:
        """Applies a KubeletConfiguration, or part of one. In it, 0 means unset."""
        for name, flag in _FLAGS_BY_FIELD.items():
            self.set_flag(flag, config.get(name) or None, source)
        self.add_taints(config.get("registerWithTaints"), source)

    def add_taints(self, taints: object, source: str) -> None:
        """Adds taints that are written as in a Node's spec."""
        for taint in filter(None, map(table, items(taints))):
            key, value, effect = (scalar(taint.get(name)) for name in ("key", "value", "effect"))
            self.set_flag("register-with-taints", {key: f"{value}:{effect}"}, source)

    def skip(self, item: str, source: str, error: ValueError) -> None:
        self.faults.append(shortened(f"{item[:80]!r} in {source} is skipped: {error}"))

    def allocatable(
        self, capacity: Resources, kube_reserved: Resources, system_reserved: Resources
    ) -> Resources:
        """The capacity less thresholds and reservations, whose defaults are the arguments."""
        thresholds = {
            resource: int(capacity[resource] * limit) if isinstance(limit, float) else limit
            for resource, limit in (_DEFAULT_EVICT_BELOW | self.evict_below).items()
        }
        reserved = total(
            [kube_reserved | self.kube_reserved, system_reserved | self.system_reserved, thresholds]
        )
        return {name: max(amount - reserved.get(name, 0), 0) for name, amount in capacity.items()}

    def _set_item(self, flag: str, item: str) -> None:
        key, _, value = item.partition("<" if flag == "eviction-hard" else "=")
        match flag:
            case "max-pods":
                if not re.fullmatch(r"[1-9][0-9]{0,8}", item):
                    raise ValueError("it is not a number of pods")
                self.max_pods = int(item)
            case "kube-reserved":
                self.kube_reserved[key] = syntax.amount(key, value)
            case "system-reserved":
                self.system_reserved[key] = syntax.amount(key, value)
            case "eviction-hard" if resource := _EVICTION_SIGNALS.get(key):
                self.evict_below[resource] = _threshold(resource, value)
            case "node-labels":
                self.labels[key] = syntax.label_value(key, value)
            case "register-with-taints":
                key = key.partition(":")[0]
                taint = syntax.taint(key, item.removeprefix(key).removeprefix("="))
                self.taints[taint.key, taint.effect] = taint


def script_flags(script: str, *other_flags: str) -> list[tuple[str, str]]:
    """The name and value of each kubelet flag, or one of the others, in a shell script."""
    text = without_comments(script).replace("\\\n", "").replace("\\<", "<")
    text = _WRAPPED_FLAG.sub("--", text)
    found = re.findall(f"--({'|'.join((*_FLAGS, *other_flags))}){_FLAG_VALUE}", text)
    return [
        (flag, _EXPANSION.sub(lambda each: each[0].replace(",", " "), value))
        for flag, gap, value in found
        # A plain word after a blank is prose, or the argument that follows an empty flag.
        if flag in other_flags or not re.search(r"\s", gap) or re.search("^[0-9]|[=<:]", value)
    ]


def well_known_labels(arch: str, os: str, instance_type: str, region: str) -> Labels:
    """The labels that the kubelet and the cloud controller give every node, but for its zone."""
    return {
        keys.ARCH: arch,
        keys.OS: os,
        keys.INSTANCE_TYPE: instance_type,
        keys.REGION: region,
        "beta.kubernetes.io/arch": arch,
        "beta.kubernetes.io/os": os,
        "beta.kubernetes.io/instance-type": instance_type,
        keys.LEGACY_REGION: region,
    }


def _threshold(resource: str, text: str) -> int | float:
    if text == "100%":  # As 0% does, it turns the threshold off.
        return 0
    if re.fullmatch(r"([0-9]{1,2}|[0-9]{0,2}\.[0-9]+)%", text):
        return float(text[:-1]) / 100
    return syntax.amount(resource, text)
