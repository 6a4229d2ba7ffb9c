"""Finding out whether a test can be called again with its fixtures, and still does its work then."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

from ..backends.protocol import Refusal
from ..samples import Repeats
from ..worker import messages as m
from .workers import WorkerGroup

Timed = TypeVar("Timed")

# A repeat is nearly empty if it runs no model, takes under this share of the first run, and is itself this short. Any
# other is a warm call, such as follows the lazy loading of a model.
_SMALL_PART = 0.1
_MOMENT_MS = 1
_RENEWING_HELPS = 2  # if the call then takes this many times as long


def by_pytest_s_rules(group: WorkerGroup, time_it: Callable[[], Timed]) -> Timed:
    """If a call fails with the fixtures of the one before, all is timed again with new ones for each."""
    try:
        return time_it()
    except Refusal:
        if not group[-1].job.is_code or group.repeats is Repeats.RENEWED:
            raise
    group.let_them_finish()
    group.use_all_cpus()
    group.ask(m.Repeat(renewed=True), "warm-up")
    group.repeats = Repeats.RENEWED
    return time_it()


def settle_repeats(group: WorkerGroup, repeated: Sequence[m.Ran]) -> bool:
    """`repeated` has each side's first repeat. Returns whether the calls will be others from now on."""
    if group.repeats is not None:
        return False
    group.repeats = Repeats.KEPT
    first = [_cost_ms(worker.taken["first_run"]) for worker in group]
    kept = [_cost_ms(ran.taken) for ran in repeated]
    if min(first) < _MOMENT_MS or any(ms > min(_SMALL_PART * whole, _MOMENT_MS) for ms, whole in zip(kept, first)):
        return False
    if any(used.sessions and not used.idle_sessions for used in group.ask(m.Usage(), "warm-up")):
        return False
    group.ask(m.Repeat(renewed=True), "warm-up")
    with contextlib.suppress(Refusal):  # Its fixtures may not bear that.
        renewed = [_cost_ms(worker.ask(m.Run([0], calls=1, paced=False), "warm-up").taken) for worker in group]
        if any(new > max(_RENEWING_HELPS * old, _SMALL_PART * whole) for new, old, whole in zip(renewed, kept, first)):
            group.repeats = Repeats.RENEWED
            return True
    group.ask(m.Repeat(renewed=False), "warm-up")
    group.repeats = Repeats.EMPTY
    return True


def _cost_ms(taken: m.Taken) -> float:
    return taken.cpu_ms + taken.waited_ms
