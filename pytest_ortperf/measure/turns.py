"""What the two sides of a pair do in their turns, and the ratios that come of it."""

import math
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..host.workspace import Workspace
from ..samples import Part, Ratio, Timing
from ..worker import messages as m
from .job import Job
from .session import Crew, Session
from .solo import Solo

_TURNS = 6
_FEWEST_TURNS = 2
_MOST_TURNS = 36  # while they disagree, and cost less than another pair would
_SHARP = 0.01  # the standard error of a pair's log ratio
_TURN_SECONDS = 0.006
_QUEUED_TURN_SECONDS = 0.04  # several time slices, for threads that wait for a CPU and for one another
_UNHINDERED = 0.8  # of the time in which a side's threads want a CPU
_AMPLE_SECONDS = 1  # of turns. More would tell less than another pair
_OBVIOUS = 1.5  # a ratio that needs no more turns
_TOGETHER_MS = 100  # of CPU time, for each side of a pair
_SLOW_CALLS = 4  # that a side should meet in one pair
_MOST_TAIL_SECONDS = 2

Turns = list[m.Turned]


@dataclass(frozen=True)
class Drill:
    parts: Sequence[Part] = (Part(),)
    feeds: Sequence[int] = (0,)  # that a worker needs
    # With rare slow calls or with state, both sides make the same number of calls.
    call_s: float | None = None
    tail_calls: float = 0  # in a pair, to meet the rare slow ones
    pieces: Sequence[Sequence[Sequence[int]]] = ()  # of each part, if the calls are long enough to run at once

    def turn(self, seconds: float) -> m.Turn:
        feeds = [[self.feeds.index(feed) for feed in part.feeds] for part in self.parts]
        if self.call_s is None:
            return m.Turn(feeds, seconds / min(len(feeds), 2))
        return m.Turn(feeds, 0, math.ceil(max(self.tail_calls / _TURNS, seconds / self.call_s)))


def drill_for(job: Job, solo: Solo) -> Drill:
    parts = [job.way.sample(part, solo.feed_ms) for part in job.parts()]
    feeds = sorted({job.largest_feed(), *(feed for part in parts for feed in part.feeds)})
    if not (solo.slow_call_every or job.runs_code):
        long = job.way.has_long_calls(parts, solo.feed_ms)
        return Drill(parts, feeds, pieces=[job.way.pieces(part, solo.feed_ms) for part in parts if long])
    call_s = max(sum(timed.cpu_ms for timed in solo.parts), 1e-6) / 1e3
    return Drill(parts, feeds, call_s, min(_SLOW_CALLS * solo.slow_call_every, _MOST_TAIL_SECONDS / call_s))


def shuffled(sessions: Sequence[Session]) -> list[Session]:
    # Not the global generator, which the user's test may have seeded and rely on.
    return random.SystemRandom().sample(list(sessions), len(sessions))


def take_turns(
    old: Session, new: Session, drill: Drill, set_up_seconds: float, space: Workspace
) -> tuple[Turns, Turns]:
    turns: dict[Session, Turns] = {old: [], new: []}
    seconds, began = _TURN_SECONDS, space.machine.now()
    ample = math.inf if drill.tail_calls else max(_AMPLE_SECONDS, set_up_seconds)
    # A user's threads may go on working, or spinning, into the other side's turn.
    free = new.job.runs_code or new.job.spins
    restless = [session for session in (old, new) if free and not session.job.serial]
    for session in restless:
        session.worker.suspend()
    for done in range(1, _MOST_TURNS + 1):
        for session in shuffled([old, new]):
            session.worker.resume()
            turns[session].append(session.ask(drill.turn(seconds)))
            if session in restless:
                session.worker.suspend()
        both = [list(zip(a.parts, b.parts)) for a, b in zip(turns[old], turns[new])]
        ratios = [min(after.wall_ms) / max(min(before.wall_ms), 1e-6) for turn in both for before, after in turn]
        obvious, spent = min(ratios) > _OBVIOUS or max(ratios) < 1 / _OBVIOUS, space.machine.now() - began
        sharp = done >= _TURNS and (spent > 2 * set_up_seconds or all(_is_sharp(part) for part in zip(*both)))
        late = done >= _FEWEST_TURNS and spent > new.job.settings.max_time / 6
        if sharp or late or (done > _FEWEST_TURNS and (obvious or spent > ample)):
            break
        if not (old.job.serial and new.job.serial):
            served = statistics.fmean(batches.served or 1 for turn in both for sides in turn for batches in sides)
            seconds = _TURN_SECONDS if served > _UNHINDERED else _QUEUED_TURN_SECONDS
    for session in restless:
        session.worker.resume()
    return turns[old], turns[new]


