"""The two sides of a pair take turns: both make the same calls, and each turn is one sample of their ratio."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..host import pauses
from ..host.workspace import Workspace
from ..judge import stats
from ..samples import Part, Ratio
from ..scenarios.loop import Turn
from ..worker.messages import Ran, Run
from .calls import Calls, is_concurrent
from .workers import TICK_INTERVAL, Worker, WorkerGroup

# A turn is short, so that the machine's speed is the same for both sides.
_TURN_MS = 6
# Better still, both sides run at once on one CPU. A turn this long is cut into several slices by the scheduler.
SLICED_TURN_MS = 20
# How far one turn's ratio is off, before the turns themselves tell.
_SCATTER = 0.025
_SCATTER_OF_PARALLELISM = 0.1  # How soon a pool's thread gets to its work is the scheduler's whim.
# That falls by this power of a long call's length. Several threads share their CPU less evenly than one does.
_AVERAGING = 0.5
_AVERAGING_OF_THREADS = 0.25
# However dear a start is, the turns need not be surer than this share of the processes' luck.
_SURE_ENOUGH = 0.7
# With fewer rounds, no turn that was disturbed is left out. Within a long serial call, disturbances average out.
_FEWEST_ROUNDS = 5
_LONG_ENOUGH_MS = 150
LONG_CALL_MS = 150  # Those of several threads average out too, in a call that is this long.
# On a virtual machine a page fault can take this long, on one side and not on the other.
_SLOW_FAULT_MS = 0.02
_SHARE_OF_FAULTS = 0.1
# Short turns scatter most, and a few of them can agree by chance. So each side's turns take at least this long.
_LEAST_MS = 100
# Where only a gross change counts, these few rounds are enough to see that there is none.
_ROUNDS_OF_A_LOOK = 2
_WIDE_BOUND = 0.12
_GROSS = math.log(1.25)  # A look goes on until it has ruled a change of this size out, by two standard errors.
_ROUNDS_OF_A_SUSPICION = 3  # However long the calls are, these cost less than another pair.
# A ratio this many standard errors from the tolerance needs no more turns, though it may need more pairs.
_FAR = 3.5
# The turns may take this share of max_time, or as long as the pair took to start if that is more.
_SHARE_OF_MAX_TIME = 1 / 5
_LOOKS_IN_A_TICK = round(TICK_INTERVAL / pauses.INTERVAL)


@dataclass(frozen=True)
class TakenTurn:
    part: Part
    before: Calls
    after: Calls


class Turns:
    """A series of turns. `feeds` has those that are timed of each part, and `call_ms` how long a call of it takes.

    Sides with `several_threads` are suspended while they wait, since those may go on working or spinning.
    """

    def __init__(
        self,
        pair: WorkerGroup,
        feeds: Mapping[Part, list[int]],
        call_ms: Mapping[Part, float],
        *,
        share_a_cpu: bool = False,
        several_threads: bool = False,
        waits: bool = False,
        turn_ms: float | None = None,
    ) -> None:
        self._pair = pair
        self.parts = list(feeds)
        self.taken: list[TakenTurn] = []
        pass_ms = _pass_ms(feeds, call_ms)
        # Running at once blurs how long several threads wait, so those that wait do it only if their calls are long.
        self.at_once = share_a_cpu and (pass_ms > SLICED_TURN_MS or not (several_threads and waits))
        self._suspends = several_threads and not self.at_once
        if turn_ms is None:
            turn_ms = SLICED_TURN_MS if self.at_once else _TURN_MS
        self._feeds = feeds
        self._turn_ms = turn_ms
        self._is_sliced = self.at_once and not (several_threads and waits)
        self._averaging = _AVERAGING_OF_THREADS if several_threads else _AVERAGING
        self._plan(pass_ms)
        scenario = pair[1].job.scenario
        self._round = [turn for part in feeds for turn in scenario.turns(part, feeds[part], call_ms[part], turn_ms)]

    def _plan(self, pass_ms: float, scatter: float = _SCATTER) -> None:
        """From how long one call with each feed takes: how far a turn is off, and how many are needed at least."""
        settings = self._pair[1].job.settings
        self._bound = math.log1p(max(settings.tolerance, settings.floor_ms / pass_ms))
        self._scatter = scatter
        self._fewest_rounds = max(_FEWEST_ROUNDS, math.ceil(_LEAST_MS / max(self._turn_ms, pass_ms)))
        if pass_ms > (SLICED_TURN_MS if self._is_sliced else LONG_CALL_MS):
            self._scatter *= (SLICED_TURN_MS / pass_ms) ** self._averaging
            self._fewest_rounds = min(_FEWEST_ROUNDS, math.ceil(_LONG_ENOUGH_MS / pass_ms))
        if self._bound > _WIDE_BOUND:
            self._fewest_rounds = min(self._fewest_rounds, _ROUNDS_OF_A_LOOK)

    def take_round(self, phase: str = "infer", tick: Callable[[], object] | None = None) -> None:
        for turn in self._round:
            self.taken.append(self._take(turn, phase, tick))

    def take_until_sure(
        self,
        figure: Callable[[Calls], float],
        luck: float,
        start_seconds: float,
        space: Workspace,
        least_calls: int = 0,
        would_settle: Callable[[float], bool] = lambda most_error: False,
        *,
        only_while_worse: bool = False,
    ) -> None:
        """Take rounds until they are enough, or their time is up.

        `would_settle` says whether this pair would be the last, if its turns' error were at most that. A view that
        counts only if it looks worse than the tolerance is taken `only_while_worse`.
        """
        began = space.machine.now()
        most_seconds = max(self._pair[1].job.settings.max_time * _SHARE_OF_MAX_TIME, start_seconds)
        if not self.taken:
            self.take_round()
        pass_ms = _pass_ms(self._feeds, self.call_ms())  # A warm call may be far quicker than the warm-up's.
        self._plan(pass_ms, _SCATTER_OF_PARALLELISM if only_while_worse else _SCATTER)
        if self._fewest_rounds < _FEWEST_ROUNDS and not only_while_worse and any(map(_grew_its_heap, self.all_calls())):
            self.taken.clear()  # Too few rounds will follow to leave this one out as disturbed.
            self.take_round()
        while (seconds := space.machine.now() - began) < most_seconds:
            rounds = len(self.taken) // len(self._round)
            has_had_a_look = rounds >= min(_ROUNDS_OF_A_LOOK, self._fewest_rounds)
            if only_while_worse and has_had_a_look and not self._may_be_worse(figure):
                break
            has_the_fewest = rounds >= max(self._fewest_rounds, _ROUNDS_OF_A_SUSPICION if only_while_worse else 0)
            has_the_fewest &= sum(turn.after.count for turn in self.taken) >= least_calls
            if has_the_fewest and self._are_enough(figure, luck, seconds / start_seconds, would_settle):
                break
            self.take_round()
        for worker in self._pair:
            worker.connection.resume()

    def sides(self, part: Part | None = None) -> tuple[list[Calls], list[Calls]]:
        turns = [turn for turn in self.taken if part in (None, turn.part)]
        return [turn.before for turn in turns], [turn.after for turn in turns]

    def ratio(self, part: Part, figure: Callable[[Calls], float]) -> Ratio:
        before, after = self.sides(part)
        return stats.ratio_of_turns(list(map(figure, before)), list(map(figure, after)), self._scatter)

    def call_ms(self) -> dict[Part, float]:
        """For each part, how long a call of the slower side took."""
        return {
            part: statistics.fmean(max(old.duration_ms, new.duration_ms) for old, new in zip(*self.sides(part)))
            for part in self.parts
        }

    def all_calls(self) -> Sequence[Calls]:
        return [calls for side in self.sides() for calls in side]

    def cpu_ms(self) -> float:
        return sum(calls.ran.taken.cpu_ms for calls in self.all_calls())

    def _may_be_worse(self, figure: Callable[[Calls], float]) -> bool:
        ratios = [self.ratio(part, figure) for part in self.parts]
        gross = max(self._bound, _GROSS)
        return any(ratio.log > self._bound or ratio.log + 2 * ratio.error > gross for ratio in ratios)

    def _are_enough(
        self,
        figure: Callable[[Calls], float],
        luck: float,
        share_of_the_start: float,
        would_settle: Callable[[float], bool],
    ) -> bool:
        least_error = _SURE_ENOUGH * luck
        ratios = [self.ratio(part, figure) for part in self.parts]
        leeway = self._bound / 4 if self._bound > _WIDE_BOUND else luck
        if not all(_is_exact_enough(ratio, leeway) for ratio in ratios):  # A few wild turns could agree by chance.
            return False
        if would_settle(math.inf) or all(ratio.error <= least_error for ratio in ratios):
            return True
        if would_settle(least_error):  # A few more turns may save a whole pair.
            return False
        # Another pair is needed, so turns go on only while they tell more for their cost. That is the optimum of
        # Kalibera and Jones (2013): their noise stands to the luck as the root of their time to that of a start.
        best_error = max(luck * math.sqrt(share_of_the_start), least_error)
        return all(ratio.error <= best_error or _is_far(ratio, luck, self._bound) for ratio in ratios)

    def _take(self, turn: Turn, phase: str, tick: Callable[[], object] | None) -> TakenTurn:
        workers = self._pair.shuffled()
        answers = {}
        job = self._pair[1].job
        may_pause = job.is_code and not job.scenario.spins and any(map(_hides_waiting, workers))
        groups = [workers] if self.at_once else [[worker] for worker in workers]
        for together in groups:
            for worker in together:
                worker.send(turn.run)
            if may_pause:
                runs = _receive_with_pauses(together, turn.run, phase, tick)
            else:
                runs = [worker.receive(turn.run, phase, tick) for worker in together]
            for worker, ran in zip(together, runs):
                answers[worker] = Calls(turn.run, ran)
                worker.last_taken = ran.taken
                if self._suspends:
                    worker.connection.suspend()
        return TakenTurn(turn.part, *(answers[worker] for worker in self._pair))


def _hides_waiting(worker: Worker) -> bool:
    """Its calling thread slept while others worked, so its own figure for its waiting may be too low."""
    return worker.last_taken.has_blocked and is_concurrent([worker.last_taken])


def _receive_with_pauses(
    workers: Sequence[Worker], run: Run, phase: str, tick: Callable[[], object] | None
) -> list[Ran]:
    """Their answers, with the waiting that is seen from outside if that is more than they saw."""
    watches = [pauses.PauseWatch(worker.connection.pid) for worker in workers]
    looks = itertools.count(1)

    def look() -> None:
        for watch in watches:
            watch.look()
        if tick and next(looks) % _LOOKS_IN_A_TICK == 0:
            tick()

    runs = [worker.receive(run, phase, look, pauses.INTERVAL) for worker in workers]
    for ran, watch in zip(runs, watches):
        seen_by_itself = 0 if ran.taken.served is None else ran.taken.waited_ms
        ran.taken.waited_ms = max(seen_by_itself, watch.paused_ms(ran.taken))
    return runs


def _pass_ms(feeds: Mapping[Part, list[int]], call_ms: Mapping[Part, float]) -> float:
    return statistics.fmean(call_ms[part] * len(feeds[part]) for part in feeds)


def _grew_its_heap(calls: Calls) -> bool:
    taken = calls.ran.taken
    return taken.faults * _SLOW_FAULT_MS > _SHARE_OF_FAULTS * taken.cpu_ms


def _is_exact_enough(ratio: Ratio, luck: float) -> bool:
    return ratio.error < max(2 * luck, abs(ratio.log) / 10)


def _is_far(ratio: Ratio, luck: float, bound: float) -> bool:
    return abs(ratio.log - bound) > _FAR * math.hypot(ratio.error, luck)
