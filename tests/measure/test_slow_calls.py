"""How rare the slow calls are decides how many calls a pair makes. The samples are fixed."""

import numpy as np
import pytest

from pytest_ortperf.measure.calls import Calls
from pytest_ortperf.measure.figures import _slow_call_every
from pytest_ortperf.worker.messages import Ran, Run, Taken


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_wait_in_one_call_of_25_is_found_on_any_machine(is_busy):
    cpu_ms = np.ones(100)
    waited_ms = np.tile([100] + [0] * 24, 4)
    queued_ms = np.tile([0, 4, 0, 0], 25) * is_busy
    wall_ms = cpu_ms + waited_ms + queued_ms
    taken = Taken(wall_ms.sum(), 100, waited_ms=400, served=100 / (100 + queued_ms.sum()))
    calls = Calls(Run([0], 100), Ran(taken, wall_ms * 1e6, cpu_ms * 1e6))
    assert _slow_call_every([calls], feed_count=1) == 25
    assert calls.cost_with_own_waits.sum() == pytest.approx(calls.cost_ms.sum())