def turns_together(both: Crew, drill: Drill) -> list[Turns]:
    """For two sides on one CPU. The machine's speed changes within a long call, but not within a time slice."""
    turns: list[Turns] = [[] for _ in both]
    while len(turns[0]) < _TURNS and sum(turn.total_cpu_ms for side in turns for turn in side) < 2 * _TOGETHER_MS:
        # A piece at a time, so that neither side gets ahead. A generation keeps its cache meanwhile.
        answers = [
            [both.tell(m.Turn([list(map(drill.feeds.index, piece))], 0), "infer") for piece in part]
            for part in drill.pieces
        ]
        for at, side in enumerate(turns):
            cpu = [[piece[at].parts[0].cpu_ms[0] for piece in part] for part in answers]
            total = sum(piece[at].total_cpu_ms for part in answers for piece in part)
            # Wall time would have the other side's share in it.
            side.append(m.Turned([m.Batches(ms, ms, 1) for ms in cpu], total))
    return turns


def timings(
    drill: Drill, turns: tuple[Turns, Turns], best: Callable[[list[float]], float] | None, cpus: int
) -> list[Timing]:
    """`best` picks a turn's CPU time from its batches. Without it, each batch ran at once with its counterpart."""
    found = []
    for index, part in enumerate(drill.parts):
        sides = [[turn.parts[index] for turn in side] for side in turns]
        if best:
            cpu = _median_ratio(*([best(batches.cpu_ms) for batches in side] for side in sides))
        else:
            cpu = _median_ratio(*([ms for batches in side for ms in batches.cpu_ms] for side in sides))
        wall = _median_ratio(*([min(batches.wall_ms) for batches in side] for side in sides))
        mean, unqueued = _median_ratio(*([_mean(side)] for side in sides)), None
        if all(batches.served for side in sides for batches in side):
            unqueued = _median_ratio(*([_unqueued(batches, cpus) for batches in side] for side in sides))
        found.append(Timing(part, cpu, wall, mean, unqueued))
    return found


def _is_sharp(turns: Sequence[tuple[m.Batches, m.Batches]]) -> bool:
    logs = [math.log(max(min(after.cpu_ms), 1e-6) / max(min(before.cpu_ms), 1e-6)) for before, after in turns]
    low, _, high = statistics.quantiles(logs)
    # A median's standard error is about the middle half's range over the root of the count.
    return (high - low) / math.sqrt(len(logs)) <= _SHARP


def _unqueued(batches: m.Batches, cpus: int) -> float:
    """What a call would take if no other work had the CPUs: its CPU time over the threads that could run."""
    return max(statistics.fmean(batches.wall_ms) * (batches.served or 1), statistics.fmean(batches.cpu_ms) / cpus)


def _mean(side: list[m.Batches]) -> float:
    return sum(sum(b.cpu_ms) * b.calls for b in side) / sum(len(b.cpu_ms) * b.calls for b in side)


def _median_ratio(before: list[float], after: list[float]) -> Ratio:
    ratios = (max(new, 1e-6) / max(old, 1e-6) for old, new in zip(before, after))
    return Ratio(statistics.median(before), statistics.median(ratios))
