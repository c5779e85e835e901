"""The test itself: creates the pending pod, and watches what the autoscaler does about it."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from nodetide.cli.common.wording import some
from nodetide.cli.explain.nodes import explain_node
from nodetide.model.clock import Clock
from nodetide.model.durations import format_duration
from nodetide.model.errors import TryLater
from nodetide.model.pods import Pod
from nodetide.model.reasons import ReasonCode
from nodetide.planning import Inventory, NodeGroup, NodeInfo, build_inventory
from nodetide.runtime.results import PassInput
from tools.smoke.choice import Choice
from tools.smoke.job import Job

_START_SECONDS = 60
"""How long the pod's container may take to start."""
_LONGEST_POLL_SECONDS = 5


class Verdict(NamedTuple):
    word: Literal["PASS", "FAIL", "INCONCLUSIVE", "INTERRUPTED"]
    why: str


class Ended(Exception):
    """The test has its verdict early."""

    def __init__(self, word: Literal["FAIL", "INCONCLUSIVE"], why: str) -> None:
        self.verdict = Verdict(word, why)


class Run:
    def __init__(
        self,
        choice: Choice,
        job: Job,
        before: PassInput,
        read: Callable[[], PassInput],
        clock: Clock,
        say: Callable[[str], None],
    ) -> None:
        self.choice, self.job = choice, job
        self._read, self._clock, self._say = read, clock, say
        self.started_at = clock.now()
        self.timeline: dict[str, float] = {}
        """What was seen, and when it first was."""
        self.pass_input, self.before = before, _inventory(before)
        self.now = self.before
        self.group_id = choice.template.id
        self.pod_name = self.node_name = self.instance_id = ""
        self._ordered_at: float | None = None
        self.other_pods: set[str] = set()
        """Those that have been seen on the new node, but for DaemonSets'."""

    def test(self) -> Verdict:
        try:
            self._scale_up()
            self._let_the_pod_start()
            self.job.delete()
            wait = format_duration(self.choice.timer_seconds)
            self._note(f"the Job is deleted; the scale-down timers take {wait}")
            return self._scale_down()
        except Ended as ended:
            return ended.verdict

    def _refresh(self) -> None:
        self.pass_input = self._read()
        self.now = _inventory(self.pass_input)
        if problem := self.group(self.now).cloud.problem:
            raise TryLater(f"{self.group_id}: {problem}")  # Its instances may not all be listed.

    @property
    def pod(self) -> Pod | None:
        return next(filter(self.job.owns, self.now.cluster.pods), None)

    @property
    def node(self) -> NodeInfo | None:
        """A Node that has gone back to a warm pool is no longer the group's."""
        node = self.now.by_name.get(self.node_name)
        return node if node and node.status != "ignored" else None

    def group(self, inventory: Inventory, group_id: str = "") -> NodeGroup:
        for group in inventory.groups:
            if group.id == (group_id or self.group_id):
                return group
        raise Ended("INCONCLUSIVE", f"{group_id or self.group_id} is no longer a managed group")

    def _scale_up(self) -> None:
        limit = self.choice.scale_up_limit
        self.job.create(self.choice.pod, limit + 2 * _START_SECONDS)
        self._note(f"Job {self.job.namespace}/{self.job.name} is created")
        for _ in self._polls(limit):
            if not (pod := self.pod):
                if self.pod_name:
                    raise Ended("INCONCLUSIVE", "something else deleted the pod")
                if why := self.job.why_no_pod():
                    raise Ended("INCONCLUSIVE", f"the cluster refuses the pod: {why}")
                continue
            self.pod_name = pod.name
            if pod.unschedulable:
                self._note("the pod is unschedulable")
            self._follow_growth()
            if node := self.now.by_name.get(pod.node_name or ""):
                return self._accept(node)
        raise Ended("FAIL", f"the pod got no node in {format_duration(limit)}")

    def _follow_growth(self) -> None:
        for name in (self.group_id, *self.choice.alike):
            was, group = self.group(self.before, name), self.group(self.now, name)
            if group.size.target > was.size.target:
                self._note(f"{name} has grown from {was.size.target} to {group.size.target}")
            for instance in sorted(_instances(group) - _instances(was)):
                self._note(f"instance {instance} is launched")
            for node in (each for each in group.nodes if each.name not in self.before.by_name):
                self._note(f"node {node.name} has joined")
            if (backoff := group.state.backoff) and backoff != was.state.backoff:
                raise Ended("FAIL", f"{name} failed to grow: {backoff.cause}")

    def _accept(self, node: NodeInfo) -> None:
        self.node_name, self.instance_id = node.name, node.obj.instance_id
        self._note(f"the pod is scheduled on {node.name}")
        if not node.group or node.group.id not in (self.group_id, *self.choice.alike):
            raise Ended("INCONCLUSIVE", f"{node.name} took the pod, and is not in {self.group_id}")
        self.group_id, self._ordered_at = node.group.id, node.group.state.grew_at
        if self._ordered_at == self.group(self.before).state.grew_at:
            raise Ended("INCONCLUSIVE", f"nodetide has no record of a scale-up for {node.name}")

    def _let_the_pod_start(self) -> None:
        # While the pod holds the node, an older one may look unneeded. Its timer must not run out.
        seconds = min(_START_SECONDS, self.choice.settings.scale_down_unneeded_time / 2)
        for _ in self._polls(seconds):
            if self.pod and self.pod.phase == "Running":
                return self._note("the pod is running")
        return self._note("the pod has not started, which the test does not need; see POD_IMAGE")

    def _scale_down(self) -> Verdict:
        was, limit = self.group(self.before), self.choice.scale_down_limit
        timers_end_at = self._clock.now() + self.choice.timer_seconds
        for _ in self._polls(limit):
            group, node = self.group(self.now), self.node
            self._follow_removal(group, node)
            if not node and self.instance_id not in _instances(group):
                verdict = self._verdict_on_size(was, group)
                if verdict.word != "FAIL":  # The cloud may show the lower size late.
                    return verdict
            if node and self._clock.now() > timers_end_at and (kept := self._if_kept(node)):
                return kept
        if not self.node and self.instance_id not in _instances(self.group(self.now)):
            return self._verdict_on_size(was, self.group(self.now))
        waited = format_duration(limit)
        if self.node and self.other_pods:
            return self._kept_by_others()
        if self.node and ReasonCode.COOL_DOWN in self._reasons(self.node):
            return Verdict("INCONCLUSIVE", f"other scaling has put off scale-down for {waited}")
        left = f"node {self.node_name}" if self.node else f"instance {self.instance_id}"
        return Verdict("FAIL", f"{left} is still there {waited} after the pod's end")

    def _follow_removal(self, group: NodeGroup, node: NodeInfo | None) -> None:
        if node and node.forced:
            raise Ended("INCONCLUSIVE", f"{node.name} is under a forced drain: {node.forced.cause}")
        work = {p.key for p in node.work(self.now.now) if not self.job.owns(p)} if node else set()
        if new := work - self.other_pods:
            self._note(f"other pods are on the node: {some(sorted(new))}")
            self.other_pods |= new
        if self.node_name in self.pass_input.state.unneeded_since:
            self._note("nodetide finds the node unneeded")
        if node and node.drain:
            self._note("nodetide is removing the node")
        if not node:
            self._note("the Node is gone")
        if self.instance_id not in _instances(group):
            self._note(f"the cloud no longer lists {self.instance_id} in the group")

    def _verdict_on_size(self, was: NodeGroup, group: NodeGroup) -> Verdict:
        size, earlier = group.size.target, was.size.target
        if group.state.shrank_at == was.state.shrank_at:
            return Verdict("INCONCLUSIVE", "the node is gone, but nodetide did not record that")
        if size > earlier:
            why = (
                f"the node was added and removed, but {group.id} is at {size} and was at {earlier}"
            )
            if group.state.grew_at == self._ordered_at:
                return Verdict("FAIL", why)
            return Verdict("INCONCLUSIVE", f"{why}: nodetide has grown it again meanwhile")
        back = f"back at {size}" if size == earlier else f"at {size}, down from {earlier}"
        return Verdict("PASS", f"nodetide added a node and removed it, and {group.id} is {back}")

    def _if_kept(self, node: NodeInfo) -> Verdict | None:
        """Ends the wait for a node that nodetide is right to keep."""
        if node.is_leaving or node.name in self.pass_input.state.unneeded_since:
            return None
        was, group = self.group(self.before), self.group(self.now)
        gone = _instances(was) - _instances(group)
        is_back = group.size.target <= was.size.target
        if gone and is_back and group.state.shrank_at != was.state.shrank_at:
            why = f"nodetide added a node, and removed the older {some(sorted(gone))} in its place"
            return Verdict("PASS", f"{why}; {group.id} is back at {group.size.target}")
        if self.other_pods and node.work(self.now.now):
            decision = self.pass_input.decision()
            if explain_node(decision, decision.inventory.by_name[node.name]).fate == "stays":
                return self._kept_by_others()
        return None

    def _kept_by_others(self) -> Verdict:
        pods = some(sorted(self.other_pods))
        why = f"scale-up works, but the node is still there, as other pods have used it: {pods}"
        return Verdict("INCONCLUSIVE", why)

    def _reasons(self, node: NodeInfo) -> set[ReasonCode]:
        return {reason.code for reason in self.pass_input.decision().verdict(node).reasons}

    def _polls(self, seconds: float) -> Iterator[None]:
        """Yields after each read of the cluster for so long, and retries a read that fails."""
        until = self._clock.now() + seconds
        while True:
            is_last = self._clock.now() >= until
            try:
                self._refresh()
            except TryLater as error:
                if is_last:
                    raise
                self._say(f"{error}; trying again")
            else:
                if why := self.pass_input.mode.message:
                    raise Ended("INCONCLUSIVE", f"nodetide stopped scaling meanwhile: {why}")
                yield
            if is_last:
                return
            self._clock.sleep(min(_LONGEST_POLL_SECONDS, self.choice.settings.scan_interval / 4))

    def _note(self, what: str) -> None:
        if what not in self.timeline:
            self.timeline[what] = self._clock.now()
            self._say(f"{format_duration(round(self._clock.now() - self.started_at)):>7}  {what}")


def _inventory(pass_input: PassInput) -> Inventory:
    return build_inventory(
        pass_input.world, pass_input.state, pass_input.settings, pass_input.at, pass_input.mode
    )


def _instances(group: NodeGroup) -> set[str]:
    return {instance.id for instance in group.size.instances}
