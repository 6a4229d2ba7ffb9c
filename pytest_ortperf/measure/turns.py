"""What the two sides of a pair do in their turns, and the ratios that come of it."""

import math
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

from ..host.workspace import Workspace
from ..samples import Part, Ratio, Timing
from ..worker import messages as m
from .session import Session
from .solo import Solo

_TURNS = 6
_FEWEST_TURNS = 2
_MOST_TURNS = 36  # of a pair that is dear to set up
_SHARP = 0.01  # the standard error of a pair's log ratio
_TURN_SECONDS = 0.006
_OBVIOUS = 1.5  # a ratio that needs no more turns
_SAMPLE_MS = 12  # of a group's inputs, for one batch
_MOST_SAMPLED = 16
_SLOW_CALLS = 4  # that a side should meet in one pair
_MOST_TAIL_SECONDS = 2

Turns = list[m.Turned]


@dataclass(frozen=True)
class Drill:
    parts: Sequence[Part] = (Part(),)
    feeds: Sequence[int] = (0,)  # that a worker needs
    calls: int = 0  # in a turn, at least


def drill_for(solo: Solo) -> Drill:
    """Of a group of inputs, a sample is paired: the dearest, and others spread over its sizes."""
    parts = []
    if solo.session.job.generates:
        return Drill([timed.part for timed in solo.parts], range(len(solo.feed_ms)))
    for part in (timed.part for timed in solo.parts):
        fitting = int(_SAMPLE_MS / max(statistics.fmean(solo.feed_ms[feed] for feed in part.feeds), 1e-6))
        step = -(-len(part.feeds) // min(max(fitting, 1), _MOST_SAMPLED))
        sample = {*part.feeds[step // 2 :: step], max(part.feeds, key=lambda feed: solo.feed_ms[feed])}
        parts.append(msgspec.structs.replace(part, feeds=tuple(sorted(sample))))
    feeds = sorted({solo.session.job.largest_feed(), *(feed for part in parts for feed in part.feeds)})
    if not (solo.slow_call_every or solo.session.job.runs_code):
        return Drill(parts, feeds)
    call_s = max(sum(timed.cpu_ms for timed in solo.parts), 1e-6) / 1e3
    calls = min(_SLOW_CALLS * solo.slow_call_every, _MOST_TAIL_SECONDS / call_s) / _TURNS
    return Drill(parts, feeds, math.ceil(max(calls, _TURN_SECONDS / call_s)))


def shuffled(sessions: Sequence[Session]) -> list[Session]:
    # Not the global generator, which the user's test may have seeded and rely on.
    return random.SystemRandom().sample(list(sessions), len(sessions))


def take_turns(old: Session, new: Session, drill: Drill, space: Workspace) -> tuple[Turns, Turns]:
    turns: dict[Session, Turns] = {old: [], new: []}
    feeds = [[drill.feeds.index(feed) for feed in part.feeds] for part in drill.parts]
    # With rare slow calls or with state, both sides make the same number of calls.
    turn = m.Turn(feeds, 0 if drill.calls else _TURN_SECONDS / min(len(feeds), 2), drill.calls)
    end = space.machine.now() + new.job.settings.max_time / 6
    # A user's threads may go on working, or spinning, into the other side's turn.
    free = new.job.runs_code or new.job.settings.rate
    restless = [session for session in (old, new) if free and not session.job.serial]
    for session in restless:
        session.worker.suspend()
    for done in range(1, (_MOST_TURNS if new.job.backend.dear_pairs else _TURNS) + 1):
        for session in shuffled([old, new]):
            session.worker.resume()
            turns[session].append(session.ask(turn))
            if session in restless:
                session.worker.suspend()
        both = [list(zip(a.parts, b.parts)) for a, b in zip(turns[old], turns[new])]
        ratios = [min(after.wall_ms) / max(min(before.wall_ms), 1e-6) for turn in both for before, after in turn]
        obvious = done > _FEWEST_TURNS and (min(ratios) > _OBVIOUS or max(ratios) < 1 / _OBVIOUS)
        sharp = done >= _TURNS and all(_is_sharp(part) for part in zip(*both))
        if obvious or sharp or (done >= _FEWEST_TURNS and space.machine.now() > end):
            break
    for session in restless:
        session.worker.resume()
    return turns[old], turns[new]


def timings(drill: Drill, turns: tuple[Turns, Turns], best: Callable[[list[float]], float]) -> list[Timing]:
    """`best` picks a turn's CPU time from its batches."""
    found = []
    for index, part in enumerate(drill.parts):
        sides = [[turn.parts[index] for turn in side] for side in turns]
        cpu = _median_ratio(*([best(batches.cpu_ms) for batches in side] for side in sides))
        wall = _median_ratio(*([min(batches.wall_ms) for batches in side] for side in sides))
        found.append(Timing(part, cpu, wall, _median_ratio(*([_mean(side)] for side in sides))))
    return found


def _is_sharp(turns: Sequence[tuple[m.Batches, m.Batches]]) -> bool:
    logs = [math.log(max(min(after.cpu_ms), 1e-6) / max(min(before.cpu_ms), 1e-6)) for before, after in turns]
    low, _, high = statistics.quantiles(logs)
    # A median's standard error is about the middle half's range over the root of the count.
    return (high - low) / math.sqrt(len(logs)) <= _SHARP


def _mean(side: list[m.Batches]) -> float:
    return sum(sum(b.cpu_ms) * b.calls for b in side) / sum(len(b.cpu_ms) * b.calls for b in side)


def _median_ratio(before: list[float], after: list[float]) -> Ratio:
    ratios = (max(new, 1e-6) / max(old, 1e-6) for old, new in zip(before, after))
    return Ratio(statistics.median(before), statistics.median(ratios))
