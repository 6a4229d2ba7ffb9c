"""The goal throughput: the batch size, threads and callers that serve the most items a second within the limits.

Each point runs alone, as it would be deployed, so the figures mean something only on a quiet machine.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..judge.limits import limit_checks
from ..judge.throughput import Point, explore, layouts
from ..measure.job import Job
from ..measure.measurement import Measurement, measure
from ..notes import Note
from ..results import Best, Check, Serving, Throughput, Tuning
from ..settings.tuning import TuneOptions
from ..subjects.model.job import ModelJob
from ..units import MB, round_ms
from . import advice
from .batches import BatchAxis, batch_axis
from .remedies import Adjustment
from .search import BUSY, INTERRUPTED, OUT_OF_TIME, first_line, labelled_progress
from .targets import adjusted, keywords, sessions_of_code, with_settings

# A probe is a short run. It takes this many calls for each caller, within these seconds.
_PROBE_CALLS = 6
_PROBE_LEAST_SECONDS = 0.3
_PROBE_MOST_SECONDS = 2
_CONFIRMING_SECONDS = 1
_SHARE_FOR_PROBES = 0.8  # of the budget
_SPARE_CORES = 0.25  # The system's counters tick too coarsely to tell less other work from none.
_TRIES_IF_BUSY = 5
_WORTH_A_CHANGE = 1.1  # over the user's own point. Runs that are not paired differ by several percent.
_AS_GOOD = 0.97  # Of the points that come this close to the best, the one with the least latency is chosen.


class _TooBusy(Exception):
    """Other work has disturbed every try of a point, so the search cannot go on."""


def tune_throughput(
    job: Job, options: TuneOptions, began: float, space: Workspace
) -> tuple[Measurement, Tuning, list[Check], list[Note]]:
    """Returns the measurement of the user's own point, what was found, the checks of the limits, and advice."""
    if job.settings.generate or job.settings.feedback or job.settings.rate:
        raise OrtPerfError("the goal throughput makes its own calls. Leave out generate, feedback and rate.")
    axis = batch_axis(job, options.batch, f"{options.prefix}batch") if options.batch else None
    search = ThroughputSearch(job, axis, began + _SHARE_FOR_PROBES * options.budget, space)
    search.run(vary_threads="threads" not in options.skip and not job.setup.on_device)
    found = Throughput(
        start=search.tried.get(search.start),
        tried=list(search.tried.values()),
        chosen=search.tried[search.chosen] if search.chosen else None,
        p95_limit=job.settings.limits.get("p95_ms"),
        unfinished=search.unfinished,
    )
    best, notes = _recommend(search, found, job, axis)
    interrupted = search.unfinished == INTERRUPTED
    tuning = Tuning("throughput", best, [], interrupted=interrupted, throughput=found)
    # The limits are a question here, so they fail only if the answer is that nothing keeps them.
    is_hopeless = not search.chosen and not search.unfinished
    return search.first, tuning, search.checks_of(search.first) if is_hopeless else [], notes


