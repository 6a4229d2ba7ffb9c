"""One call of ortperf.scaling: a figure at several sizes, and the exponent of its growth."""

from dataclasses import replace
from typing import Any

import msgspec

from ..baseline.schema import RuntimeRecord, ScalingEntry, Update
from ..engine.gate import judged
from ..engine.reference import unrecorded
from ..errors import OrtPerfError, unknown_name
from ..host.workspace import Workspace, workspace
from ..judge.stats import Interval
from ..judge.verdict import FAILING
from ..measure.job import Job
from ..measure.measurement import measure, remeasure
from ..measure.solo import measure_alone
from ..measure.workers import Worker, started
from ..metrics import METRICS
from ..request import Outcome, Request
from ..results import Observation, Scaling
from ..settings import values
from ..subjects.model.job import prepare
from ..subjects.protocol import Comparison
from ..units import rounded
from . import exponent as growth
from .sweep import Sweep

_OTHERS = ("leak_mb", "size_mb")
_METRICS = [name for name, metric in METRICS.items() if metric.unit in ("ms", "MB") and name not in _OTHERS]
_LAST_PHASE = {"load_ms": "load", "compile_ms": "compile", "first_run_ms": "first run"}
_FIRST_ROUNDS, _MOST_ROUNDS = 3, 10


def assess_scaling(
    build: Any, sizes: Any, metric: Any, max_exponent: Any, dim: str | None, request: Request
) -> Outcome:
    try:
        sizes, limit = _checked(build, sizes, metric, max_exponent, dim)
        with workspace(request.progress) as space:
            return _assess(_Sampler(build, dim, metric, request, space), sizes, limit, request, space)
    except OrtPerfError as error:
        return request.failure(error)


class _Sampler:
    def __init__(self, build: Any, dim: str | None, metric: str, request: Request, space: Workspace) -> None:
        self._build, self._dim, self._request, self._space = build, dim, request, space
        self.metric = metric
        self.jobs: dict[int, Job] = {}
        self.worker: Worker | None = None

    def __call__(self, size: int) -> float:
        self._space.progress(f"size {size}")
        try:
            value = self._figure(self._job(size))
        except OrtPerfError as error:
            raise OrtPerfError(f"at size {size}: {error}") from None
        if value is None:
            raise OrtPerfError(f"{self.metric} was not measured here, so its growth cannot be judged.")
        return value

    def _job(self, size: int) -> Job:
        if size not in self.jobs:
            settings = self._request.settings
            if self._dim:
                settings = replace(settings, dims=settings.dims | {self._dim: size})
            model = self._build(size) if callable(self._build) else self._build
            self.jobs[size] = prepare(model, replace(self._request, settings=settings), self._space)
        return self.jobs[size]

    def _figure(self, job: Job) -> float | None:
        if self.metric in _LAST_PHASE:
            with started(job, self._space, until=_LAST_PHASE[self.metric]) as (self.worker,):
                taken = self.worker.taken.get(self.metric.removesuffix("_ms"))
            # With one thread, CPU time is the wall time that an idle machine would show.
            return None if taken is None else taken.cpu_ms if job.setup.serial else taken.wall_ms
        effort = {"max_time": job.settings.max_time / 20, "min_time": job.settings.min_time / 2}
        if METRICS[self.metric].unit == "MB":
            effort |= {"min_time": 0, "min_runs": 2}
        solo = measure_alone(replace(job, settings=replace(job.settings, **effort)), self._space)  # type: ignore[arg-type]
        self.worker = solo.worker
        central = self.metric in ("min_ms", "mean_ms", "p50_ms") and job.setup.serial and solo.busy > 0.25
        return solo.metrics.cpu_ms if central else getattr(solo.metrics, self.metric)


