import math

import pytest

from nodetide.model.errors import Refused, TryLater, Unreachable
from nodetide.model.retries import Deadline, retry_read
from nodetide.sandbox.clock import SimulatedClock


class Failing:
    """A read that raises each of the errors in turn, and then succeeds."""

    def __init__(self, *errors):
        self.errors, self.calls = errors, 0

    def __call__(self):
        self.calls += 1
        if self.calls <= len(self.errors):
            raise self.errors[self.calls - 1]
        return "read"


@pytest.mark.parametrize(("error", "calls"), [(TryLater, 5), (Unreachable, 2), (Refused, 1)])
def test_the_error_decides_how_often_a_read_is_tried(error, calls):
    read = Failing(*[error] * 9)

    with pytest.raises(error):
        retry_read(read, SimulatedClock(), math.inf)

    assert read.calls == calls


def test_the_wait_that_the_server_asks_for_is_added():
    clock = SimulatedClock()
    start = clock.now()

    assert retry_read(Failing(OSError), clock, math.inf, retry_after=lambda _: 7) == "read"
    assert 7 < clock.now() - start < 8


def test_no_retry_starts_after_the_deadline():
    clock, read = SimulatedClock(), Failing(TryLater)
    start = clock.now()

    with pytest.raises(TryLater):
        retry_read(read, clock, start + 0.1)

    assert (read.calls, clock.now()) == (1, start)


def test_a_deadline_is_only_ever_brought_forward_and_only_inside_the_block():
    clock = SimulatedClock()
    deadline = Deadline(clock)
    deadline.at = clock.now() + 60

    with deadline.within(600):
        assert not deadline.allows(61)
    with deadline.within(10):
        assert not deadline.allows(11)
    assert deadline.allows(60)
