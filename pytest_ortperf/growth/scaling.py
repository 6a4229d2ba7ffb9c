"""One call of ortperf.scaling: a figure at several sizes, and the exponent of its growth."""

from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from ..baseline.schema import RuntimeRecord, ScalingEntry, Update
from ..engine.gate import judged
from ..engine.reference import unrecorded
from ..errors import OrtPerfError, unknown_name
from ..host.workspace import Workspace
from ..judge.stats import Interval
from ..judge.verdict import any_fails
from ..measure.job import Job
from ..measure.measurement import measure, remeasure
from ..measure.solo import measure_alone
from ..measure.workers import Worker, started
from ..metrics import METRICS
from ..request import Outcome, Request
from ..results import Check, Observation, Scaling
from ..settings import values
from ..subjects.model.job import prepare
from ..subjects.protocol import Comparison
from ..units import rounded
from . import exponent
from .sweep import Sweep

_METRICS = [
    name for name, metric in METRICS.items() if metric.unit in ("ms", "MB") and name not in ("leak_mb", "size_mb")
]
# For a figure of start-up, the worker can stop after this phase.
_LAST_PHASE = {"load_ms": "load", "compile_ms": "compile", "first_run_ms": "first run"}
# If other work takes over this share of the machine, CPU time stands in for these figures.
_BUSY_SHARE = 0.25
_FIGURES_OF_A_TYPICAL_CALL = ("min_ms", "mean_ms", "p50_ms")
# By unit, this is the least growth that can be told from noise.
_FLOORS = {"MB": 2.0, "ms": 0.001}
_FEWEST_ROUNDS = 3
_FEWEST_ROUNDS_OF_AN_UPDATE = 5  # What goes into the baseline is held against every later run.
_MOST_ROUNDS = 10


def assess_scaling(
    request: Request, build: Any, sizes: Any, metric: Any, max_exponent: Any, dim: str | None
) -> Outcome:
    """The arguments are the user's, and are checked here."""
    try:
        if metric not in _METRICS:
            raise OrtPerfError(unknown_name("metric", metric, _METRICS, listed=0))
        if not callable(build) and not dim:
            raise OrtPerfError("scaling needs a function from a size to a model, or a model and dim= to sweep.")
        ordered_sizes = _parse_sizes(sizes)
        limit = values.checked("max_exponent", max_exponent, values.positive)
        with request.workspace() as space:
            return _assess(_Sampler(build, dim, metric, request, space), ordered_sizes, limit, request, space)
    except OrtPerfError as error:
        return request.failure(error)


def _parse_sizes(sizes: Any) -> list[int]:
    try:
        ordered = sorted({values.whole(1)(size) for size in sizes})
    except (TypeError, ValueError):
        raise OrtPerfError(f"sizes={sizes!r} is not valid: expected whole numbers above 0.") from None
    if len(ordered) < exponent.FEWEST_SIZES:
        raise OrtPerfError(f"sizes={ordered} is not enough: an exponent needs three different sizes or more.")
    return ordered


@dataclass
class _Sampler:
    """Measures the metric at one size, each time in a fresh worker."""

    build: Any
    dim: str | None
    metric: str
    request: Request
    space: Workspace
    jobs: dict[int, Job] = field(default_factory=dict)
    last_worker: Worker = field(init=False)  # It has ended, but tells which runtime and which provider really ran.

    def sample(self, size: int) -> float:
        self.space.progress(f"size {size}")
        try:
            job = self.job_at(size)
            value = self._startup_figure(job) if self.metric in _LAST_PHASE else self._figure_of_a_run(job)
        except OrtPerfError as error:
            raise OrtPerfError(f"at size {size}: {error}") from None
        if value is None:
            raise OrtPerfError(f"{self.metric} was not measured here, so its growth cannot be judged.")
        return value

    def job_at(self, size: int) -> Job:
        if size not in self.jobs:
            settings = self.request.settings
            if self.dim:
                settings = replace(settings, dims=settings.dims | {self.dim: size})
            model = self.build(size) if callable(self.build) else self.build
            self.jobs[size] = prepare(model, replace(self.request, settings=settings), self.space)
        return self.jobs[size]

    def _startup_figure(self, job: Job) -> float | None:
        with started(job, self.space, until=_LAST_PHASE[self.metric]) as (worker,):
            self.last_worker = worker
        taken = worker.taken.get(self.metric.removesuffix("_ms"))
        if taken is None:
            return None
        # With one thread, CPU time is the wall time that an idle machine would show.
        return taken.cpu_ms if job.setup.serial else taken.wall_ms

    def _figure_of_a_run(self, job: Job) -> float | None:
        # There are many runs, so each gets a small part of the time. Memory needs hardly any calls.
        settings = replace(job.settings, max_time=job.settings.max_time / 20, min_time=job.settings.min_time / 2)
        if METRICS[self.metric].unit == "MB":
            settings = replace(settings, min_time=0, min_runs=2)
        figures = measure_alone(replace(job, settings=settings), self.space)
        self.last_worker = figures.worker
        if self.metric in _FIGURES_OF_A_TYPICAL_CALL and job.setup.serial and figures.busy > _BUSY_SHARE:
            return figures.metrics.cpu_ms
        value: float | None = getattr(figures.metrics, self.metric)
        return value


