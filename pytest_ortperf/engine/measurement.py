"""One model measured alone, with everything that its settings ask for."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec

from ..judge.limits import limit_checks, sustained_growth
from ..judge.outputs import validation_check
from ..measure import vram
from ..measure.install import runtime_of
from ..measure.job import Job
from ..measure.leaks import watch_growth
from ..measure.machine import machine_class
from ..measure.profiling import take_profiles
from ..measure.session import fetch_outputs
from ..measure.setup import Runtime
from ..measure.solo import Solo, measure_alone
from ..measure.workspace import Workspace
from ..results import FAILING, Check, Metrics, Result
from ..settings.runtime import CPU, LIBRARIES, short_name
from ..units import number, plural, round_mb
from .jobs import workload_for
from .request import Request

_LEAK_SEEDS = 3


@dataclass(frozen=True)
class Measurement:
    solo: Solo
    metrics: Metrics
    notes: list[str]

    @property
    def job(self) -> Job:
        """As it ran, after any fallback."""
        return self.solo.session.job

    @property
    def runtime(self) -> Runtime:
        return runtime_of(self.solo.session.hello)

    @property
    def machine(self) -> str:
        setup = self.job.setup
        if not setup.on_device:
            return machine_class(None)
        index = setup.providers[setup.provider].get("device_id", "0")
        return machine_class(vram.device_name(int(index) if index.isdecimal() else 0) or short_name(setup.provider))

    @property
    def limit_checks(self) -> list[Check]:
        return limit_checks(self.metrics, self.job.settings, self.job.setup.on_device, self.solo.busy)

    def result(self, request: Request) -> Result:
        watch = self.solo.session.watch
        assert self.job.workload
        return Result(
            **msgspec.structs.asdict(self.metrics),
            id=request.id,
            name=request.name,
            inputs=self.job.workload.infos,
            memory=watch.ram if watch else {},
            vram=watch.vram if watch else {},
            idle_mb=watch.idle_mb if watch else None,
            timeline=watch.timeline if watch else [],
            provider=self.job.setup.label,
            on_device=self.job.setup.on_device,
            runtime=str(self.runtime),
            machine=self.machine,
            notes=self.notes,
            latencies={"after": self.solo.latencies},
        )


def measure(job: Job, request: Request, space: Workspace) -> Measurement:
    solo = measure_alone(job, space)
    session, job = solo.session, solo.session.job
    notes, cpu_nodes, leak_mb = [], None, None
    if job.setup.provider != CPU:
        if session.nodes is None:  # an older runtime tells only through its profile
            (profiled,) = take_profiles([job], space, peak=False)
            session.nodes = Counter(operator.provider for operator in profiled.profile.operators)
            session.require_nodes_off_cpu()
        cpu_nodes = session.nodes.get(CPU, 0)
        notes += [f"{plural(cpu_nodes, 'node')} left on the CPU"] if cpu_nodes else []
    if job.settings.max_leak_mb is not None and job.settings.memory:
        leak_mb, note = _leak(job, request, space)
        notes += [note] if leak_mb > job.settings.max_leak_mb else []
    metrics = msgspec.structs.replace(solo.metrics, cpu_nodes=cpu_nodes, leak_mb=leak_mb)
    return Measurement(solo, metrics, session.notes + notes)


def second_opinion(
    first: Measurement, space: Workspace, stored: Callable[[Metrics], list[Check]] = lambda metrics: []
) -> Measurement:
    """A time over its limit, or over the stored one, may be the machine's doing: measure once more."""

    def doubts(measurement: Measurement) -> int:
        times = [check for check in measurement.limit_checks if check.metric.endswith("_ms")]
        return sum(check.verdict in FAILING for check in times + stored(measurement.metrics))

    if not doubts(first):
        return first
    solo = measure_alone(first.job, space)
    metrics = msgspec.structs.replace(solo.metrics, cpu_nodes=first.metrics.cpu_nodes, leak_mb=first.metrics.leak_mb)
    return min(Measurement(solo, metrics, first.notes), first, key=doubts)


def validate(job: Job, other: Job | None, space: Workspace) -> list[Check]:
    if job.settings.validate is None:
        return []
    space.progress("validation")
    than = "the model it is compared with"
    if other is None:
        options = {key: value for key, value in job.setup.options.items() if key == LIBRARIES}
        options["graph_optimization_level"] = "ORT_DISABLE_ALL"
        plain = msgspec.structs.replace(job.setup, providers={CPU: {}}, options=options, io_binding=False)
        other, than = replace(job, setup=plain), "the CPU provider without optimisation"
    return [validation_check(fetch_outputs(job, space), fetch_outputs(other, space), job.settings.validate, than)]


def _leak(job: Job, request: Request, space: Workspace) -> tuple[float, str]:
    seeds = range(job.settings.seed, job.settings.seed + _LEAK_SEEDS)
    feed_sets = [workload_for(job.model, replace(job.settings, seed=seed), request).feeds for seed in seeds]
    readings = watch_growth(job, feed_sets, space)
    step = max(readings, key=lambda step: sustained_growth(readings[step]))
    series = ", ".join(number(round_mb(mb - readings[step][0])) for mb in readings[step])
    return round_mb(sustained_growth(readings[step])), f"memory grows with every {step}: {series} MB"
