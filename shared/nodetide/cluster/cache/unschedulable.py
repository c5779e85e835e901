"""Tracks which unschedulable pods are new, so that a burst of them gets one scale-up."""

from collections.abc import Iterable

from nodetide.model.pods import Owner, Pod


class UnschedulablePods:
    """Follows the watch on pods from one pass to the next."""

    def __init__(self) -> None:
        self.reset(())

    def reset(self, pods: Iterable[Pod]) -> None:
        """Starts again from the pods that a pass has seen."""
        self._known = _unschedulable(pods)
        self._new: set[str] = set()
        self._owners_of_new: set[Owner] = set()
        self._awaiting_scheduler: dict[str, Owner] = {}
        """By uid, the controllers of the pods that the scheduler has not tried yet."""

    @property
    def has_new(self) -> bool:
        return bool(self._new)

    def on_pod(self, pod: Pod) -> None:
        """Takes a pod that the watch has added or changed."""
        self._awaiting_scheduler.pop(pod.uid, None)
        if not pod.unschedulable:
            self._known.discard(pod.uid)
            self._new.discard(pod.uid)
            if pod.owner and not (pod.node_name or pod.scheduling or pod.deleted_at):
                self._awaiting_scheduler[pod.uid] = pod.owner
        elif pod.uid not in self._known:
            self._new.add(pod.uid)
            if pod.owner:
                self._owners_of_new.add(pod.owner)

    def on_relist(self, pods: Iterable[Pod]) -> None:
        """Takes every pod, after the watch had to be replaced by a list."""
        self._new = _unschedulable(pods) - self._known

    def take_new(self) -> bool:
        """Returns whether a burst is under way. The new pods then no longer count as new.

        A busy scheduler can go quiet in the middle of a burst. So one is also under way while the
        controller of a newly unschedulable pod has other pods that the scheduler has not tried.
        """
        new, self._new = self._new, set()
        self._known |= new
        return bool(new) or not self._owners_of_new.isdisjoint(self._awaiting_scheduler.values())


def _unschedulable(pods: Iterable[Pod]) -> set[str]:
    return {pod.uid for pod in pods if pod.unschedulable}
