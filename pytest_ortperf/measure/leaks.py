"""Memory read again and again, while a worker is called on changing inputs and while it rebuilds its session."""

import math
from typing import Any

from ..host.workspace import Workspace
from ..judge.limits import steady_step
from ..notes import Note
from ..units import MB, round_mb
from ..worker import messages as m
from .job import Job
from .workers import Worker, started

_CALLS_OF_A_LEAK = 10_000  # leak_mb is the growth over this many calls.
_WINDOWS = 12
_FEWEST_WINDOWS = 6
_FEWEST_CALLS = 25  # in a window, if time allows
_VISIBLE_MB = 16 / 1024  # Memory grows by pages, so a window must be long enough for a leak at the limit to add this.


def measure_leak(job: Job, space: Workspace) -> tuple[float, Note]:
    """The leak in MB, and a note on what leaks."""
    limit = job.settings.limits["max_leak_mb"]
    seconds = job.settings.max_time / 2
    feeds = job.varied_feeds(space)
    with started(job, space, memory=True) as (worker,):
        worker.ask(m.FirstRun(dict(enumerate(feeds))))
        order = list(range(max(1, len(feeds))))
        timed = worker.ask(m.Run(order, _FEWEST_CALLS, seconds=seconds / _WINDOWS, paced=False))
        affordable = int(seconds / _WINDOWS * 1e3 / max(timed.taken.wall_ms, 1e-3) * len(timed.wall_ns))
        quick = max(_FEWEST_CALLS, math.ceil(_VISIBLE_MB * _CALLS_OF_A_LEAK / limit))
        per_call = _growth_per_call(worker, space, seconds, order, max(len(feeds), min(quick, affordable)))
        if per_call * _CALLS_OF_A_LEAK > limit:
            # A cache that is still filling looks like a leak, so call on until the limit would be broken twice over.
            longer = min(math.ceil(2 * limit / per_call / _WINDOWS), affordable)
            if longer > quick:
                per_call = _growth_per_call(worker, space, seconds, order, longer)
        leaks = [(per_call * _CALLS_OF_A_LEAK, Note("leak", bytes=per_call * MB, step="call"))]
        for name, cycle in job.leak_cycles().items():
            readings = _windows(worker, space, seconds, cycle, f"a {name}")
            step = steady_step(readings)
            leaks.append((step * (len(readings) * 2 // 3 - 1), Note("leak", bytes=step * MB, step=name)))
    leak_mb, note = max(leaks, key=lambda leak: leak[0])
    return round_mb(leak_mb), note


def _growth_per_call(worker: Worker, space: Workspace, seconds: float, feeds: list[int], calls: int) -> float:
    calls = max(calls, 1)
    return steady_step(_windows(worker, space, seconds, m.Run(feeds, calls, paced=False), "infer")) / calls


def _windows(worker: Worker, space: Workspace, seconds: float, work: m.Command[Any], phase: str) -> list[float]:
    """Resident MB after each repetition of `work`."""
    assert worker.watch
    readings: list[float] = []
    end = space.machine.now() + seconds
    while len(readings) < _FEWEST_WINDOWS or (len(readings) < _WINDOWS and space.machine.now() < end):
        space.progress(f"leak check, window {len(readings) + 1}")
        worker.ask(work, phase)
        worker.ask(m.ReleaseFreeMemory())
        readings.append(worker.watch.read().resident / MB)
    return readings
