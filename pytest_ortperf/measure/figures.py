"""The figures that are reported for today's side, from its worker and its timed calls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..metrics import Metrics
from ..samples import PartTime
from ..units import round_mb, round_ms
from .calls import Calls, is_concurrent, median
from .job import Observed
from .workers import Worker

_LATENCY_POINTS = 100
_OUTLIER = 2  # times the median. Neighbours alone slow a call by less.
_TAIL_THAT_MATTERS = 0.02  # of the whole time
_MOST_OF_THE_TAIL = 0.9


@dataclass(frozen=True)
class OwnFigures:
    worker: Worker  # It has ended, but keeps what it reported.
    observed: Observed
    metrics: Metrics
    quantiles_ms: list[float]
    busy: float  # the share of the machine that other work took
    feed_ms: list[float]  # of each feed's best call
    parts: list[PartTime]
    slow_call_every: int  # 0, unless rare slow calls add to the mean
    has_children: bool

    @property
    def dearest_feed(self) -> int:
        return self.feed_ms.index(max(self.feed_ms))


def figures_of(
    worker: Worker, observed: Observed, timed: Sequence[Calls], busy: float, shared_its_cpu: bool = False
) -> OwnFigures:
    """Reduce a worker's timed calls to the figures that are shown, stored and held against limits.

    A call has a cost, which is its CPU time or, on a device, its wall time. It also has a latency, which is its wall
    time. But a worker that shared its CPU with another is given its cost, which is its latency when it runs alone.
    """
    job = worker.job
    answers = [calls.ran for calls in timed]
    feeds = np.concatenate([calls.feeds for calls in timed])
    cost = np.concatenate([calls.wall_ms if job.setup.on_device else calls.cost_ms for calls in timed])
    latency = cost if shared_its_cpu else np.concatenate([calls.wall_ms for calls in timed])
    cost_by_feed = [cost[feeds == feed] for feed in range(job.feed_count())]
    median_by_feed = [median(latency[feeds == feed]) for feed in range(job.feed_count())]
    # Another thread's CPU time is booked late, so with several the smallest figure would be an accident.
    typical: Any = median if not job.serial and is_concurrent([ran.taken for ran in answers]) else np.min
    feed_ms = [float(typical(costs)) for costs in cost_by_feed]

    latencies = np.sort(job.scenario.latencies(latency, feeds))
    times = {f"{phase}_ms": taken.cpu_ms if shared_its_cpu else taken.wall_ms for phase, taken in worker.taken.items()}
    times |= {f"p{rank}_ms": percentile(latencies, rank) for rank in (50, 90, 95, 99)}
    times |= {"min_ms": latencies[0], "mean_ms": latencies.mean(), "max_ms": latencies[-1], "cpu_ms": min(feed_ms)}
    times |= job.scenario.figures(answers)
    times |= job.token_figures(median_by_feed)
    if worker.has_a_past:  # Earlier tests have paid for a part of its start-up and of its memory.
        worker.watch = None
        del times["load_ms"], times["compile_ms"]
    elif worker.runtime:
        runtime_ms = worker.runtime.cpu_ms if shared_its_cpu else worker.runtime.wall_ms
        times["load_ms"] = max(0, times["load_ms"] - runtime_ms)
    values: dict[str, Any] = {name: round_ms(float(value)) for name, value in times.items()}
    if watch := worker.watch:
        watch.set_aside(observed.set_aside_mb)
        values |= {"ram_mb": watch.ram_mb, "serving_mb": watch.serving_mb, "vram_mb": watch.vram_mb}
        values["total_ram_mb"] = round_mb(watch.idle_mb + (watch.ram_mb or 0))
    worker.notes += [*job.scenario.notes(answers), *observed.notes]

    parts = []
    for part in job.parts():
        cpu_ms = np.mean([feed_ms[feed] for feed in part.feeds])
        p50_ms = np.mean([median_by_feed[feed] for feed in part.feeds])
        parts.append(PartTime(part, round_ms(float(cpu_ms)), round_ms(float(p50_ms))))
    return OwnFigures(
        worker=worker,
        observed=observed,
        metrics=Metrics(**values, runs=len(latencies)),
        quantiles_ms=_quantiles(latencies),
        busy=busy,
        feed_ms=feed_ms,
        parts=parts,
        slow_call_every=_slow_call_every(timed, job.feed_count()),
        has_children=any(taken.children_ms for taken in [*worker.taken.values(), *(ran.taken for ran in answers)]),
    )


def percentile(ordered: Any, rank: float) -> float:
    """Nearest rank."""
    return float(ordered[max(0, math.ceil(rank * len(ordered) / 100) - 1)])


def _quantiles(ordered: Any) -> list[float]:
    """They are evenly spaced, and stand for the whole distribution."""
    count = min(len(ordered), _LATENCY_POINTS)
    return [float(f"{percentile(ordered, 100 * (index + 0.5) / count):.4g}") for index in range(count)]


def _slow_call_every(timed: Sequence[Calls], feed_count: int) -> int:
    """Wall time shows slow calls best, but only where nothing else delayed them."""
    feeds = np.concatenate([calls.feeds for calls in timed])
    undisturbed = all((calls.ran.taken.served or 0) > 1 - _TAIL_THAT_MATTERS for calls in timed)
    all_ms = np.concatenate([calls.wall_ms if undisturbed else calls.cost_with_own_waits for calls in timed])
    excesses = []
    for feed in range(feed_count):
        ms = all_ms[feeds == feed]
        usual = median(ms)
        excesses.append(ms[ms > _OUTLIER * usual] - usual)
    excess = np.concatenate(excesses)
    if excess.sum() <= _TAIL_THAT_MATTERS * all_ms.sum():
        return 0
    # Many small outliers, as a busy machine makes, must not hide how rare the large ones are.
    totals = np.cumsum(np.sort(excess)[::-1])
    those_that_matter = int(np.searchsorted(totals, _MOST_OF_THE_TAIL * totals[-1])) + 1
    return len(all_ms) // those_that_matter
