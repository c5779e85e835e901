"""Runs invocations side by side: each in a thread, one at a time, in an order that a seed fixes."""

import threading
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, field

from nodetide.sandbox.faults import Crash


def _held_lock():
    """A lock that one thread waits on and another releases: far cheaper than a Semaphore."""
    lock = threading.Lock()
    lock.acquire()
    return lock


@dataclass(eq=False)
class _Process:
    wakes_at: float
    turn: threading.Lock = field(default_factory=_held_lock)
    ended: Future = field(default_factory=Future)


class Turns:
    """A process gives up its turn whenever it sleeps, and time passes only while all of them do."""

    def __init__(self, world, random):
        self._world, self._random = world, random
        self._processes = []
        self._own = threading.local()
        self._handed_back = _held_lock()
        self._closing = False
        self._pass_time, world.clock.sleep = world.clock.sleep, self.sleep
        # A process may give up its turn in the middle of a call, and nothing else runs at once.
        world.account.lock = nullcontext()

    @property
    def in_a_process(self):
        return hasattr(self._own, "process")

    @property
    def running(self):
        return len(self._processes)

    def start(self, work):
        process = _Process(self._world.clock.now())
        self._processes.append(process)
        threading.Thread(target=self._live, args=(process, work), daemon=True).start()

    def sleep(self, seconds):
        """Outside a process this runs all the others, and raises what any of them does."""
        wakes_at = self._world.clock.now() + max(seconds, 0)
        if self.in_a_process:
            self._own.process.wakes_at = wakes_at
            self._handed_back.release()
            self._own.process.turn.acquire()
            if self._closing:
                raise Crash
            return
        while due := [each for each in self._processes if each.wakes_at <= wakes_at]:
            first = min(each.wakes_at for each in due)
            self._pass_time(first - self._world.clock.now())
            writes = len(self._world.faults.writes)
            self._resume(self._random.choice([each for each in due if each.wakes_at == first]))
            if len(self._world.faults.writes) != writes:
                self._world.settle()
        self._pass_time(wakes_at - self._world.clock.now())

    def close(self):
        self._closing = True
        while self._processes:
            self._resume(self._processes[0])

    def _resume(self, process):
        process.turn.release()
        self._handed_back.acquire()
        if process.ended.done():
            self._processes.remove(process)
            process.ended.result()

    def _live(self, process, work):
        self._own.process = process
        process.turn.acquire()
        try:
            work()
        except Crash:
            process.ended.set_result(None)
        except Exception as error:
            process.ended.set_exception(error)
        else:
            process.ended.set_result(None)
        self._world.faults.restart()
        self._handed_back.release()
