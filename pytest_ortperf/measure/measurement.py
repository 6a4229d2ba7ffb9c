"""Today's side of a comparison: what it is, where it runs, and its own figures."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec

from ..backends.protocol import Refusal
from ..host import vram
from ..host.workspace import Workspace
from ..judge.limits import limit_checks
from ..judge.verdict import FAILING
from ..metrics import LIMITS, METRICS
from ..notes import Note, Notes
from ..results import Check, Observation
from ..settings.runtime import CPU, short_name
from ..settings.setup import Setup
from ..units import MB
from ..worker.messages import Hello
from .figures import OwnFigures
from .job import Job
from .leaks import measure_leak
from .pairs import Pairing
from .solo import measure_alone
from .workers import start_workers

_HEADROOM = 1.2
_IDLE_WORKERS_MB = 200  # for a pair's own interpreters
# A model that has not run yet is taken to fit twice only if this many times its files are free, and this much more.
_AMPLE_FACTOR, _AMPLE_BYTES = 8, 2**31
_REMEASURED_SECONDS = 0.5


@dataclass(frozen=True)
class Measurement:
    job: Job  # as it ran, after any fallback
    hello: Hello
    seen: Observation
    own_figures: OwnFigures | None = None  # None until it has run

    @property
    def figures(self) -> OwnFigures:
        assert self.own_figures, "it has not run yet"
        return self.own_figures

    @property
    def limit_checks(self) -> list[Check]:
        return limit_checks(self.seen, self.job.settings, self.seen.on_device, self.figures.busy)

    @property
    def on_nvidia(self) -> bool:
        return _is_nvidia(self.job.setup, self.seen.vram_mb)

    def pairing(self, before: Job, after: Job | None = None) -> Pairing:
        """`after` is its own job, where that had to be suited to `before`."""
        return Pairing(before, after or self.job, self.own_figures)

    def completed(self, from_a_pair: OwnFigures | None, space: Workspace) -> "Measurement":
        """With figures: those that a pair gave, or else those of a run alone."""
        if self.own_figures:
            return self
        if from_a_pair is None:
            return measure(self.job, space)
        job = replace(self.job, repeats=from_a_pair.worker.job.repeats)
        return _measured(
            job, from_a_pair, Observation(unworded=Notes([*job.notes(), *from_a_pair.worker.notes])), space
        )

    def no_room_for_two(self, space: Workspace, other_bytes: int | None = None) -> Note | None:
        free_vram = vram.free_bytes(_device_id(self.job.setup)) if self.on_nvidia else None
        # Where the process's own figure is hidden, the weights are the least that it needs.
        needed = 2 * (self.seen.vram_mb * MB if self.seen.vram_mb else self.job.file_bytes())
        if free_vram is not None and needed > free_vram:
            return Note("no_room", memory="VRAM", needed=needed, free=free_vram)
        own_mb = self.seen.ram_mb or self.job.file_bytes() / MB
        needed = (own_mb + max(own_mb, (other_bytes or 0) / MB) + _IDLE_WORKERS_MB) * MB * _HEADROOM
        free = space.machine.free_memory()
        if needed > free:
            return Note("no_room", memory="memory", needed=needed, free=free)
        return None


def measure_or_leave_to_a_pair(job: Job, space: Workspace) -> Measurement:
    """For a job that is about to be paired. It runs alone only if its first pair could not give the same figures."""
    scenario = job.scenario
    settings = job.settings
    is_plain = (job.serial or not job.needs_its_own_process) and job.backend.own_processes and not scenario.is_paced
    times_every_feed = job.feed_count() == 1 or bool(settings.generate)
    has_limits = any(LIMITS[name] != "size_mb" for name in settings.limits)
    surely_fits = space.machine.free_memory() > _AMPLE_FACTOR * job.file_bytes() + _AMPLE_BYTES
    if not (job.brief and is_plain and times_every_feed and surely_fits) or has_limits:
        return measure(job, space)
    if (hello := job.hello()) is None:
        with start_workers([job.for_a_pair()], space) as (worker,):
            hello = worker.hello
    return Measurement(job, hello, _placed(Observation(), job, hello, space))


def measure(job: Job, space: Workspace) -> Measurement:
    """Run it alone, with everything that its settings ask for."""
    figures = _on_the_first_provider_that_starts(job, space)
    job = figures.worker.job
    if figures.observed.provider != job.setup.provider:  # A user's code chose it, so only now is a device watched.
        job = replace(job, setup=replace(job.setup, providers={figures.observed.provider: {}}))
        figures = measure_alone(job, space)
    worker = figures.worker
    notes = []
    cpu_nodes = None
    if job.setup.provider != CPU:
        if worker.nodes is None:
            worker.nodes = job.nodes_by_provider(space)
            worker.require_nodes_off_cpu()
        cpu_nodes = worker.nodes.get(CPU, 0) if worker.nodes else None
    if cpu_nodes:
        notes.append(Note("nodes_on_the_cpu", count=cpu_nodes))
    leak_mb = None
    if "max_leak_mb" in job.settings.limits and job.settings.memory:
        leak_mb, what_leaks = measure_leak(job, space)
        if leak_mb > job.settings.limits["max_leak_mb"]:
            notes.append(what_leaks)
    rest = Observation(cpu_nodes=cpu_nodes, leak_mb=leak_mb, unworded=Notes([*job.notes(), *worker.notes, *notes]))
    return _measured(job, figures, rest, space)


def remeasure(
    first: Measurement,
    space: Workspace,
    stored_checks: Callable[[Measurement], list[Check]] = lambda measurement: [],
    tries: int = 1,
) -> Measurement:
    """A time over its limit, or over the stored one, may be the machine's doing: measure again, at full length.

    One CPU can be half as fast as another for seconds, so a stored figure is given `tries`, each on the next CPU.
    """

    def doubts(measurement: Measurement) -> int:
        times = [check for check in measurement.limit_checks if METRICS[LIMITS[check.metric]].unit != "MB"]
        return sum(check.verdict in FAILING for check in times + stored_checks(measurement))

    best = first = first.completed(None, space)
    if not doubts(first):
        return first
    settings = first.job.settings
    if tries > 1:
        settings = replace(settings, min_time=max(settings.min_time, _REMEASURED_SECONDS))
    cpus = itertools.cycle(space.machine.some_cpus(len(space.machine.cpus())))
    for cpu in itertools.islice(cpus, tries):
        figures = measure_alone(replace(first.job, brief=False, settings=settings), space, cpu if tries > 1 else None)
        best = min(_measured(first.job, figures, first.seen, space), best, key=doubts)
        if not any(check.verdict in FAILING for check in stored_checks(best)):
            break
    return best


def _on_the_first_provider_that_starts(job: Job, space: Workspace) -> OwnFigures:
    try:
        return measure_alone(job, space)
    except Refusal as error:
        first, *rest = job.setup.providers
        if first == CPU or not job.settings.allow_fallback or error.phase not in ("load", "compile"):
            raise
        providers = {name: job.setup.providers[name] for name in rest} or {CPU: {}}
        figures = _on_the_first_provider_that_starts(replace(job, setup=replace(job.setup, providers=providers)), space)
        figures.worker.notes.insert(0, Note("fell_back_from", provider=first, why=error))
        return figures


def _measured(job: Job, figures: OwnFigures, rest: Observation, space: Workspace) -> Measurement:
    """`rest` has what the figures do not tell."""
    worker = figures.worker
    known = {name: value for name, value in msgspec.structs.asdict(figures.metrics).items() if value is not None}
    seen = msgspec.structs.replace(rest, **known, quantiles_ms=figures.quantiles_ms)
    if watch := worker.watch:
        seen = msgspec.structs.replace(
            seen, memory=watch.ram, vram=watch.vram, idle_mb=watch.idle_mb, timeline=watch.timeline
        )
    return Measurement(job, worker.hello, _placed(seen, job, worker.hello, space), figures)


def _placed(seen: Observation, job: Job, hello: Hello, space: Workspace) -> Observation:
    """With what ran, and where."""
    return msgspec.structs.replace(
        seen,
        inputs=job.inputs(),
        size_mb=round(job.file_bytes() / MB, 3) if job.file_bytes() else None,
        provider=job.label,
        on_device=job.setup.on_device,
        runtime=hello.runtime,
        machine=space.machine.kind(_device_name(job.setup, hello, seen.vram_mb)),
    )


def _is_nvidia(setup: Setup, vram_mb: float | None) -> bool:
    """Other providers may run on another card, or in software, unless the driver is seen to hold their memory."""
    return setup.provider.startswith(("CUDA", "Tensorrt", "NvTensorRT")) or bool(vram_mb)


def _device_name(setup: Setup, hello: Hello, vram_mb: float | None) -> str | None:
    if hello.browser or not setup.on_device:
        return hello.device
    name = vram.device_name(_device_id(setup)) if _is_nvidia(setup, vram_mb) else None
    return name or short_name(setup.provider)


def _device_id(setup: Setup) -> int:
    given = setup.providers[setup.provider].get("device_id", "0")
    return int(given) if given.isdecimal() else 0
