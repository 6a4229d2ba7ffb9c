"""Memory read again and again, while a worker infers on changing inputs and while it rebuilds its session."""

from typing import Any

from ..host.workspace import Workspace
from ..units import MB
from ..worker import messages as m
from .job import Job
from .session import Session, started

_WINDOWS = 12
_FEWEST_WINDOWS = 6
_CALLS = 25  # in a window


def watch_growth(job: Job, space: Workspace) -> dict[str, list[float]]:
    """Resident MB after each window, by what the windows repeated."""
    budget, feeds = job.settings.max_time / 2, job.varied_feeds(space)
    with started(job, space, memory=True) as (session,):
        call_ms = session.ask(m.FirstRun(dict(enumerate(feeds)))).taken.wall_ms
        # The same number in every window, and all the inputs in the first.
        calls = max(len(feeds), min(_CALLS, int(budget * 1e3 / _WINDOWS / max(call_ms, 1e-3))))
        readings = {f"{calls} inferences": _windows(session, space, budget, m.Time(calls, 1e6), "infer")}
        if not job.runs_code:
            readings["new session"] = _windows(session, space, budget, m.Recreate(), "a new session")
        return readings


def _windows(session: Session, space: Workspace, budget: float, work: m.Command[Any], phase: str) -> list[float]:
    assert session.watch
    readings: list[float] = []
    end = space.machine.now() + budget
    while len(readings) < _FEWEST_WINDOWS or (len(readings) < _WINDOWS and space.machine.now() < end):
        space.progress(f"leak check, window {len(readings) + 1}")
        session.ask(work, phase)
        session.ask(m.Trim())
        readings.append(session.watch.read().resident / MB)
    return readings
