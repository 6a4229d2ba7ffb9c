"""Timing the two loaded sides of a pair. One routine warms up and classifies both, so that neither is favoured.

A call's time is its work over the number of threads that share it, and the two are measured apart. The work is
timed with both sides on one CPU, since cores differ in speed. The number of threads does not depend on their speed.
"""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ..host.machine import LoadMeter
from ..host.workspace import Workspace
from ..judge import stats
from ..samples import Clock, Part, Ratio, Timing
from .calls import Calls, is_concurrent
from .repeats import settle_repeats
from .turns import LONG_CALL_MS, Turns
from .workers import WorkerGroup

# How far a pair's ratio is off by its processes' luck, as a standard deviation. benchmarks/luck.py measures these.
_LUCK_OF_A_MODEL = 0.008  # on one thread
_LUCK_OF_THREADS = 0.011
_LUCK_OF_CODE = 0.012
_LUCK_OF_CODE_AT_RANDOM_ADDRESSES = 0.02
_LUCK_OF_PARALLELISM = 0.03
_FREE_TURN_MS = 10
_WARM_UP_ROUNDS = 3
_WARM_UP_SECONDS = 0.05
_MS_OF_A_WARM_ROUND = 400
# Threads that take this many times the CPU time on one CPU spin there, while they wait for each other.
_SPINS_ON_ONE_CPU = 2.5
_WAITING_THAT_SHOWS = 0.02  # of the CPU time


