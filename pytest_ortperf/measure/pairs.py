"""Two models in fresh processes, turn by turn, so that whatever the machine does it does to both."""

import random
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import OrtPerfError
from ..host.machine import LoadMeter
from ..host.workspace import Workspace
from ..samples import Pair, Side
from ..worker import messages as m
from .allocator import steady_memory_and_time
from .job import Job
from .session import Session, hired

_TURNS = 8
_FEWEST_TURNS = 2
_TURN_SECONDS = 0.012
_OBVIOUS = 1.5  # a ratio that needs no more turns
_SPARE_CORES = 0.25  # counters tick too coarsely to tell less from none
# A pool that spins would burn CPU time that is not work, and go on into the other side's turn.
_NO_SPINNING = {f"session.{pool}_op.allow_spinning": "0" for pool in ("intra", "inter")}
_NO_SPINNING["session.force_spinning_stop"] = "1"


class OutputsDiffer(OrtPerfError):
    """The two sides do not do the same work."""


def take_pairs(
    before: Job,
    after: Job,
    space: Workspace,
    enough: Callable[[list[Pair], int | None], bool],
    same_outputs: bool = False,
) -> tuple[list[Pair], int | None]:
    """Take pairs until `enough(pairs, deadline)`, where `deadline` is the count at which time ran out, if it did."""
    pairs: list[Pair] = []
    deadline = None
    end = space.machine.now() + after.settings.max_time
    while not pairs or not enough(pairs, deadline):
        space.progress(f"pair {len(pairs) + 1}")
        pairs.append(_take_pair(before, after, space, same_outputs))
        if deadline is None and space.machine.now() > end:
            deadline = len(pairs)
    return pairs, deadline


def shuffled(sessions: Sequence[Session]) -> list[Session]:
    # Not the global generator, which the user's test may have seeded and rely on.
    return random.SystemRandom().sample(list(sessions), len(sessions))


def _take_pair(before: Job, after: Job, space: Workspace, same_outputs: bool) -> Pair:
    order = random.SystemRandom().choice([1, -1])
    jobs = [job.tuned(_NO_SPINNING, steady_memory_and_time()) for job in (before, after)][::order]
    serial, cpus = before.setup.serial and after.setup.serial, len(space.machine.cpus())
    with hired(jobs, space) as both:
        if after.settings.memory:
            both.watch_memory()
        if serial:
            both.share_one_cpu()
        both.start()
        old, new = both[::order]
        if same_outputs and old.output_shapes != new.output_shapes:
            raise OutputsDiffer("its outputs have other shapes, so the work depends on the weights' values")
        both.ask(lambda job: m.WarmUp(), "warm-up")
        for session in both:
            session.end_phase()
            session.ask(m.RelaxAllocator())

        if not serial:
            space.machine.pin_calling_threads([session.hello.pid for session in both])
        meter = LoadMeter(space.machine)
        if serial and cpus > 1:  # the turns use one CPU, so the next two workers can start on another
            for job in jobs:
                job.backend.start_ahead(job.environment, space)
        turns = _take_turns(old, new, space)
        others = meter.other_cores(sum(turn.total_cpu_ms for side in turns for turn in side))
    threads = max(job.setup.threads or cpus for job in (before, after))

    # Another thread's CPU time is booked late, so with several the smallest figure would be an accident.
    cpu = [[(min if serial else statistics.median)(turn.cpu_ms) for turn in side] for side in turns]
    wall = [[min(turn.wall_ms) for turn in side] for side in turns]
    return Pair(
        before=_side(old, cpu[0], wall[0], turns[0]),
        after=_side(new, cpu[1], wall[1], turns[1]),
        cpu_ratio=_median_ratio(*cpu),
        wall_ratio=_median_ratio(*wall),
        quiet=others <= max(0, cpus - threads) + _SPARE_CORES,
    )


def _take_turns(old: Session, new: Session, space: Workspace) -> tuple[list[m.Turned], list[m.Turned]]:
    turns: dict[Session, list[m.Turned]] = {old: [], new: []}
    end = space.machine.now() + new.job.settings.max_time / 6
    for done in range(1, _TURNS + 1):
        for session in shuffled([old, new]):
            turns[session].append(session.ask(m.Turn(_TURN_SECONDS)))
        ratios = [min(b.wall_ms) / min(a.wall_ms) for a, b in zip(turns[old], turns[new])]
        obvious = done > _FEWEST_TURNS and (min(ratios) > _OBVIOUS or max(ratios) < 1 / _OBVIOUS)
        if obvious or (done >= _FEWEST_TURNS and space.machine.now() > end):
            break
    return turns[old], turns[new]


def _median_ratio(before: list[float], after: list[float]) -> float:
    return statistics.median(max(new, 1e-6) / max(old, 1e-6) for old, new in zip(before, after))


def _side(session: Session, cpu: list[float], wall: list[float], turns: list[m.Turned]) -> Side:
    clock = "wall_ms" if session.job.setup.on_device else "cpu_ms"
    memory: dict[str, Any] = {}
    if watch := session.watch:
        peaks = {phase: held.peak_mb for phase, held in watch.ram.items()}
        memory = {"ram_mb": watch.ram_mb, "vram_mb": watch.vram_mb, "peaks": peaks}
    return Side(
        startup={phase: getattr(taken, clock) for phase, taken in session.taken.items()},
        cpu_ms=statistics.median(cpu),
        wall_ms=statistics.median(wall),
        latencies=[ms for turn in turns for ms in turn.wall_ms],
        runtime=session.hello.runtime,
        **memory,
    )
