"""What its pods' controllers tell of a gang: which of them are of use without the others."""

from nodetide.model.pods import Pod
from nodetide.model.world import Picture
from nodetide.planning.inventory.pods import LONG_RUNNING
from nodetide.planning.provisioning.gangs import Gang

_JOB_SET = "jobset.sigs.k8s.io/jobset-name"


def is_divisible(gang: Gang, picture: Picture) -> bool:
    """Each of its pods is of use without the others."""
    return all(_works_alone(pod, picture) for batch in gang.members for pod in batch.pods)


def _works_alone(pod: Pod, picture: Picture) -> bool:
    if uid := _own_job(pod):
        job = picture.jobs.get(uid)
        return picture.controllers.get(uid) == 1 or bool(job and job.runs_in_turns)
    return bool(pod.owner and pod.owner.kind in LONG_RUNNING)


def _own_job(pod: Pod) -> str:
    """The uid of its Job, unless that is a part of a JobSet."""
    owner = pod.owner
    return owner.uid if owner and owner.kind == "Job" and _JOB_SET not in pod.shape.labels else ""