class PairTimer:
    """`feeds` has those that are timed of each part."""

    def __init__(
        self, pair: WorkerGroup, feeds: Mapping[Part, list[int]], same_threads: bool, space: Workspace
    ) -> None:
        self._pair = pair
        self._feeds = feeds
        self._space = space
        self._job = pair[1].job
        job = self._job
        self._same_threads = same_threads
        # Pools that spin, pools of different sizes, devices and browsers are not what they are on one CPU.
        is_the_same_there = job.backend.own_processes and same_threads and not (job.spins or job.setup.on_device)
        self._may_pin = space.machine.pins and is_the_same_there
        self._known_serial = all(worker.job.serial for worker in pair)
        self.luck = _LUCK_OF_A_MODEL if self._known_serial else _LUCK_OF_THREADS
        if job.is_code:
            self.luck = _LUCK_OF_CODE if pair[1].hello.has_fixed_addresses else _LUCK_OF_CODE_AT_RANDOM_ADDRESSES
        self.call_ms = dict.fromkeys(feeds, max(1e-3, *(worker.taken["first_run"].cpu_ms for worker in pair)))
        self.clock = Clock.CPU
        self.concurrent = False  # Other threads or processes take part in a call.
        self.other_cores = 0.0
        self._sees_every_thread = all(worker.taken["first_run"].served is not None for worker in pair)
        self._work: Turns | None = None
        self._free: Turns | None = None
        self._meter = self._new_meter()

    @property
    def work(self) -> Turns:
        assert self._work
        return self._work

    def warm_up(self) -> None:
        """Each round tells better how long the calls take. The first makes one call with each feed."""
        began = self._space.machine.now()
        self._space.progress("warm-up")
        if self._known_serial:
            self._pair.share_one_cpu()
        is_long = self._job.is_code and min(self.call_ms.values()) > LONG_CALL_MS and self._may_pin
        overlaps = self._may_overlap(self._known_serial)
        turns = Turns(
            self._pair, self._feeds, self.call_ms, share_a_cpu=overlaps, several_threads=is_long, turn_ms=1e-3
        )
        for _ in range(_WARM_UP_ROUNDS):
            turns.take_round("warm-up", self._pair.sample_memory)
            calls_have_changed = settle_repeats(self._pair, [side[0].ran for side in turns.sides()])
            if not calls_have_changed:
                self.call_ms = turns.call_ms()
                self._classify(turns)
                # A long round is dear, and hardly slowed by being the first, so it counts.
                if is_long and self.concurrent and min(self.call_ms.values()) > LONG_CALL_MS:
                    self._free = turns
                elif turns.at_once and turns.cpu_ms() > _MS_OF_A_WARM_ROUND:
                    self._work = turns
                if self._space.machine.now() - began > _WARM_UP_SECONDS:
                    break
            is_long = False
            turns = Turns(self._pair, self._feeds, self.call_ms, turn_ms=1e-3 if calls_have_changed else None)
        for worker in self._pair:
            worker.connection.resume()

    def time(self, start_seconds: float, least_calls: int, would_settle: Callable[[float], bool]) -> None:
        job = self._job
        self._space.progress("infer")
        meter = self._meter if self._free else self._new_meter()
        pins = self._may_pin
        keeps_working = self.concurrent and not job.setup.on_device
        if pins and self.concurrent:
            self._free = self._free or Turns(
                self._pair, self._feeds, self.call_ms, several_threads=True, turn_ms=_FREE_TURN_MS
            )
            self._free.take_until_sure(
                self._wall_for_each_ms_of_work, _LUCK_OF_PARALLELISM, start_seconds, self._space, only_while_worse=True
            )
            self.other_cores = meter.other_cores(self._free.cpu_ms())
        if pins and not self._known_serial:
            self._pair.share_one_cpu(several_threads=self.concurrent)
        warm_up_ms = self._work.cpu_ms() if self._work else 0
        self._work = self._work or Turns(
            self._pair,
            self._feeds,
            self.call_ms,
            share_a_cpu=self._may_overlap(pins),
            several_threads=keeps_working,
            waits=self.clock is not Clock.CPU,
        )
        figure = self._typical if self._same_threads else _wall_ms
        self._work.take_until_sure(figure, self.luck, start_seconds, self._space, least_calls, would_settle)
        if self._free and self._ms_for_each_call(self._work) > _SPINS_ON_ONE_CPU * self._ms_for_each_call(self._free):
            self._work = self._free
            self.luck = _LUCK_OF_PARALLELISM
            self._pair.use_all_cpus()
            self._work.take_until_sure(figure, self.luck, start_seconds, self._space)
        if not self._free:
            self.other_cores = meter.other_cores(self._work.cpu_ms() - warm_up_ms)
        if self.clock is Clock.CPU and self._has_waited(self._work):  # The warm-up has not shown it.
            self.clock = Clock.CPU_AND_WAITING

    def timings(self) -> list[Timing]:
        found = []
        for part in self._feeds:
            typical = self.work.ratio(part, self._typical)
            before, after = map(self._mean, self.work.sides(part))
            wall, unqueued = self._elapsed(part, typical)
            found.append(Timing(part, typical, Ratio(before, stats.log_ratio(before, after)), wall, unqueued))
        return found

    def _new_meter(self) -> LoadMeter:
        return LoadMeter(self._space.machine, [worker.connection.pid for worker in self._pair])

    def latencies(self) -> tuple[list[Calls], bool]:
        """Today's calls that come nearest to a run alone, and whether they shared their CPU."""
        return (self._free or self.work).sides()[1], self._free is None

    def _classify(self, turns: Turns) -> None:
        spent = [calls.ran.taken for calls in turns.all_calls()]
        self._sees_every_thread = sum(taken.served is not None for taken in spent) > len(spent) / 2
        # Where threads cannot be seen, waiting shows only in wall time, as lost parallelism does.
        self.concurrent = not self._known_serial and (is_concurrent(spent) or not self._sees_every_thread)
        waits_unseen = not self._known_serial and not self._pair[1].hello.sees_children
        if self._job.scenario.spins:  # What it burns between the calls is the point.
            self.clock = Clock.CPU
        elif (
            self._job.setup.on_device
            or not all(worker.hello.fine_clock for worker in self._pair)
            or (waits_unseen and turns.cpu_ms() < sum(taken.wall_ms for taken in spent) / 2)
        ):
            self.clock = Clock.WALL
        elif self._has_waited(turns):
            self.clock = Clock.CPU_AND_WAITING
        else:
            self.clock = Clock.CPU

    def _has_waited(self, turns: Turns) -> bool:
        waited_ms = sum(calls.ran.taken.waited_ms for calls in turns.all_calls())
        return waited_ms > _WAITING_THAT_SHOWS * turns.cpu_ms()

    def _may_overlap(self, pinned: bool) -> bool:
        """Whether the two sides can run at once on their CPU, and each be told its own time."""
        tells_own_time = all(worker.hello.sees_children and worker.hello.fine_clock for worker in self._pair)
        return (
            pinned
            and self._job.backend.own_processes
            and tells_own_time
            and not (self._job.scenario.is_paced or self._job.runs_apart)
        )

    def _typical(self, calls: Calls) -> float:
        """Other work only adds to wall time, so there the least counts. CPU time scatters both ways."""
        if self.clock is Clock.WALL:
            return _wall_ms(calls)
        return self._job.scenario.cost_of(calls.median_cost_ms)

    def _work_ms(self, calls: Calls) -> float:
        return max(float(calls.cost_of_batches.mean()), 1e-6)

    def _ms_for_each_call(self, turns: Turns) -> float:
        return statistics.median(map(self._work_ms, turns.all_calls()))

    def _mean(self, side: Sequence[Calls]) -> float:
        total = 0.0
        for calls in side:
            mean_ms = _mean_wall_ms(calls) if self.clock is Clock.WALL else self._work_ms(calls)
            total += mean_ms * calls.count
        return self._job.scenario.cost_of(total / sum(calls.count for calls in side))

    def _elapsed(self, part: Part, typical: Ratio) -> tuple[Ratio | None, Ratio | None]:
        """The ratios of wall time, and of wall time without the wait for a CPU."""
        if not self.concurrent or self._job.scenario.spins or self._job.setup.on_device:
            return None, None
        turns = self._free or self.work
        unqueued_ms = partial(Calls.unqueued_ms, cpus=len(self._space.machine.cpus()))
        if self._free is None or self.clock is Clock.WALL:
            return turns.ratio(part, _wall_ms), turns.ratio(part, unqueued_ms) if self._sees_every_thread else None

        def by_the_work(figure: partial[float]) -> Ratio:
            spread = turns.ratio(part, lambda calls: figure(calls) / self._work_ms(calls))
            return Ratio(
                spread.before * typical.before, spread.log + typical.log, math.hypot(spread.error, typical.error)
            )

        return by_the_work(partial(_mean_wall_ms)), by_the_work(unqueued_ms) if self._sees_every_thread else None

    def _wall_for_each_ms_of_work(self, calls: Calls) -> float:
        return calls.unqueued_ms(len(self._space.machine.cpus())) / self._work_ms(calls)


def _wall_ms(calls: Calls) -> float:
    return float(calls.wall_of_batches.min())


def _mean_wall_ms(calls: Calls) -> float:
    return float(calls.wall_of_batches.mean())
