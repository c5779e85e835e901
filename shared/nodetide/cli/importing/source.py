"""Finds Cluster Autoscaler among workloads, and reads its version and its arguments."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from nodetide.cluster.decode.cluster_autoscaler import PROGRAM, runs_cluster_autoscaler
from nodetide.cluster.operations.administration import WORKLOAD_KINDS, Container, Workload
from nodetide.model.errors import BadInput
from nodetide.model.nulls import without_nulls
from nodetide.settings.inputs import MANIFESTS, check_argument_list
from nodetide.settings.yaml_files import load_documents

_MIRROR = "kubernetes.io/config.mirror"
_VERSION = re.compile(r"v?1\.([0-9]{1,3})(?![0-9])")


class Source(NamedTuple):
    workload: Workload
    container: Container

    @property
    def title(self) -> str:
        return f"{self.workload.kind} {self.workload.key}"

    @property
    def environment(self) -> dict[str, str]:
        """The variables with literal values. No Secret or ConfigMap is read."""
        return {each.name: each.value for each in self.container.env if each.value is not None}


def workloads_in(data: bytes, name: str) -> list[Workload]:
    """Parses the output of kubectl, Helm or Kustomize. Unrelated manifests are not validated."""
    documents = load_documents(data, name, MANIFESTS)
    found = [without_nulls(each) for each in _workloads(documents) if PROGRAM in str(each)]
    try:
        workloads = [msgspec.convert(each, Workload) for each in found]
    except msgspec.ValidationError as error:
        raise BadInput(f"{name} holds a malformed workload: {error}") from None
    for container in (each for workload in workloads for each in workload.containers):
        check_argument_list(container.command + container.args)
    return workloads


def _workloads(document: object, implied_kind: str = "") -> Iterator[object]:
    """Yields the workloads in a document. Items of a list such as DaemonSetList may lack a kind."""
    match document:
        case list(items):
            for item in items:
                yield from _workloads(item, implied_kind)
        case {"items": list(items), **rest}:
            yield from _workloads(items, str(rest.get("kind")).removesuffix("List"))
        case dict() if (kind := str(document.get("kind", implied_kind))) in WORKLOAD_KINDS:
            yield document | {"kind": kind}


def controller_of(workload: Workload) -> tuple[str, str]:
    """Returns the kind and name of the object to change for the pods to stay stopped."""
    meta = workload.metadata
    if workload.kind == "Pod" and _MIRROR in meta.annotations:
        return "StaticPod", meta.name.removesuffix(f"-{workload.spec.node_name}")
    owner = next((each for each in meta.owner_references if each.controller), None)
    if owner is None or (workload.kind != "Pod" and owner.kind not in WORKLOAD_KINDS):
        return workload.kind, meta.name
    if owner.kind == "ReplicaSet" and (digest := meta.labels.get("pod-template-hash")):
        return "Deployment", owner.name.removesuffix(f"-{digest}")
    return owner.kind, owner.name


def find_source(workloads: Sequence[Workload], wanted: str | None, place: str) -> Source:
    found = _sources(workloads)
    if not found:
        raise BadInput(f"no workload in {place} runs Cluster Autoscaler")
    names = ", ".join(each.title for each in found)
    chosen = [each for each in found if wanted is None or wanted.lower() in _names(each.workload)]
    if not chosen:
        raise BadInput(f"--deployment={wanted} is not among those that run it: {names}")
    if len(chosen) > 1:
        raise BadInput(f"{names} all run Cluster Autoscaler: choose one with --deployment")
    return chosen[0]


def _sources(workloads: Sequence[Workload]) -> list[Source]:
    """Finds each Cluster Autoscaler once: by its top owner, or else by one of its pods."""
    kinds = list(WORKLOAD_KINDS)
    owners = {(each.metadata.namespace, each.kind, each.metadata.name): each for each in workloads}
    found: dict[tuple[str, ...], Source] = {}
    for each in sorted(workloads, key=lambda each: (kinds.index(each.kind), each.key)):
        identity = (each.metadata.namespace, *controller_of(each))
        is_owned = identity[1:] != (each.kind, each.metadata.name)
        is_earlier_revision = each.kind == "ReplicaSet" and not each.spec.replicas
        if is_owned and (identity in owners or is_earlier_revision):
            continue
        for container in filter(runs_cluster_autoscaler, each.containers):
            twin = found.setdefault((*identity, container.name), Source(each, container))
            if twin.workload.key == each.key and twin.container != container:
                raise BadInput(f"{twin.title} is given twice, and differently: keep only one")
    return list(found.values())


def _names(workload: Workload) -> list[str]:
    kind, name = workload.kind, workload.metadata.name
    return [each.lower() for each in (name, workload.key, f"{kind}/{name}")]


def minor_version(source: Source, given: str | None) -> int:
    if given is not None:
        if match := _VERSION.match(given):
            return int(match[1])
        raise BadInput(f"--autoscaler-version: {given!r} is not a version such as 1.31")
    image = source.container.image
    tag = image.partition("@")[0].rpartition("/")[2].partition(":")[2]
    label = source.workload.metadata.labels.get("app.kubernetes.io/version", "")
    if match := _VERSION.match(tag) or _VERSION.match(label):
        return int(match[1])
    raise BadInput(f"the image {image} shows no version: give it, as --autoscaler-version=1.31")
