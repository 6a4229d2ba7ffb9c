"""Memory read again and again, while a worker infers on changing inputs and while it rebuilds its session."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from ..units import MB
from .job import Job
from .session import Session, started
from .workspace import Workspace

_WINDOWS = 12
_FEWEST_WINDOWS = 6
_CALLS = 25  # in a window


def watch_growth(job: Job, feed_sets: Sequence[list[dict[str, Any]]], space: Workspace) -> dict[str, list[float]]:
    """Resident MB after each window, by what the windows repeated."""
    budget = job.settings.max_time / 2
    with started([job], space, memory=True) as (session,):
        feeds = [feed for feeds in feed_sets for feed in feeds]
        call_ms = session.call("first_run", feeds=feeds)["taken"]["wall_ms"]
        # The same number in every window, and all the inputs in the first.
        calls = max(len(feeds), min(_CALLS, int(budget * 1e3 / _WINDOWS / max(call_ms, 1e-3))))
        return {
            f"{calls} inferences": _windows(
                session, space, budget, lambda: session.call("time", most=calls, seconds=1e6)
            ),
            "new session": _windows(session, space, budget, lambda: session.call("recreate", "a new session")),
        }


def _windows(session: Session, space: Workspace, budget: float, work: Callable[[], Any]) -> list[float]:
    assert session.watch
    readings: list[float] = []
    end = time.monotonic() + budget
    while len(readings) < _FEWEST_WINDOWS or (len(readings) < _WINDOWS and time.monotonic() < end):
        space.progress(f"leak check, window {len(readings) + 1}")
        work()
        session.call("trim")
        readings.append(session.watch.read().resident / MB)
    return readings
