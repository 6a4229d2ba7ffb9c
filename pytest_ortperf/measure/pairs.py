"""Two models in fresh processes, turn by turn, so that whatever the machine does it does to both."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import OrtPerfError
from ..samples import Pair, Side
from .allocator import steady_memory_and_time
from .install import runtime_of
from .job import Job
from .machine import LoadMeter, pin_calling_threads
from .session import Session, started
from .workspace import Workspace

_TURNS = 8
_FEWEST_TURNS = 2
_TURN_SECONDS = 0.012
_OBVIOUS = 1.5  # a ratio that needs no more turns
_SPARE_CORES = 0.25  # counters tick too coarsely to tell less from none
# A pool that spins would burn CPU time that is not work, and go on into the other side's turn.
_NO_SPINNING = {f"session.{pool}_op.allow_spinning": "0" for pool in ("intra", "inter")}
_NO_SPINNING["session.force_spinning_stop"] = "1"

Turn = dict[str, Any]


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
    end = time.monotonic() + after.settings.max_time
    while not pairs or not enough(pairs, deadline):
        space.progress(f"pair {len(pairs) + 1}")
        pairs.append(_take_pair(before, after, space, same_outputs))
        if deadline is None and time.monotonic() > end:
            deadline = len(pairs)
    return pairs, deadline


def shuffled(sessions: Sequence[Session]) -> list[Session]:
    # Not the global generator, which the user's test may have seeded and rely on.
    return random.SystemRandom().sample(list(sessions), len(sessions))


def _take_pair(before: Job, after: Job, space: Workspace, same_outputs: bool) -> Pair:
    order = random.SystemRandom().choice([1, -1])
    jobs, memory = [before, after][::order], after.settings.memory
    environment, serial = steady_memory_and_time(), before.setup.serial and after.setup.serial
    options, environments = [_NO_SPINNING] * 2, [environment] * 2
    with started(jobs, space, memory=memory, options=options, environments=environments, one_cpu=serial) as both:
        old, new = both[::order]
        if same_outputs and old.output_shapes != new.output_shapes:
            raise OutputsDiffer("its outputs have other shapes, so the work depends on the weights' values")
        for session in both:
            session.worker.send("warm_up")
        for session in both:
            session.worker.receive("warm-up")
            session.end_phase()
            session.call("relax_allocator")

        if not serial:
            pin_calling_threads([session.hello["pid"] for session in both])
        meter = LoadMeter()
        if serial and len(meter.cpus) > 1:  # the turns use one CPU, so the next two workers can start on another
            for job in jobs:
                space.start_ahead(job.launch(environment))
        turns = _take_turns(old, new)
        others = meter.other_cores(sum(turn["total_cpu_ms"] for side in turns for turn in side))
    threads = max(job.setup.threads or len(meter.cpus) for job in (before, after))

    # Another thread's CPU time is booked late, so with several the smallest figure would be an accident.
    cpu = [[(min if serial else statistics.median)(turn["cpu_ms"]) for turn in side] for side in turns]
    wall = [[min(turn["wall_ms"]) for turn in side] for side in turns]
    return Pair(
        before=_side(old, cpu[0], wall[0], turns[0]),
        after=_side(new, cpu[1], wall[1], turns[1]),
        cpu_ratio=_median_ratio(*cpu),
        wall_ratio=_median_ratio(*wall),
        quiet=others <= max(0, len(meter.cpus) - threads) + _SPARE_CORES,
    )


def _take_turns(old: Session, new: Session) -> tuple[list[Turn], list[Turn]]:
    turns: dict[Session, list[Turn]] = {old: [], new: []}
    end = time.monotonic() + new.job.settings.max_time / 6
    for done in range(1, _TURNS + 1):
        for session in shuffled([old, new]):
            turns[session].append(session.call("turn", seconds=_TURN_SECONDS))
        ratios = [min(b["wall_ms"]) / min(a["wall_ms"]) for a, b in zip(turns[old], turns[new])]
        obvious = done > _FEWEST_TURNS and (min(ratios) > _OBVIOUS or max(ratios) < 1 / _OBVIOUS)
        if obvious or (done >= _FEWEST_TURNS and time.monotonic() > end):
            break
    return turns[old], turns[new]


def _median_ratio(before: list[float], after: list[float]) -> float:
    return statistics.median(max(new, 1e-6) / max(old, 1e-6) for old, new in zip(before, after))


def _side(session: Session, cpu: list[float], wall: list[float], turns: list[Turn]) -> Side:
    clock = "wall_ms" if session.job.setup.on_device else "cpu_ms"
    memory: dict[str, Any] = {}
    if watch := session.watch:
        peaks = {phase: held.peak_mb for phase, held in watch.ram.items()}
        memory = {"ram_mb": watch.ram_mb, "vram_mb": watch.vram_mb, "peaks": peaks}
    return Side(
        startup={phase: taken[clock] for phase, taken in session.taken.items()},
        cpu_ms=statistics.median(cpu),
        wall_ms=statistics.median(wall),
        latencies=[ms for turn in turns for ms in turn["wall_ms"]],
        runtime=str(runtime_of(session.hello)),
        **memory,
    )