def _assess(sampler: _Sampler, sizes: list[int], limit: float | None, request: Request, space: Workspace) -> Outcome:
    sweep = Sweep(sampler.sample, budget=request.settings.max_time)
    sweep.climb(sizes, at_least=exponent.FEWEST_SIZES)
    hello = sampler.last_worker.hello
    provider = sampler.last_worker.job.label
    entry = request.entry(provider)
    recorded = None
    if isinstance(entry, ScalingEntry) and entry.metric == sampler.metric and entry.sizes == sizes:
        recorded = Interval(estimate=entry.exponent, low=entry.low, high=entry.high)
    floor = _FLOORS[METRICS[sampler.metric].unit]
    _repeat_until_settled(sweep, floor, limit, recorded, request)
    fitted = exponent.fit(sweep.figures, floor)
    scaling = _scaling_of(sweep, sampler.metric, sizes, fitted)

    seen = Observation(provider=provider, runtime=hello.runtime)
    checks = []
    if request.settings.limits:  # Other limits apply at the largest size.
        largest = remeasure(measure(sampler.job_at(scaling.sizes[-1]), space), space)
        seen = largest.seen
        checks = largest.limit_checks
    checks += exponent.growth_checks(sampler.metric, fitted, limit, None if request.update else recorded)

    comparison = _comparison(request, has_entry=entry is not None, entry_fits=recorded is not None)
    if scaling.skipped:
        comparison.notes.append(f"skipped size {', '.join(map(str, scaling.skipped))}: it would overrun max_time")
    update = None
    if request.baseline and request.update and _is_worth_recording(fitted, recorded, checks):
        new_entry = ScalingEntry(
            test=request.test,
            name=request.name,
            provider=provider,
            metric=scaling.metric,
            sizes=sizes,
            runtime=RuntimeRecord(package=hello.package, version=hello.version, browser=hello.browser),
            exponent=scaling.exponent,
            low=scaling.low,
            high=scaling.high,
        )
        update = Update(new_entry)
    return Outcome(msgspec.structs.replace(judged(seen, checks, comparison, request), scaling=scaling), update)


def _repeat_until_settled(
    sweep: Sweep, floor: float, limit: float | None, recorded: Interval | None, request: Request
) -> None:
    """The sweep has measured each size once, which was the first round."""
    sizes = sorted(sweep.figures)
    fewest_rounds = _FEWEST_ROUNDS_OF_AN_UPDATE if request.update else _FEWEST_ROUNDS
    for rounds_done in range(1, _MOST_ROUNDS):
        if rounds_done >= fewest_rounds and exponent.settled(sweep.figures, floor, limit, recorded):
            return
        # Large sizes cost the most, so the second round leaves out the largest, and the third the two largest.
        # Later rounds start with the largest, which then has the fewest repeats.
        repeated = sizes[:-rounds_done] if rounds_done < _FEWEST_ROUNDS else sizes[::-1]
        for size in repeated:
            sweep.take(size)


def _scaling_of(sweep: Sweep, metric: str, wanted_sizes: list[int], fitted: Interval) -> Scaling:
    sizes = sorted(sweep.figures)
    unit = METRICS[metric].unit
    return Scaling(
        metric=metric,
        sizes=sizes,
        values=[rounded(exponent.typical(sweep.figures[size]), unit) for size in sizes],
        repeats=[len(sweep.figures[size]) for size in sizes],
        skipped=wanted_sizes[len(sizes) :],
        exponent=fitted.estimate,
        low=fitted.low,
        high=fitted.high,
    )


def _comparison(request: Request, has_entry: bool, entry_fits: bool) -> Comparison:
    """Say how the test stands to the baseline. An entry fits if it is of the same metric and sizes."""
    if request.baseline and request.update:
        return Comparison(verdict="pass" if has_entry else "new")
    if request.baseline and not entry_fits:
        return unrecorded(request, "has another metric or other sizes than its baseline" if has_entry else None)
    return Comparison("stored" if entry_fits else "none")


def _is_worth_recording(fitted: Interval, recorded: Interval | None, checks: list[Check]) -> bool:
    """An exponent that has not clearly moved leaves its entry as it is, so that noise makes no diff."""
    if any_fails(checks):
        return False
    return recorded is None or exponent.against_baseline(fitted, recorded) != "pass"
