"""Invokes both functions during a trial, and makes their calls and events fail at random."""

import math

from nodetide.model.errors import NodetideError, TryLater
from nodetide.sandbox.faults import Crash

_SHORT_STALL, LONG_STALL = 3, 25
"""A request is on its way for less than its timeout. A process may freeze for a whole Lease."""
_MOST_AT_ONCE = 4


class Invoker:
    """Until `faults_stopped`, its processes crash, stall, are throttled and lose replies."""

    def __init__(self, cloud, turns, random, counts, on_pass):
        self._cloud, self._world, self._turns = cloud, cloud.world, turns
        self._random, self._counts, self._on_pass = random, counts, on_pass
        self.faults_stopped = False
        self.throttled_until = self.state_unwritable_until = -math.inf
        self._warm, self._events = [], []

    def invoke(self, invocations):
        """Starts the lifecycle function if there are events, and so many scheduled invocations."""
        self._send_events()
        for _ in range(invocations):
            if self._turns.running < _MOST_AT_ONCE:
                self._turns.start(
                    lambda: self._call(lambda each: each.invoke(on_pass=self._on_pass))
                )

    def discard_warm_processes(self):
        self._warm = []

    def _send_events(self):
        """Each is lost, late, or delivered and perhaps kept to come again."""
        world, random = self._world, self._random
        events = [*self._events, *filter(world.notices_in, world.take_events())]
        random.shuffle(events)
        self._events, batch = [], []
        for event in events:
            fate = 1 if self.faults_stopped else random.random()
            if fate > 0.25:
                batch.append(event)
            if 0.1 < fate < 0.4:
                self._events.append(event)
        if batch:
            self._counts["events"] += len(batch)
            self._turns.start(lambda: self._handle(batch))

    def _handle(self, batch):
        notices = [notice for event in batch for notice in self._world.notices_in(event)]
        has_succeeded = False
        try:
            has_succeeded = self._call(lambda each: each.handle(notices, on_pass=self._on_pass))
        finally:
            if not has_succeeded:
                self._events += batch

    def _call(self, handler):
        is_warm = self._warm and self._random.random() < 0.8
        world = self._world
        autoscaler = self._warm.pop() if is_warm else world.new_autoscaler(world.settings)
        try:
            handler(autoscaler)
        except NodetideError:
            return False
        self._warm = [*self._warm[-1:], autoscaler]
        return True

    def before_call(self, call):
        if self.faults_stopped or not self._turns.in_a_process:
            return
        if call.operation == "write_config_map" and call.at < self.state_unwritable_until:
            raise TryLater("failed calling webhook")
        self._maybe_stall(_SHORT_STALL, chance=0.04 if call.writes else 0.005)
        if self._world.clock.now() < self.throttled_until and self._random.random() < 0.3:
            raise self._cloud.throttling(call)
        self._perhaps_crash(call)

    def after_call(self, call):
        if self.faults_stopped or not self._turns.in_a_process:
            return
        self._perhaps_crash(call)
        if self._random.random() < _risk(call):
            self._counts["lost replies"] += 1
            raise self._cloud.lost_reply(call)
        self._maybe_stall(LONG_STALL, chance=0.004)

    def _perhaps_crash(self, call):
        if self._random.random() < _risk(call):
            self._counts["crashes"] += 1
            raise Crash

    def _maybe_stall(self, longest, chance):
        if self._random.random() < chance:
            self._counts["stalls"] += 1
            self._turns.sleep(self._random.uniform(0, longest))
        elif self._turns.running > 1 and self._random.random() < 0.15:
            self._counts["switches within a call"] += 1
            self._turns.sleep(0)


def _risk(call):
    """Higher at the rarer calls, where more is at stake."""
    if not call.writes:
        return 0.001
    return 0.01 if call.operation == "write_lease" else 0.04
