"""One job measured alone, with everything that its settings ask for."""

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
from ..results import Check, Observation
from ..settings.runtime import CPU, short_name
from ..settings.setup import Setup
from ..units import MB, plural, size
from ..worker.messages import Hello
from .job import Job
from .leaks import measure_leak
from .pairs import Pairing
from .session import Session
from .solo import Solo, measure_alone
from .turns import drill_for

_HEADROOM = 1.2
_SECOND_OPINION_SECONDS = 0.5
_IDLE_WORKERS_MB = 4 * 50  # a pair's own, and the next pair's


@dataclass(frozen=True)
class Measurement:
    solo: Solo
    seen: Observation

    @property
    def job(self) -> Job:
        """As it ran, after any fallback."""
        return self.solo.session.job

    @property
    def hello(self) -> Hello:
        return self.solo.session.hello

    @property
    def limit_checks(self) -> list[Check]:
        return limit_checks(self.seen, self.job.settings, self.seen.on_device, self.solo.busy)

    @property
    def on_nvidia(self) -> bool:
        return _is_nvidia(self.solo.session)

    def pair_bytes(self, other_bytes: int | None = None) -> float:
        own_mb = self.seen.ram_mb or self.job.file_bytes() / MB
        return (own_mb + max(own_mb, (other_bytes or 0) / MB) + _IDLE_WORKERS_MB) * MB * _HEADROOM

    def pairing(self, before: Job, space: Workspace, after: Job | None = None) -> Pairing:
        """`after` is its own job, where that had to be suited to `before`."""
        after = after or self.job
        lanes = int(space.machine.free_memory() / 2 / self.pair_bytes(before.file_bytes()))
        return Pairing(before, after, drill_for(after, self.solo), lanes=max(1, lanes))

    def no_room_for_two(self, space: Workspace, other_bytes: int | None = None) -> str | None:
        free_vram = vram.free_bytes(_device_id(self.job.setup)) if self.on_nvidia else None
        # Where the process's own figure is hidden, the weights are the least that it needs.
        needed = 2 * (self.seen.vram_mb * MB if self.seen.vram_mb else self.job.file_bytes())
        if free_vram is not None and needed > free_vram:
            return f"two copies need {size(needed)} of VRAM and {size(free_vram)} is free"
        needed = self.pair_bytes(other_bytes)
        if needed <= (free := space.machine.free_memory()):
            return None
        return f"two copies need {size(needed)} of memory and {size(free)} is free"


def measure(job: Job, space: Workspace) -> Measurement:
    solo = _on_the_first_provider_that_starts(job, space)
    if solo.session.job.setup.on_device and not job.setup.on_device:  # only now is it known to watch the device
        solo = measure_alone(solo.session.job, space)
    session, job = solo.session, solo.session.job
    notes, cpu_nodes, leak_mb = [], None, None
    if job.setup.provider != CPU:
        if session.nodes is None:
            session.nodes = job.nodes_by_provider(space)
            session.require_nodes_off_cpu()
        cpu_nodes = session.nodes.get(CPU, 0) if session.nodes else None
        notes += [f"{plural(cpu_nodes, 'node')} left on the CPU"] if cpu_nodes else []
    if "max_leak_mb" in job.settings.limits and job.settings.memory:
        leak_mb, note = measure_leak(job, space)
        notes += [note] if leak_mb > job.settings.limits["max_leak_mb"] else []
    return _observed(
        solo, Observation(cpu_nodes=cpu_nodes, leak_mb=leak_mb, notes=job.notes() + session.notes + notes), space
    )


def _on_the_first_provider_that_starts(job: Job, space: Workspace) -> Solo:
    try:
        return measure_alone(job, space)
    except Refusal as error:
        first, *rest = job.setup.providers
        if first == CPU or not job.settings.allow_fallback or error.phase not in ("load", "compile"):
            raise
        providers = {name: job.setup.providers[name] for name in rest} or {CPU: {}}
        solo = _on_the_first_provider_that_starts(replace(job, setup=replace(job.setup, providers=providers)), space)
        solo.session.notes.insert(0, f"fell back: with {first}, {str(error).splitlines()[0]}")
        return solo


def second_opinion(
    first: Measurement,
    space: Workspace,
    stored: Callable[[Measurement], list[Check]] = lambda measurement: [],
    tries: int = 1,
) -> Measurement:
    """A time over its limit, or over the stored one, may be the machine's doing: measure again, at full length.

    One CPU can be half as fast as another for seconds, so a stored figure is given `tries`, each on the next CPU.
    """

    def doubts(measurement: Measurement) -> int:
        times = [check for check in measurement.limit_checks if METRICS[LIMITS[check.metric]].unit != "MB"]
        return sum(check.verdict in FAILING for check in times + stored(measurement))

    if not doubts(first):
        return first
    least = _SECOND_OPINION_SECONDS if tries > 1 else 0
    longer = replace(first.job.settings, min_time=max(first.job.settings.min_time, least))
    best, cpus = first, itertools.cycle(space.machine.some_cpus(len(space.machine.cpus())))
    for cpu in itertools.islice(cpus, tries):
        again = measure_alone(replace(first.job, brief=False, settings=longer), space, cpu if tries > 1 else None)
        best = min(_observed(again, first.seen, space), best, key=doubts)
        if not any(check.verdict in FAILING for check in stored(best)):
            break
    return best


def _observed(solo: Solo, rest: Observation, space: Workspace) -> Measurement:
    """`rest` has what a solo run does not tell."""
    job, watch = solo.session.job, solo.session.watch
    seen = msgspec.structs.replace(
        rest,
        **{name: value for name, value in msgspec.structs.asdict(solo.metrics).items() if value is not None},
        inputs=job.inputs(),
        size_mb=round(job.file_bytes() / MB, 3) if job.file_bytes() else None,
        provider=job.label,
        on_device=job.setup.on_device,
        runtime=solo.session.hello.runtime,
        machine=space.machine.kind(_device(solo.session)),
        latencies={"after": solo.latencies},
    )
    if watch:
        memory = {"memory": watch.ram, "vram": watch.vram, "idle_mb": watch.idle_mb, "timeline": watch.timeline}
        seen = msgspec.structs.replace(seen, **memory)
    return Measurement(solo, seen)


def _is_nvidia(session: Session) -> bool:
    """Other providers may run on another card, or in software, unless the driver is seen to hold their memory."""
    own = session.job.setup.provider.startswith(("CUDA", "Tensorrt", "NvTensorRT"))
    return own or bool(session.watch and session.watch.vram_mb)


def _device(session: Session) -> str | None:
    setup = session.job.setup
    if session.hello.browser or not setup.on_device:
        return session.hello.device
    return (vram.device_name(_device_id(setup)) if _is_nvidia(session) else None) or short_name(setup.provider)


def _device_id(setup: Setup) -> int:
    given = setup.providers[setup.provider].get("device_id", "0")
    return int(given) if given.isdecimal() else 0
