"""Jobs, as far as the Job controller's rules decide what an eviction costs them."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from nodetide.cluster.wire import workloads as wire
from nodetide.model.pods import Job, Pod

_DEFAULT_BACKOFF_LIMIT = 6
_KILLED = frozenset({137, 143})
"""The exit codes after SIGKILL and SIGTERM."""
_DISRUPTED = wire.ConditionPattern("DisruptionTarget", "True")
_KUBELETS_CONDITIONS = frozenset(
    {"PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"}
)


def jobs(sources: Iterable[wire.Job], pods: Iterable[Pod]) -> dict[str, Job]:
    """Returns the Jobs by uid. A Job's status lags, so its ended pods are counted here."""
    by_uid = {each.metadata.uid: each for each in sources}
    failed: Counter[str] = Counter()
    succeeded: set[str] = set()
    for pod in pods if by_uid else ():
        if not (pod.has_job_finalizer and pod.owner and (job := by_uid.get(pod.owner.uid))):
            continue
        if pod.phase == "Succeeded":
            succeeded.add(pod.owner.uid)
        elif pod.finished or pod.deleted_at is not None:
            failed[pod.owner.uid] += pod.uid not in job.status.uncounted_terminated_pods.failed
    return {
        uid: replace(
            _job(each, failed[uid], uid in succeeded),
            runs_in_turns=(each.spec.completions or 0) > each.spec.parallelism,
        )
        for uid, each in by_uid.items()
    }


def _job(source: wire.Job, newly_failed: int, newly_succeeded: bool) -> Job:
    spec, status = source.spec, source.status
    uncounted = status.uncounted_terminated_pods
    # A work queue gets no new pod once one has succeeded.
    if spec.completions is None and (status.succeeded or uncounted.succeeded or newly_succeeded):
        return Job(retries=0)
    actions = _possible_actions(spec.pod_failure_policy.rules or ())
    if actions == {"Ignore"}:
        return Job()
    if not actions <= {"Ignore", "Count"}:
        return Job(retries=0)
    limit, per_index = spec.backoff_limit, spec.backoff_limit_per_index
    if limit is None and per_index is not None:
        return Job(retries_per_index=per_index)
    failures = status.failed + len(uncounted.failed) + newly_failed
    return Job(max(0, (_DEFAULT_BACKOFF_LIMIT if limit is None else limit) - failures), per_index)


def _possible_actions(rules: Iterable[wire.FailureRule]) -> set[str]:
    """The first rule that matches applies, and only DisruptionTarget is sure to match."""
    actions: set[str] = set()
    for rule in rules:
        if _DISRUPTED in (rule.on_pod_conditions or ()):
            return actions | {rule.action}
        if _may_match(rule):
            actions.add(rule.action)
    return actions | {"Count"}


def _may_match(rule: wire.FailureRule) -> bool:
    if codes := rule.on_exit_codes:
        return any((code in codes.values) == (codes.operator == "In") for code in _KILLED)
    return any(each.type in _KUBELETS_CONDITIONS for each in rule.on_pod_conditions or ())
