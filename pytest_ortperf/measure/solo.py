"""The figures that are reported, from a worker that runs alone."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..host.machine import LoadMeter
from ..host.workspace import Workspace
from ..metrics import LIMITS, METRICS, Metrics
from ..samples import PartTime
from ..units import round_ms
from ..worker import messages as m
from .allocator import STEADY_MEMORY
from .job import Job
from .session import Crew, Session, started

# Samples leave the worker in chunks, so that they never add to its memory.
_CHUNK_RUNS = 2**13
_LATENCY_POINTS = 100
_STEADY = 0.97
_BRIEF_SECONDS = 0.25  # of a model's warm-up, and of its timed calls, where the figures are only shown
_OUTLIER = 2  # times the median; neighbours alone slow a call by less
_TAIL_THAT_MATTERS = 0.02  # of the whole time


@dataclass(frozen=True)
class Solo:
    session: Session  # ended, but it keeps what it reported
    metrics: Metrics
    latencies: list[float]
    busy: float  # the share of the machine that other work took
    feed_ms: list[float]  # of each feed's best call
    parts: list[PartTime]
    slow_call_every: int  # 0, unless rare slow calls add to the mean

    @property
    def dearest_feed(self) -> int:
        return self.feed_ms.index(max(self.feed_ms))


def measure_alone(job: Job, space: Workspace, cpu_to_use: int | None = None) -> Solo:
    with started(job, space, memory=job.settings.memory) as crew:
        (session,) = crew
        job.check_outputs(session.output_shapes)
        if cpu_to_use is not None and job.serial:
            crew.share_one_cpu(cpu_to_use)
        _warm_up(crew, space)
        meter = LoadMeter(space.machine)
        chunks = _timed_runs(session, space)
        others = meter.other_cores(sum(chunk.taken.cpu_ms for chunk in chunks))
        session.end_phase()
        session.learn()

    wall = np.concatenate([chunk.ns for chunk in chunks]) / 1e6
    job, setup, count = session.job, session.job.setup, max(1, len(job.feeds()))
    ms = np.sort(job.way.latencies(wall, count))
    cpu = min(chunk.taken.cpu_ms / len(chunk.ns) for chunk in chunks if len(chunk.ns))
    times = {f"{phase}_ms": taken.wall_ms for phase, taken in session.taken.items()}
    times |= {f"p{rank}_ms": percentile(ms, rank) for rank in (50, 90, 95, 99)}
    times |= {"min_ms": ms[0], "mean_ms": ms.mean(), "max_ms": ms[-1]}
    times["cpu_ms"] = ms[0] if setup.on_device else min(cpu, ms[0]) if job.serial else cpu
    times |= job.way.figures(chunks)
    session.notes += job.way.notes(chunks)
    times |= job.token_figures([float(np.median(wall[feed::count])) for feed in range(count)])
    figures: dict[str, Any] = {name: round_ms(float(value)) for name, value in times.items()}
    if session.watch:
        figures |= {"ram_mb": session.watch.ram_mb, "vram_mb": session.watch.vram_mb}
    busy = min(1.0, others / len(space.machine.cpus()))

    with_cpu = [chunk.cpu_ns for chunk in chunks if chunk.cpu_ns is not None and not setup.on_device]
    own = np.concatenate(with_cpu) / 1e6 if len(with_cpu) == len(chunks) else wall
    # Another thread's CPU time is booked late, so with several the smallest figure would be an accident.
    best: Any = np.min if job.serial or own is wall else np.median
    feed_ms = [float(best(own[feed::count])) for feed in range(count)]
    parts = [
        PartTime(
            part,
            round_ms(float(np.mean([feed_ms[feed] for feed in part.feeds]))),
            round_ms(float(np.mean([np.median(wall[feed::count]) for feed in part.feeds]))),
        )
        for part in job.parts()
    ]
    tail = 0 if own is wall else _slow_call_every([own[feed::count] for feed in range(count)])
    return Solo(session, Metrics(**figures, runs=len(ms)), spread(ms), busy, feed_ms, parts, tail)


def _slow_call_every(by_feed: list[Any]) -> int:
    excess = np.concatenate([(ms - np.median(ms))[ms > _OUTLIER * np.median(ms)] for ms in by_feed])
    matters = excess.sum() > _TAIL_THAT_MATTERS * sum(ms.sum() for ms in by_feed)
    return sum(map(len, by_feed)) // len(excess) if matters else 0


def steady_ram_mb(job: Job, space: Workspace) -> float | None:
    """The peak without the allocator's whims. It is lower than what a plain script sees, but it repeats."""
    with started(job.tuned({}, STEADY_MEMORY), space, memory=True) as crew:
        (session,) = crew
        crew.warm_up()
        session.end_phase()
    return session.watch.ram_mb if session.watch else None


