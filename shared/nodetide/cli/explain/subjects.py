"""Finds the pod, node, request or buffer that a user names, as kubectl spells it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Literal, NamedTuple, TypeVar

from nodetide.model.buffers import Buffer
from nodetide.model.errors import BadInput, Refused
from nodetide.model.pods import Pod
from nodetide.model.requests import ProvisioningRequest
from nodetide.model.world import ClusterView
from nodetide.planning import Inventory, NodeInfo

Kind = Literal["pod", "node", "provreq", "buffer"]
_Named = TypeVar("_Named", Pod, ProvisioningRequest, Buffer)

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("pod", "pods", "po"), "pod"),
    **dict.fromkeys(("node", "nodes", "no"), "node"),
    **dict.fromkeys(("provisioningrequest", "provisioningrequests"), "provreq"),
    **dict.fromkeys(("provreq", "provreqs"), "provreq"),
    **dict.fromkeys(("buffer", "buffers", "capacitybuffer", "capacitybuffers", "cb"), "buffer"),
}


class Subject(NamedTuple):
    kind: Kind
    name: str
    namespace: str | None = None


def parse_subject(text: str, namespace: str | None) -> Subject:
    word, *names = text.split("/")
    match kind := _KINDS.get(word.lower().removesuffix(".autoscaling.x-k8s.io")), names:
        case "node", [name] if name:
            return Subject("node", name)
        case "pod" | "provreq" | "buffer", [name] if kind and name:
            return Subject(kind, name, namespace)
        case "pod" | "provreq" | "buffer", [own, name] if kind and own and name:
            if namespace not in (None, own):
                raise BadInput(f"-n {namespace} contradicts {text}")
            return Subject(kind, name, own)
    forms = "pod/NAME, pod/NAMESPACE/NAME, node/NAME, provreq/NAME and buffer/NAME"
    raise BadInput(f"{text!r} is none of {forms}")


def find_pod(view: ClusterView, subject: Subject) -> Pod:
    return _find(view.pods, subject, "pod")


def find_request(inventory: Inventory, subject: Subject) -> ProvisioningRequest:
    view = inventory.cluster
    if not inventory.settings.enable_provisioning_requests:
        raise BadInput("no ProvisioningRequest is answered without --enable-provisioning-requests")
    if why := view.unread.get("provisioningrequests"):
        raise Refused(why)
    return _find(view.requests, subject, "ProvisioningRequest")


def find_buffer(inventory: Inventory, subject: Subject) -> Buffer:
    if not inventory.settings.reads_buffers:
        raise BadInput("no CapacityBuffer is read without --capacity-buffer-controller-enabled")
    if why := inventory.cluster.unread.get("capacitybuffers"):
        raise Refused(why)
    return _find(inventory.cluster.buffers, subject, "CapacityBuffer")


def _find(items: Sequence[_Named], subject: Subject, noun: str) -> _Named:
    named = {each.key.partition("/")[0]: each for each in items if each.name == subject.name}
    places = sorted(each for each in named if subject.namespace in (None, each))
    if len(places) > 1:
        listed = ", ".join(places)
        raise BadInput(f"a {noun} {subject.name} is in each of {listed}: choose one with -n")
    if not places:
        keys = {each.name: each.key for each in items}
        place = f" in {subject.namespace}" if subject.namespace else ""
        nearest = _nearest(subject.name, keys)
        hint = f" (did you mean {subject.kind}/{keys[nearest]}?)" if nearest else ""
        raise BadInput(f"there is no {noun} {subject.name}{place}{hint}")
    return named[places[0]]


def find_node(inventory: Inventory, subject: Subject) -> NodeInfo:
    for node in inventory.nodes:
        if subject.name in (node.name, node.obj.instance_id):
            return node
    nearest = _nearest(subject.name, [node.name for node in inventory.nodes])
    hint = f" (did you mean node/{nearest}?)" if nearest else ""
    raise BadInput(f"there is no node {subject.name}{hint}")


def _nearest(name: str, names: Iterable[str]) -> str | None:
    """Suggests a name. Users often give a prefix: a Deployment's name, or a node's short name."""
    known = sorted(names)
    longer = [each for each in known if each.startswith(name)]
    return next(iter(longer or get_close_matches(name, known, 1, 0.8)), None)
