"""Finds the pod or node that a user names, as kubectl spells it."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal, NamedTuple

from nodetide.model.errors import BadInput
from nodetide.model.pods import Pod
from nodetide.model.world import Picture
from nodetide.planning import Inventory, NodeInfo


class Subject(NamedTuple):
    kind: Literal["pod", "node"]
    name: str
    namespace: str | None = None


def parse_subject(text: str, namespace: str | None) -> Subject:
    kind, *names = text.split("/")
    match kind.lower(), names:
        case "node" | "nodes" | "no", [name] if name:
            return Subject("node", name)
        case "pod" | "pods" | "po", [name] if name:
            return Subject("pod", name, namespace)
        case "pod" | "pods" | "po", [own, name] if own and name:
            if namespace not in (None, own):
                raise BadInput(f"-n {namespace} contradicts {text}")
            return Subject("pod", name, own)
    raise BadInput(f"{text!r} is none of pod/NAME, pod/NAMESPACE/NAME and node/NAME")


def find_pod(picture: Picture, subject: Subject) -> Pod:
    named = [pod for pod in picture.pods if pod.name == subject.name]
    found = [pod for pod in named if subject.namespace in (None, pod.shape.namespace)]
    if len(found) > 1:
        places = ", ".join(sorted(pod.shape.namespace for pod in found))
        raise BadInput(f"a pod {subject.name} is in each of {places}: choose one with -n")
    if not found:
        keys = {pod.name: pod.key for pod in picture.pods}
        place = f" in {subject.namespace}" if subject.namespace else ""
        nearest = _nearest(subject.name, keys)
        hint = f" (did you mean pod/{keys[nearest]}?)" if nearest else ""
        raise BadInput(f"there is no pod {subject.name}{place}{hint}")
    return found[0]


def find_node(inventory: Inventory, subject: Subject) -> NodeInfo:
    for node in inventory.nodes:
        if subject.name in (node.name, node.obj.instance_id):
            return node
    nearest = _nearest(subject.name, [node.name for node in inventory.nodes])
    hint = f" (did you mean node/{nearest}?)" if nearest else ""
    raise BadInput(f"there is no node {subject.name}{hint}")


def _nearest(name: str, names: Iterable[str]) -> str | None:
    """People give a Deployment's name for its pod's, and a node's without the domain."""
    known = sorted(names)
    longer = [each for each in known if each.startswith(name)]
    return next(iter(longer or get_close_matches(name, known, 1, 0.8)), None)
