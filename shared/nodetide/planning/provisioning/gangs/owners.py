"""Uses the pods' controllers to tell which of a gang's pods can run without the others."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from nodetide.model.pods import Pod
from nodetide.model.world import ClusterView
from nodetide.planning.inventory.pods import LONG_RUNNING
from nodetide.planning.provisioning.demand import PodBatch, domain_keys_of
from nodetide.planning.provisioning.gangs.gang import Gang

_JOB_SET = "jobset.sigs.k8s.io/jobset-name"
_CREATION_PAUSE = 10
"""A Job that has created no pod for this long has all that it needs, or that its quota allows."""
_LONGEST_CREATION = 300
"""No pod waits longer for the others, since a Job may keep replacing some."""


def is_divisible(gang: Gang, view: ClusterView) -> bool:
    """Whether each of the gang's pods is of use without the others."""
    return all(_works_alone(pod, view) for batch in gang.members for pod in batch.pods)


def split_by_job(batches: Iterable[PodBatch], view: ClusterView) -> Iterator[PodBatch]:
    """Splits gangs' batches by Job: two runs of a manifest are alike, but independent."""
    for batch in batches:
        parts: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in batch.pods if domain_keys_of(batch.shape.affinity) else ():
            parts["" if _works_alone(pod, view) else _own_job(pod)].append(pod)
        yield from (replace(batch, pods=p) for p in parts.values()) if len(parts) > 1 else [batch]


def gangs_by_job(gang: Gang) -> list[Gang]:
    """Splits a gang by Job, if each member has the gang's affinity and a Job."""
    parts: defaultdict[str, dict[PodBatch, Sequence[str]]] = defaultdict(dict)
    for batch, own in gang.members.items():
        parts[_own_job(batch.pod) if batch.shape.affinity == gang.affinity else ""][batch] = own
    return [gang] if "" in parts else [replace(gang, members=each) for each in parts.values()]


def incomplete_jobs(
    batches: Iterable[Sequence[Pod]], view: ClusterView, now: float
) -> dict[str, float]:
    """Returns, by uid, until when each gang's Job is expected to create more pods."""
    pods = (pod for each in batches if domain_keys_of(each[0].shape.affinity) for pod in each)
    latest: dict[str, float] = {}
    for pod in pods:
        if pod.owner and pod.owner.kind == "Job" and not _works_alone(pod, view):
            limit = pod.created_at + _LONGEST_CREATION
            latest[pod.owner.uid] = min(limit, latest.get(pod.owner.uid, limit))
    own = defaultdict(list)
    for pod in view.pods if latest else ():
        if pod.owner and pod.owner.uid in latest:
            own[pod.owner.uid].append(pod)
    return {
        uid: until
        for uid, each in own.items()
        if sum(map(_is_created_member, each)) < view.controllers.get(uid, 0)
        if now < (until := min(latest[uid], max(p.created_at for p in each) + _CREATION_PAUSE))
    }


def _is_created_member(pod: Pod) -> bool:
    """Whether the pod is bound or unschedulable. The Job replaces a failed or deleted one."""
    is_lost = pod.phase == "Failed" or pod.deleted_at is not None
    return bool(pod.node_name or pod.unschedulable) and not is_lost


def _works_alone(pod: Pod, view: ClusterView) -> bool:
    if uid := _own_job(pod):
        job = view.jobs.get(uid)
        return view.controllers.get(uid) == 1 or bool(job and job.runs_in_turns)
    return bool(pod.owner and pod.owner.kind in LONG_RUNNING)


def _own_job(pod: Pod) -> str:
    """Returns the uid of the pod's Job, unless that is part of a JobSet."""
    owner = pod.owner
    return owner.uid if owner and owner.kind == "Job" and _JOB_SET not in pod.shape.labels else ""