class ThroughputSearch:
    def __init__(self, job: Job, axis: BatchAxis | None, deadline: float, space: Workspace) -> None:
        self._job = job
        self._axis = axis
        self._deadline = deadline
        self._space = space
        self._vary_callers = not job.setup.io_binding  # Callers would share one binding.
        self.first = measure(_as_a_probe(self._with_callers(job, job.scenario.callers)), space)
        if not isinstance(job, ModelJob):
            sessions_of_code(self.first)
        for check in self.checks_of(self.first):
            if check.verdict == "error":
                raise OrtPerfError(Note("subject_of", check=check))
        threads = self.first.figures.observed.threads or space.machine.default_threads()
        self.start = Point(axis.size_in(job) if axis else 1, threads, job.scenario.callers)
        self.tried: dict[Point, Serving] = {}
        self.chosen: Point | None = None
        self.unfinished = ""

    def run(self, vary_threads: bool) -> None:
        cpus = self._space.machine.usable_cpus()
        shares = layouts(cpus) if vary_threads else [(self.start.threads, max(1, cpus // self.start.threads))]
        if not self._vary_callers:
            shares = [(threads, 1) for threads, _ in shares]
        if self._was_quiet(self.first):
            self.tried[self.start] = self._serving(self.start, self.first)
        try:
            with contextlib.suppress(TimeoutError):  # What it has found by then is still worth confirming.
                self._rate(self.start)
                explore(self._rate, shares, vary_batch=bool(self._axis), vary_callers=self._vary_callers)
            self._confirm()
        except _TooBusy:
            self.unfinished = BUSY
        except KeyboardInterrupt:
            self.unfinished = INTERRUPTED

    def job_at(self, point: Point) -> Job:
        job = adjusted(self._job, [Adjustment({"threads": point.threads})], "", self._space)
        job = self._with_callers(job, point.callers)
        return self._axis.resized(job, point.batch) if self._axis else job

    def checks_of(self, now: Measurement) -> list[Check]:
        """A probe runs without the limits, some of which would ask for many more calls."""
        limits = {name: limit for name, limit in self._job.settings.limits.items() if name != "max_leak_mb"}
        return limit_checks(now.seen, replace(self._job.settings, limits=limits), now.seen.on_device, now.figures.busy)

    def _rate(self, point: Point) -> float:
        if point not in self.tried:
            if self._space.machine.now() > self._deadline:
                self.unfinished = OUT_OF_TIME
                raise TimeoutError
            self.tried[point] = self._measure(point, _as_a_probe)
        found = self.tried[point]
        return 0 if found.fault else found.items_per_s or 0

    def _confirm(self) -> None:
        """The best of many short runs looks better than it is, so it runs again at full length."""
        confirmed = set()
        while (point := self._favourite()) and point not in confirmed:
            self.tried[point] = self._measure(point, _at_full_length)
            confirmed.add(point)
            if not self.tried[point].fault and point != self.start and self._is_clear_gain(point):
                break
        self.chosen = point

    def _favourite(self) -> Point | None:
        rates = {point: self._rate(point) for point in self.tried if self._rate(point)}
        if not rates:
            return None
        close = [point for point, rate in rates.items() if rate >= _AS_GOOD * max(rates.values())]
        favourite = min(close, key=lambda point: self.tried[point].p95_ms or 0)
        return favourite if self._is_clear_gain(favourite) else self.start

    def _is_clear_gain(self, point: Point) -> bool:
        return self.start not in self.tried or self._rate(point) >= _WORTH_A_CHANGE * self._rate(self.start)

    def _measure(self, point: Point, with_its_length: Callable[[Job], Job]) -> Serving:
        if self._needs_mb(point) * MB > self._space.machine.free_memory():
            return self._described(point, fault="it might not fit in the free memory")
        with labelled_progress(self._space, self._described(point).label):
            for _ in range(_TRIES_IF_BUSY):
                try:
                    now = measure(with_its_length(self.job_at(point)), self._space)
                except OrtPerfError as error:
                    return self._described(point, fault=first_line(error, self._space))
                if self._was_quiet(now):
                    return self._serving(point, now)
        raise _TooBusy

    def _needs_mb(self, point: Point) -> float:
        """At most: as if all the memory of the largest point so far grew with the items in flight."""
        known = [(each.batch * each.callers, found.ram_mb) for each, found in self.tried.items() if found.ram_mb]
        items, ram_mb = max(known, default=(1, 0.0))
        return ram_mb * min(point.batch * point.callers / items, 2)

    def _described(self, point: Point, **found: Any) -> Serving:
        return Serving(point.batch if self._axis else None, point.threads, point.callers, **found)

    def _serving(self, point: Point, now: Measurement) -> Serving:
        calls_per_s = now.seen.calls_per_s or 1e3 / max(now.seen.mean_ms or 0, 1e-6)
        broken = ", ".join(check.metric for check in self.checks_of(now) if check.verdict != "pass")
        return self._described(
            point,
            items_per_s=round_ms(point.batch * calls_per_s),
            p95_ms=now.seen.p95_ms,
            ram_mb=now.seen.ram_mb,
            fault=f"breaks {broken}" if broken else "",
        )

    def _was_quiet(self, now: Measurement) -> bool:
        """In a container, the cores beyond its quota may be as busy as they like."""
        cpus = len(self._space.machine.cpus())
        return now.figures.busy * cpus <= cpus - self._space.machine.usable_cpus() + _SPARE_CORES

    def _with_callers(self, job: Job, callers: int) -> Job:
        return with_settings(job, callers=callers if self._vary_callers else None)


def _as_a_probe(job: Job) -> Job:
    return with_settings(
        job,
        limits={},
        warmup=1,
        min_runs=_PROBE_CALLS * job.scenario.callers,
        min_time=_PROBE_LEAST_SECONDS,
        max_time=_PROBE_MOST_SECONDS,
    )


def _at_full_length(job: Job) -> Job:
    return with_settings(job, min_time=max(job.settings.min_time, _CONFIRMING_SECONDS))


def _recommend(
    search: ThroughputSearch, found: Throughput, job: Job, axis: BatchAxis | None
) -> tuple[Best | None, list[Note]]:
    point = search.chosen
    if point is None or point == search.start or not (found.start and found.chosen):
        return None, []
    chosen_job = search.job_at(point)
    given = keywords(job, [Adjustment({"threads": point.threads})])
    if chosen_job.settings.callers:
        given["callers"] = point.callers
    notes = [Note("how_to_serve", serving=found.chosen), Note("local_serving", machine=search.first.seen.machine)]
    if axis and not axis.is_given_in(job):
        given |= axis.keywords(chosen_job)
    notes += advice.code_for(chosen_job, given)
    if axis and axis.is_given_in(job):
        notes.append(Note("batch_of_given_inputs", batch=point.batch))
    ratio = (found.start.items_per_s or 0) / (found.chosen.items_per_s or 1)
    varied = [name for name in Point._fields if getattr(point, name) != getattr(search.start, name)]
    return Best(ratio=round(ratio, 4), remedies=varied, settings=given), notes
