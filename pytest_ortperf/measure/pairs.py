"""Two jobs in fresh processes, turn by turn, so that whatever the machine does it does to both."""

import queue
import random
import statistics
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from ..errors import OrtPerfError
from ..host.machine import LoadMeter
from ..host.workspace import Workspace
from ..samples import Clocks, Offset, Pair, Side
from ..worker import messages as m
from .job import NO_SPINNING, Job
from .session import Crew, Session, hired, started
from .turns import Drill, Turns, take_turns, timings, turns_together

_MOST_LANES = 4
_SPARE_CORES = 0.25  # counters tick too coarsely to tell less from none


@dataclass(frozen=True)
class Pairing:
    before: Job
    after: Job
    drill: Drill
    lanes: int = 1  # pairs that fit in memory at once
    offsets: Mapping[str, Offset] = field(default_factory=dict)


@dataclass
class Paired:
    pairs: list[Pair]
    deadline: int | None  # the count at which time ran out, if it did
    before: Job  # as it ran


def take_pairs(pairing: Pairing, space: Workspace, enough: Callable[[list[Pair], int | None], bool]) -> Paired:
    """Take pairs until `enough(pairs, deadline)`."""
    if pairing.before.runs_code:
        pairing = replace(pairing, before=_rehearsed(pairing.before, space))
    taken = Paired([], None, pairing.before)
    end = space.machine.now() + pairing.after.settings.max_time
    while not taken.pairs or not enough(taken.pairs, taken.deadline):
        space.progress(f"pair {len(taken.pairs) + 1}")
        began = space.machine.now()
        taken.pairs += _take_round(pairing, space)
        if taken.deadline is None and 2 * space.machine.now() - began > end:  # another round would not fit
            taken.deadline = len(taken.pairs)
    return taken


def _rehearsed(job: Job, space: Workspace) -> Job:
    """Run once, as today's side has been. That fills its caches, and tells whether the two can share a CPU."""
    with started(job.for_comparing({} if job.spins else NO_SPINNING), space) as crew:
        (session,) = crew
        crew.warm_up()
        return job.learned(session.ask)


def _take_round(pairing: Pairing, space: Workspace) -> list[Pair]:
    """Where a pair needs one CPU, several run at once. What they do to each other, they do to both sides."""
    after = pairing.after
    alone = not (pairing.before.serial and after.serial and after.backend.own_processes) or after.runs_code
    cpus = space.machine.some_cpus(1 if alone else min(pairing.lanes, len(space.machine.cpus()), _MOST_LANES))
    done: queue.SimpleQueue[Pair | BaseException] = queue.SimpleQueue()

    def take(cpu: int) -> None:
        try:
            done.put(_take_pair(pairing, cpu, space))
        except BaseException as error:
            done.put(error)

    # Daemons, so that Ctrl-C need not wait for a worker that hangs: the janitor ends it.
    for cpu in cpus[1:]:
        threading.Thread(target=take, args=(cpu,), daemon=True).start()
    try:
        found = [_take_pair(pairing, cpus[0], space)]
    except OrtPerfError:
        for _ in cpus[1:]:
            done.get()
        raise
    for outcome in [done.get() for _ in cpus[1:]]:
        if isinstance(outcome, BaseException):
            raise outcome
        found.append(outcome)
    return found


def _take_pair(pairing: Pairing, cpu: int, space: Workspace) -> Pair:
    before, after, drill = pairing.before, pairing.after, pairing.drill
    order = random.SystemRandom().choice([1, -1])
    way, began = after.way, space.machine.now()
    options = {} if after.spins else NO_SPINNING
    jobs = [job.only(drill.feeds).for_comparing(options) for job in (before, after)][::order]
    serial, cpus = before.serial and after.serial, len(space.machine.cpus())
    with hired(jobs, space) as both:
        if after.settings.memory:
            both.watch_memory()
        if serial:
            both.share_one_cpu(cpu)
        both.start()
        old, new = both[::order]
        together = bool(drill.pieces) and serial and _share_a_cpu_clock(both, space)
        cold = together and way.warms_itself
        if not cold:
            both.warm_up()
        for session in () if cold else both:
            session.end_phase()
            session.ask(m.RelaxAllocator())

        passing_threads = any(side.job.starts_threads() for side in both)
        if not serial and not way.own_callers and not passing_threads:
            space.machine.pin_calling_threads(both.pids())
        meter = LoadMeter(space.machine, both.pids())
        if serial and cpus > 1:  # the turns use one CPU, so the next two workers can start on another
            for job in jobs:
                job.backend.start_ahead(job.start, space)
        if together:
            first_side, second_side = turns_together(both, drill)[::order]
            turns = first_side, second_side
        else:
            turns = take_turns(old, new, drill, space.machine.now() - began, space)
        for session in both if cold else ():
            session.end_phase()
        others = meter.other_cores(sum(turn.total_cpu_ms for side in turns for turn in side))
        for session in both if after.runs_code and after.settings.memory else ():
            assert session.watch
            session.ask(m.Trim())
            session.watch.count_what_is_kept()
    threads = max(session.job.setup.threads or cpus for session in both) * way.callers
    # Another thread's CPU time is booked late, so with several the smallest figure would be an accident.
    best = min if serial or not new.hello.fine_clock else statistics.median
    quiet = others <= max(0, cpus - threads) + _SPARE_CORES
    timed, clocks = timings(drill, turns, None if together else best, cpus), way.clocks(_clocks(old, new, cpus))
    if passing_threads:  # their time in the run queue is not known
        timed = [msgspec.structs.replace(timing, unqueued=None) for timing in timed]
    return Pair(_side(old, turns[0]), _side(new, turns[1]), timed, clocks, quiet, dict(pairing.offsets))


def _share_a_cpu_clock(both: Crew, space: Workspace) -> bool:
    """Whether they can run at once on one CPU, and each be told its own time."""
    return space.machine.pins and all(side.job.backend.own_processes and side.hello.fine_clock for side in both)


def _clocks(old: Session, new: Session, cpus: int) -> Clocks:
    if new.job.setup.on_device:
        return Clocks(None, wall=True, any_load=True)
    name = new.job.cpu_clock() if old.hello.fine_clock and new.hello.fine_clock else "wall time"
    before, after = ((side.job.setup.threads or cpus, side.job.setup.serial) for side in (old, new))
    setup = new.job.setup
    parallel = new.job.way.callers > 1 or setup.threads != 1 or setup.options.get("execution_mode") == "ORT_PARALLEL"
    return Clocks(name if before == after else None, wall=not (old.job.serial and new.job.serial), parallel=parallel)


def _side(session: Session, turns: Turns) -> Side:
    on_device, way = session.job.setup.on_device, session.job.way
    memory: dict[str, Any] = {}
    if watch := session.watch:
        peaks = {phase: held.peak_mb for phase, held in watch.ram.items()}
        memory = {"ram_mb": watch.ram_mb, "vram_mb": watch.vram_mb, "peaks": peaks}
    return Side(
        startup={
            phase: taken.wall_ms if on_device else way.startup_ms(taken) for phase, taken in session.taken.items()
        },
        latencies=[ms for turn in turns for part in turn.parts for ms in part.wall_ms],
        runtime=session.hello.release,
        output_shapes=session.output_shapes,
        **memory,
    )
