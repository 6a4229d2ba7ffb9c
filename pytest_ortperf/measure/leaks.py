"""Memory read again and again, while a worker is called on changing inputs and while it rebuilds its session."""

import math
from typing import Any

from ..host.workspace import Workspace
from ..judge.limits import steady_step
from ..units import MB, round_mb, size
from ..worker import messages as m
from .job import Job
from .session import Session, started

_CALLS_OF_A_LEAK = 10_000  # leak_mb is the growth over this many calls.
_WINDOWS = 12
_FEWEST_WINDOWS = 6
_FEWEST_CALLS = 25  # in a window, if time allows
_VISIBLE_MB = 16 / 1024  # Memory grows by pages, so a window must be long enough for a leak at the limit to add this.


def measure_leak(job: Job, space: Workspace) -> tuple[float, str]:
    """The leak in MB, and a sentence on what leaks."""
    limit = job.settings.limits["max_leak_mb"]
    seconds = job.settings.max_time / 2
    feeds = job.varied_feeds(space)
    with started(job, space, memory=True) as (session,):
        session.ask(m.FirstRun(dict(enumerate(feeds))))
        timed = session.ask(m.Time(_FEWEST_CALLS, seconds / _WINDOWS))
        affordable = int(seconds / _WINDOWS * 1e3 / max(timed.taken.wall_ms, 1e-3) * len(timed.ns))
        quick = max(_FEWEST_CALLS, math.ceil(_VISIBLE_MB * _CALLS_OF_A_LEAK / limit))
        per_call = _growth_per_call(session, space, seconds, max(len(feeds), min(quick, affordable)))
        if per_call * _CALLS_OF_A_LEAK > limit:
            # A cache that is still filling looks like a leak, so call on until the limit would be broken twice over.
            longer = min(math.ceil(2 * limit / per_call / _WINDOWS), affordable)
            if longer > quick:
                per_call = _growth_per_call(session, space, seconds, longer)
        leaks = [(per_call * _CALLS_OF_A_LEAK, f"memory grows by {size(per_call * MB)} with every call")]
        if not job.runs_code:
            readings = _windows(session, space, seconds, m.Recreate(), "a new session")
            step = steady_step(readings)
            leaks.append(
                (step * (len(readings) * 2 // 3 - 1), f"memory grows by {size(step * MB)} with every new session")
            )
    leak_mb, sentence = max(leaks)
    return round_mb(leak_mb), sentence


def _growth_per_call(session: Session, space: Workspace, seconds: float, calls: int) -> float:
    calls = max(calls, 1)
    return steady_step(_windows(session, space, seconds, m.Time(calls, 1e6), "infer")) / calls


def _windows(session: Session, space: Workspace, seconds: float, work: m.Command[Any], phase: str) -> list[float]:
    """Resident MB after each repetition of `work`."""
    assert session.watch
    readings: list[float] = []
    end = space.machine.now() + seconds
    while len(readings) < _FEWEST_WINDOWS or (len(readings) < _WINDOWS and space.machine.now() < end):
        space.progress(f"leak check, window {len(readings) + 1}")
        session.ask(work, phase)
        session.ask(m.Trim())
        readings.append(session.watch.read().resident / MB)
    return readings
