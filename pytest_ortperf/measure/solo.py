"""The figures that are reported, from a worker that runs alone."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..results import Metrics
from ..settings import Settings
from ..units import round_ms
from ..workload import advice
from .allocator import STEADY_MEMORY
from .job import Job
from .machine import LoadMeter
from .session import Session, started
from .workspace import Workspace

# Samples leave the worker in chunks, so that they never add to its memory.
_CHUNK_RUNS = 2**13
_CHUNK_SECONDS = 0.1
# With this many runs, the true percentile lies below the slowest run 99 times in 100.
_RUNS_FOR = {"p95_ms": 90, "p99_ms": 459}
_LATENCY_POINTS = 100


@dataclass(frozen=True)
class Solo:
    session: Session  # ended, but it keeps what it reported
    metrics: Metrics
    latencies: list[float]
    busy: float  # the share of the machine that other work took


def measure_alone(job: Job, space: Workspace) -> Solo:
    settings = job.settings
    assert job.workload
    with started([job], space, memory=settings.memory) as (session,):
        advice.check_cache(job.workload, session.output_shapes)
        _warm_up(session, space)
        meter = LoadMeter()
        chunks = _timed_runs(session, space)
        others = meter.other_cores(sum(chunk["taken"]["cpu_ms"] for chunk in chunks))
        session.end_phase()

    ms = np.sort(np.concatenate([chunk["ns"] for chunk in chunks])) / 1e6
    cpu = min(chunk["taken"]["cpu_ms"] / len(chunk["ns"]) for chunk in chunks)
    setup = session.job.setup
    times = {f"{phase}_ms": taken["wall_ms"] for phase, taken in session.taken.items()}
    times |= {f"p{rank}_ms": percentile(ms, rank) for rank in (50, 90, 95, 99)}
    times |= {"min_ms": ms[0], "mean_ms": ms.mean(), "max_ms": ms[-1]}
    times["cpu_ms"] = ms[0] if setup.on_device else min(cpu, ms[0]) if setup.serial else cpu
    figures: dict[str, Any] = {name: round_ms(float(value)) for name, value in times.items()}
    if session.watch:
        figures |= {"ram_mb": session.watch.ram_mb, "vram_mb": session.watch.vram_mb}
    return Solo(session, Metrics(**figures, runs=len(ms)), spread(ms), min(1.0, others / len(meter.cpus)))


def steady_ram_mb(job: Job, space: Workspace) -> float | None:
    """The peak without the allocator's whims. It is lower than what a plain script sees, but it repeats."""
    with started([job], space, memory=True, environments=[STEADY_MEMORY]) as (session,):
        session.call("warm_up")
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


def _wanted_runs(settings: Settings) -> int:
    return max([settings.min_runs, *(runs for limit, runs in _RUNS_FOR.items() if limit in settings.limits)])


def _warm_up(session: Session, space: Workspace) -> None:
    settings = session.job.settings
    deadline = time.monotonic() + settings.max_time / 4
    varies = False
    for _ in range(settings.warmup):
        space.progress("warm-up")
        varies |= session.call("warm_up")
        if time.monotonic() > deadline:
            break
    if varies:
        session.notes.append(
            "its work varies between calls: the same inputs gave outputs of other shapes. "
            "If an input controls the randomness, fix it with inputs="
        )


def _timed_runs(session: Session, space: Workspace) -> list[dict[str, Any]]:
    settings = session.job.settings
    wanted = _wanted_runs(settings)
    chunks: list[dict[str, Any]] = []
    runs, seconds = 0, 0.0
    while (runs < wanted or seconds < settings.min_time) and seconds < settings.max_time:
        space.progress(f"infer, {runs} runs")
        lacking = settings.min_time - seconds
        most = _CHUNK_RUNS if lacking > 0 else min(_CHUNK_RUNS, wanted - runs)
        budget = min(_CHUNK_SECONDS, settings.max_time - seconds, lacking if lacking > 0 else math.inf)
        chunks.append(session.call("time", most=most, seconds=budget))
        runs += len(chunks[-1]["ns"])
        seconds += chunks[-1]["taken"]["wall_ms"] / 1e3
        if session.watch:
            session.watch.sample()
    if runs < wanted:
        session.notes.append(f"max_time={settings.max_time:g} allowed {runs} of the {wanted} runs wanted")
    return chunks
