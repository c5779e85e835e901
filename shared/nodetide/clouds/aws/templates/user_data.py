"""Finds the kubelet settings that are plainly written in an instance's user data.

User data is a program, and is never run here. Whatever it computes, or that cannot be parsed, is
left to the defaults until a real node corrects them.
"""

import re
import tomllib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal

from nodetide.clouds.kubelet import DEFAULT_MAX_PODS, USER_DATA, Kubelet, script_flags
from nodetide.clouds.user_data import (
    OTHER_BOOTSTRAPS,
    documents,
    items,
    scalar,
    script_parts,
    table,
    without_comments,
)
from nodetide.model.resources import CPU, DISK, MEMORY, MIB

Family = Literal["amazon-linux", "bottlerocket", "windows", "other"]
Flags = list[tuple[str, object]]

_EKS_PROGRAMS = re.compile(r"/etc/eks/bootstrap\.sh|node\.eks\.aws/|\bnodeadm\b|Start-EKSBootstrap")
_HERE_DOCUMENT = re.compile(
    r"""<<-?[ \t]*["']?(\w+)\b[^\n]*\n(.*?)^\t*\1\r?$""", re.MULTILINE | re.DOTALL
)
_EKSCTL_VARIABLE = re.compile(
    r"""^\s*(NODE_LABELS|NODE_TAINTS|MAX_PODS)=["']?([^\s"';]+)["']?\r?$""", re.MULTILINE
)
# What eksctl, k3s and RKE2 call the kubelet's flags.
_FLAG_ALIASES = {
    "NODE_LABELS": "node-labels",
    "NODE_TAINTS": "register-with-taints",
    "MAX_PODS": "max-pods",
    "node-label": "node-labels",
    "node-taint": "register-with-taints",
}
_TALOS_SYSTEM_RESERVED = {CPU: 50, MEMORY: 384 * MIB, DISK: 256 * MIB}


class AwsKubelet(Kubelet):
    """The kubelet's settings, with what else the user data shows of the node."""

    family: Family = "other"
    """The operating system that the user data was written for."""
    eks_bootstrap: bool | None = None
    """Whether one of EKS's programs configures it. None if the user data does not tell."""
    uses_instance_store: bool = False


@lru_cache(maxsize=1024)
def read_user_data(encoded: str) -> AwsKubelet:
    """The settings in base64 user data. The result is cached, so do not change it."""
    kubelet, flags = AwsKubelet(), Flags()
    parts = list(script_parts(encoded))
    code = "\n".join(map(without_comments, parts))
    if "<powershell>" in code:
        kubelet.family = "windows"
    if _EKS_PROGRAMS.search(code) or OTHER_BOOTSTRAPS.search(code):
        kubelet.eks_bootstrap = bool(_EKS_PROGRAMS.search(code))
    for part in parts:
        if _read_bottlerocket(kubelet, part):
            continue
        for text in [part, *(body for _, body in _HERE_DOCUMENT.findall(part))]:
            for document in documents(text):
                flags += _read_document(kubelet, document)
        flags += _script_flags(part)
    # The kubelet lets a flag override its configuration, whichever was written first.
    for flag, value in flags:
        if flag == "use-max-pods" and value == "false":
            kubelet.max_pods = kubelet.max_pods or DEFAULT_MAX_PODS
        elif flag == "local-disks":
            kubelet.uses_instance_store = value == "raid0"
        else:
            kubelet.set_flag(_FLAG_ALIASES.get(flag, flag), value, USER_DATA)
    return kubelet


def _read_document(kubelet: AwsKubelet, document: dict[str, Any]) -> Flags:
    """Applies its configuration, and returns the flags that it gives in a form of its own."""
    if document.get("kind") == "NodeConfig":
        return _read_nodeadm(kubelet, table(document, "spec"))
    if document.get("kind") == "JoinConfiguration":
        return _read_kubeadm(kubelet, table(document, "nodeRegistration"))
    if "token" in table(document, "machine"):
        return _read_talos(kubelet, table(document, "machine"))
    # eksctl writes part of a KubeletConfiguration as a file, and kOps has written it under a key.
    kubelet.configure(document, USER_DATA)
    kubelet.configure(table(document, "kubelet"), USER_DATA)
    return list(_k3s_flags(document))


def _read_nodeadm(kubelet: AwsKubelet, spec: dict[str, Any]) -> Flags:
    kubelet.family = "amazon-linux"
    kubelet.configure(table(spec, "kubelet", "config"), USER_DATA)
    if strategy := table(spec, "instance", "localStorage").get("strategy"):
        kubelet.uses_instance_store = strategy == "RAID0"
    return _script_flags(" ".join(map(scalar, items(table(spec, "kubelet").get("flags")))))


def _read_kubeadm(kubelet: AwsKubelet, registration: dict[str, Any]) -> Flags:
    """Reads kubeadm's or Cluster API's form. Flags are a mapping, or since v1beta4 a list."""
    kubelet.add_taints(registration.get("taints"), USER_DATA)
    flags = registration.get("kubeletExtraArgs")
    if isinstance(flags, list):
        return [(scalar(each.get("name")), each.get("value")) for each in map(table, flags)]
    return list(table(flags).items())


def _read_talos(kubelet: AwsKubelet, machine: dict[str, Any]) -> Flags:
    kubelet.eks_bootstrap = False
    kubelet.configure(table(machine, "kubelet", "extraConfig"), USER_DATA)
    kubelet.system_reserved = kubelet.system_reserved or dict(_TALOS_SYSTEM_RESERVED)
    kubelet.set_flag("node-labels", table(machine, "nodeLabels"), USER_DATA)
    return list(table(machine, "kubelet", "extraArgs").items())


def _read_bottlerocket(kubelet: AwsKubelet, text: str) -> bool:
    try:
        settings = table(tomllib.loads(text), "settings", "kubernetes")
    except (ValueError, RecursionError):
        return False
    if not settings:
        return False
    kubelet.family = "bottlerocket"
    for flag, value in settings.items():
        kubelet.set_flag(flag, value, USER_DATA)
    for key, taints in table(settings, "node-taints").items():
        for taint in items(taints):
            kubelet.set_flag("register-with-taints", {key: taint}, USER_DATA)
    return True


def _k3s_flags(config: dict[str, Any]) -> Iterator[tuple[str, object]]:
    """Reads k3s's or RKE2's config.yaml. A key that ends in + adds to earlier files' lists."""
    for key, values in config.items():
        name = key.removesuffix("+")
        for value in map(scalar, items(values)):
            if name == "kubelet-arg":
                flag, _, text = value.lstrip("-").partition("=")
                yield flag, text
            elif name in ("node-label", "node-taint"):
                yield name, value


def _script_flags(script: str) -> Flags:
    variables = _EKSCTL_VARIABLE.findall(script)
    others = ("use-max-pods", "local-disks", "node-label", "node-taint")
    return [*variables, *script_flags(script, *others)]