def percentile(ordered: Any, rank: float) -> float:
    """Nearest rank."""
    return float(ordered[max(0, math.ceil(rank * len(ordered) / 100) - 1)])


def spread(ms: Any) -> list[float]:
    """Evenly spaced quantiles that stand for the whole distribution."""
    ordered = np.sort(ms)
    count = min(len(ordered), _LATENCY_POINTS)
    return [float(f"{percentile(ordered, 100 * (index + 0.5) / count):.4g}") for index in range(count)]


def _warm_up(crew: Crew, space: Workspace) -> None:
    (session,) = crew
    job, settings = session.job, session.job.settings
    deadline = space.machine.now() + (_BRIEF_SECONDS if job.brief and not job.runs_code else settings.max_time / 4)
    varies = False
    for _ in range(0 if job.brief and job.way.warms_itself else job.way.warm_ups):
        varies |= crew.warm_up()
        if space.machine.now() > deadline:
            break
    if varies:
        session.notes.append(
            "its work varies between calls: the same inputs gave outputs of other shapes. "
            "If an input controls the randomness, fix it with inputs="
        )


def _steady(chunks: list[m.Timed]) -> bool:
    """Whether the last chunk brought no much better call than those before it."""
    best = [chunk.ns.min() for chunk in chunks]
    return len(best) > 1 and best[-1] > min(best[:-1]) * _STEADY


def _timed_runs(session: Session, space: Workspace) -> list[m.Timed]:
    settings = session.job.settings
    chunks: list[m.Timed] = []
    runs, seconds = 0, 0.0
    feeds = max(1, len(session.job.feeds()))  # each is timed at least once, however long that takes
    wanted = max([session.job.way.least_runs(feeds), *(METRICS[LIMITS[limit]].runs for limit in settings.limits)])
    longest = session.job.way.chunk_seconds / (2 if session.job.brief else 1)
    while runs < feeds or ((runs < wanted or seconds < settings.min_time) and seconds < settings.max_time):
        space.progress(f"infer, {runs} runs")
        lacking = settings.min_time - seconds
        most = _CHUNK_RUNS if lacking > 0 else min(_CHUNK_RUNS, max(wanted, feeds) - runs)
        budget = min(longest, *(left for left in (settings.max_time - seconds, lacking, longest) if left > 0))
        chunks.append(session.ask(m.Time(most, budget)))
        runs += len(chunks[-1].ns)
        seconds += chunks[-1].taken.wall_ms / 1e3
        if session.watch:
            session.watch.sample()
        if session.job.brief and runs >= max(wanted, feeds) and _steady(chunks):
            break
        # A user's code may have rare slow calls, which only many calls meet.
        if session.job.brief and not session.job.runs_code and runs >= feeds and seconds >= _BRIEF_SECONDS:
            return chunks
    if runs < wanted:
        session.notes.append(f"max_time={settings.max_time:g} allowed {runs} of the {wanted} runs wanted")
    return chunks
