"""Two jobs in fresh processes, turn by turn, so that whatever the machine does it does to both."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from ..backends.protocol import Refusal
from ..host.machine import Machine
from ..host.workspace import Workspace
from ..judge.stats import Need
from ..samples import Clock, Pair, Part, Repeats, SideFigures
from ..worker import messages as m
from .answers import Answers, answers_in
from .calls import Calls
from .figures import OwnFigures, figures_of
from .job import Job, Observed, Sharing
from .repeats import by_pytest_s_rules
from .timing import PairTimer
from .workers import Worker, WorkerGroup, settle_engine, start_workers

_MOST_PAIRS = 40
# By the need for more pairs: how many times max_time they may take, and how many are taken however slow they are.
_PATIENCE = {Need.WANTED: (1, 2), Need.URGENT: (3, 10)}
# A side should meet this many of its rare slow calls in one pair, if they come within this many seconds.
_SLOW_CALLS = 4
_MOST_TAIL_SECONDS = 2
_SPARE_CORES = 0.25  # The system's counters tick too coarsely to tell less other work from none.

NeedOf = Callable[[Sequence[Pair]], Need]


class TodayRefused(Refusal):
    """It was not the reference that failed."""


class _PoolIsTooLarge(Exception):
    """One side alone has more threads than there are CPUs. Most of what that costs comes from their spinning."""


@dataclass(frozen=True)
class Pairing:
    before: Job
    after: Job
    alone: OwnFigures | None = None  # of `after`, if it has run alone
    compare_answers: bool = False
    # It may refuse the first pair before its turns, or have it started over.
    check_start: Callable[[WorkerGroup, Sequence[Observed]], None] = lambda pair, observed: None
    # Whether the next pair of a user's code must be one that has run no other test.
    needs_no_past: Callable[[Sequence[Pair]], bool] = lambda pairs: False


@dataclass
class Paired:
    pairs: list[Pair] = field(default_factory=list)
    # These are from the first pair.
    before: Observed | None = None
    today: OwnFigures | None = None
    answers: Answers | None = None  # if they were to be compared


def take_pairs(pairing: Pairing, space: Workspace, need: NeedOf) -> Paired:
    """Take pairs until no more are needed, or time has run out."""
    for job in (pairing.before, pairing.after):
        settle_engine(job, space)
    taken = Paired()
    began = space.machine.now()
    while True:
        space.progress(f"pair {len(taken.pairs) + 1}")
        try:
            _take_pair(pairing, taken, need, space)
        except _PoolIsTooLarge:
            before, after = (dataclasses.replace(job, keeps_spinning=True) for job in (pairing.before, pairing.after))
            pairing = dataclasses.replace(pairing, before=before, after=after)
            continue
        seconds = space.machine.now() - began
        if not goes_on(need(taken.pairs), len(taken.pairs), seconds / pairing.after.settings.max_time):
            return taken


def goes_on(need: Need, pairs: int, share_of_max_time: float) -> bool:
    if need is Need.NONE or pairs >= _MOST_PAIRS:
        return False
    times, fewest_pairs = _PATIENCE[need]
    return pairs < fewest_pairs or share_of_max_time * (pairs + 1) / pairs <= times


def _take_pair(pairing: Pairing, taken: Paired, need: NeedOf, space: Workspace) -> None:
    jobs = [pairing.before.for_a_pair(), pairing.after.for_a_pair()]
    sharing = Sharing.FULL
    if taken.pairs:
        jobs = [dataclasses.replace(job, repeats=taken.pairs[-1].repeats) for job in jobs]
        sharing = Sharing.AFTERWARDS if pairing.needs_no_past(taken.pairs) else Sharing.FULL
    began = space.machine.now()
    with start_workers(jobs, space, sharing) as pair:
        try:
            _run_pair(pair, pairing, taken, need, began, space)
        except Refusal as error:
            if error.worker is pair[1]:
                raise TodayRefused(str(error), phase=error.phase) from None
            raise


def _run_pair(pair: WorkerGroup, pairing: Pairing, taken: Paired, need: NeedOf, began: float, space: Workspace) -> None:
    machine = space.machine
    job = pairing.after
    is_first = not taken.pairs
    if job.settings.memory:
        pair.watch_memory()
    pair.start()
    at_the_start = [worker.job.observe(worker.ask) for worker in pair]
    same_threads = _have_same_threads(at_the_start, machine)
    same_threads |= job.setup.on_device or job.scenario.spins  # These are not judged by what their pools gain.
    if is_first:
        has_too_many = max(side.threads for side in at_the_start) > len(machine.cpus())
        if has_too_many and not (same_threads or job.spins):
            raise _PoolIsTooLarge
        job.check_outputs(pair[1].output_shapes)
        pairing.check_start(pair, at_the_start)

    def time_it() -> PairTimer:
        timer = PairTimer(pair, _feeds_to_time(pairing), same_threads, space)

        def would_settle(most_error: float) -> bool:
            so_far = _pair_of(pair, timer, at_the_start, same_threads, machine)
            pairs = [*taken.pairs, _as_sure_as(so_far, most_error)]
            return need(pairs) is Need.NONE or need(list(map(_with_only_its_calls, pairs))) is Need.NONE

        timer.warm_up()
        for worker in pair:
            worker.end_phase()
        if not pair[1].has_a_past:  # It stays so for later tests, whose warm-up then grows the heap.
            pair.ask(m.RelaxAllocator(max((watch.passing_mb for watch in pair.watches()), default=0)), "warm-up")
        timer.time(max(machine.now() - began, 1e-3), _least_calls(pairing, timer), would_settle)
        return timer

    pair.begin_serving()
    _call_the_largest_feed(pair, pairing)
    timer = by_pytest_s_rules(pair, time_it)
    if job.settings.memory:
        pair.ask(m.ReleaseFreeMemory(), "infer")
        for watch in pair.watches():
            watch.count_what_is_kept()

    observed = [worker.job.observe(worker.ask) for worker in pair]
    taken.pairs.append(_with_their_code(_pair_of(pair, timer, observed, same_threads, machine), pair, observed))
    if is_first:
        taken.before = observed[0]
        if pairing.alone is None:
            busy = min(1.0, timer.other_cores / len(machine.cpus()))
            pair[1].job = dataclasses.replace(job, repeats=taken.pairs[0].repeats)
            timed, shared_its_cpu = timer.latencies()
            taken.today = figures_of(pair[1], observed[1], timed, busy, shared_its_cpu)
        if pairing.compare_answers:
            taken.answers = answers_in(pair)


def _as_sure_as(pair: Pair, most_error: float) -> Pair:
    timings = []
    for timing in pair.timings:
        typical = replace(timing.typical, error=min(timing.typical.error, most_error))
        timings.append(replace(timing, typical=typical))
    return replace(pair, timings=timings)


def _with_only_its_calls(pair: Pair) -> Pair:
    """More turns tell nothing of start-up or memory."""
    return replace(pair, after=pair.before, may_hide_memory=False)


def _feeds_to_time(pairing: Pairing) -> dict[Part, list[int]]:
    job = pairing.after
    feed_ms = pairing.alone.feed_ms if pairing.alone else [1.0] * job.feed_count()
    return {part: job.scenario.sample(part, feed_ms) for part in job.parts()}


def _call_the_largest_feed(pair: WorkerGroup, pairing: Pairing) -> None:
    """It sets the peak of memory, and the turns may not take it."""
    largest = pairing.after.largest_feed()
    if not any(largest in feeds for feeds in _feeds_to_time(pairing).values()):
        pair.ask(m.Run([largest], calls=1, paced=False), "warm-up")


def _least_calls(pairing: Pairing, timer: PairTimer) -> int:
    """Enough calls to meet the rare slow ones."""
    if pairing.alone:
        wanted = _SLOW_CALLS * pairing.alone.slow_call_every
        seconds: float = _MOST_TAIL_SECONDS
    else:
        wanted = pairing.after.settings.min_runs
        seconds = pairing.after.tail_seconds
    return min(wanted, math.floor(seconds * 1e3 / max(timer.call_ms.values())))


def _have_same_threads(observed: Sequence[Observed], machine: Machine) -> bool:
    before, after = ((side.threads or machine.default_threads(), side.runs_branches_in_parallel) for side in observed)
    return before == after


def _pair_of(
    pair: WorkerGroup, timer: PairTimer, observed: Sequence[Observed], same_threads: bool, machine: Machine
) -> Pair:
    job = pair[1].job
    threads = max(side.threads or machine.default_threads() for side in observed) * job.scenario.callers
    needed_cores = max(threads, 2) if timer.concurrent else 1
    before, after = timer.work.sides()
    return Pair(
        before=_side_of(pair[0], before, timer.clock),
        after=_side_of(pair[1], after, timer.clock),
        timings=timer.timings(),
        clock=timer.clock,
        on_device=job.setup.on_device,
        same_threads=same_threads,
        quiet=timer.other_cores <= max(0, len(machine.cpus()) - needed_cores) + _SPARE_CORES,
        luck=timer.luck,
        has_a_past=pair[1].has_a_past,
        may_hide_memory=pair[1].has_a_past and _work_of_models(observed[0]) != _work_of_models(observed[1]),
        repeats=pair.repeats or Repeats.KEPT,
    )


def _work_of_models(observed: Observed) -> object:
    """An arena that an earlier test has grown hides what other sessions, options or shapes would add."""
    used = observed.used or m.Used()
    return {use.label: use.settings for use in used.sessions}, used.shapes


def _with_their_code(pair: Pair, workers: WorkerGroup, observed: Sequence[Observed]) -> Pair:
    before_mb, after_mb = (
        worker.watch.read_code_mb() + each.collection_mb if worker.watch else 0
        for worker, each in zip(workers, observed)
    )
    return replace(pair, before=replace(pair.before, code_mb=before_mb), after=replace(pair.after, code_mb=after_mb))


def _side_of(worker: Worker, timed: Sequence[Calls], clock: Clock) -> SideFigures:
    job = worker.job
    memory: dict[str, Any] = {}
    if watch := worker.watch:
        memory = {"ram_mb": watch.ram_mb, "serving_mb": watch.serving_mb, "vram_mb": watch.vram_mb}
        memory["peaks"] = {phase: held.peak_mb for phase, held in watch.ram.items()}
    startup = {}
    seen = {}
    for phase, taken in worker.taken.items():
        startup[phase] = seen[phase] = taken.wall_ms if job.setup.on_device else job.scenario.startup_ms(taken)
        # A fixture may wait for a server, and where the scheduler does not tell, that shows only in wall time.
        is_judged_by_the_calls_too = phase == "first_run" and worker.hello.sees_children
        if job.is_code and taken.served is None and not is_judged_by_the_calls_too:
            startup[phase] = max(startup[phase], taken.wall_ms)
    without_wall_time = None
    if any(ms != seen[phase] for phase, ms in startup.items()):
        first_run_ms = seen.pop("first_run")
        without_wall_time = (seen, first_run_ms)
    batches = [calls.wall_of_batches if clock is Clock.WALL else calls.cost_of_batches for calls in timed]
    return SideFigures(
        first_run_ms=startup.pop("first_run") if job.is_code else None,
        startup=startup,
        without_wall_time=without_wall_time,
        latencies=[float(ms) for each in batches for ms in each],
        runtime=worker.hello.release,
        output_shapes=worker.output_shapes,
        **memory,
    )