def _assess(sampler: _Sampler, sizes: list[int], limit: float | None, request: Request, space: Workspace) -> Outcome:
    scaling = _sweep(sampler, sizes, limit, request)
    assert sampler.worker
    hello, provider = sampler.worker.hello, sampler.worker.job.label
    runtime, seen = (
        RuntimeRecord(hello.package, hello.version, hello.browser),
        Observation(provider=provider, runtime=hello.runtime),
    )
    checks = []
    if request.settings.limits:  # they hold at the largest size
        largest = remeasure(measure(sampler.jobs[scaling.sizes[-1]], space), space)
        seen, checks = largest.seen, largest.limit_checks
    notes = (
        [f"skipped size {', '.join(map(str, scaling.skipped))}: it would overrun max_time"] if scaling.skipped else []
    )

    entry, then = request.entry(provider), _recorded(sampler, sizes, request)
    checks += growth.growth_checks(scaling, limit, None if request.update else then)
    comparison, update = Comparison("stored" if then else "none"), None
    if request.baseline and request.update:
        comparison = Comparison(verdict="pass" if entry else "new")
        now = Interval(scaling.exponent, scaling.low, scaling.high)
        moved = then is None or growth.against_baseline(now, then) != "pass"
        if moved and not any(check.verdict in FAILING for check in checks):
            update = Update(ScalingEntry(request.test, request.name, provider, scaling.metric, sizes, runtime, *now))
    elif request.baseline and then is None:
        comparison = unrecorded(request, "has another metric or other sizes than its baseline" if entry else None)
    comparison.notes += notes
    return Outcome(msgspec.structs.replace(judged(seen, checks, comparison, request), scaling=scaling), update)


def _recorded(sampler: _Sampler, sizes: list[int], request: Request) -> Interval | None:
    assert sampler.worker  # which tells the provider that really ran
    entry = request.entry(sampler.worker.job.label)
    if isinstance(entry, ScalingEntry) and (entry.metric, entry.sizes) == (sampler.metric, sizes):
        return Interval(entry.exponent, entry.low, entry.high)
    return None


def _sweep(sampler: _Sampler, sizes: list[int], limit: float | None, request: Request) -> Scaling:
    budget = request.settings.max_time
    sweep = Sweep(sampler, budget)
    sweep.climb(sizes, at_least=growth.FEWEST_SIZES)
    measured = sorted(sweep.figures)
    unit = METRICS[sampler.metric].unit
    floor = 2.0 if unit == "MB" else 0.001
    then = _recorded(sampler, sizes, request)
    # Round r repeats all but the r largest sizes, and later rounds repeat all, while the verdict is in doubt.
    for done in range(1, _MOST_ROUNDS):
        # What goes into the baseline is held against every later run, so it gets two more rounds.
        if done >= _FIRST_ROUNDS + 2 * request.update and growth.settled(sweep.figures, floor, limit, then):
            break
        for size in measured[:-done] if done < _FIRST_ROUNDS else measured[::-1]:
            sweep.take(size)
    return Scaling(
        sampler.metric,
        measured,
        [rounded(growth.typical(sweep.figures[size]), unit) for size in measured],
        [len(sweep.figures[size]) for size in measured],
        sizes[len(measured) :],
        *(round(value, 2) for value in growth.fit(sweep.figures, floor)),
    )


def _checked(build: Any, sizes: Any, metric: Any, limit: Any, dim: str | None) -> tuple[list[int], float | None]:
    if metric not in _METRICS:
        raise OrtPerfError(unknown_name("metric", metric, _METRICS, listed=0))
    if not callable(build) and not dim:
        raise OrtPerfError("scaling needs a function from a size to a model, or a model and dim= to sweep.")
    try:
        ordered = sorted({values.whole(1)(size) for size in sizes})
    except (TypeError, ValueError):
        raise OrtPerfError(f"sizes={sizes!r} is not valid: expected whole numbers above 0.") from None
    if len(ordered) < growth.FEWEST_SIZES:
        raise OrtPerfError(f"sizes={ordered} is not enough: an exponent needs three different sizes or more.")
    try:
        return ordered, None if limit is None else values.positive(limit)
    except ValueError as error:
        raise OrtPerfError(f"max_exponent={limit!r} is not valid: {error}.") from None
