"""Trying each remedy in pairs, combining those that gain, and confirming the combination with fresh pairs."""

import contextlib
import functools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..judge import accuracy, agreement, gains
from ..judge.stats import Need
from ..measure.answers import Answers
from ..measure.job import Job
from ..measure.measurement import Measurement
from ..measure.pairs import Paired, take_pairs
from ..measure.score import measure_score
from ..results import Trial
from ..settings.tuning import TuneOptions
from .remedies import REMEDIES, Candidate
from .rewriting import NothingToRewrite
from .targets import adjusted

# A trial's remark is one of these, or an error's message, if it was not tried.
BUSY = "other work kept the cores busy"
INTERRUPTED = "interrupted"
OUT_OF_TIME = "out of time"

_SHARE_FOR_TRIALS = 0.8  # of the budget. The rest is for confirming.
_LEAST_TIMEOUT = 30  # seconds


@dataclass(frozen=True)
class Tried:
    candidates: Sequence[Candidate]
    trial: Trial
    job: Job | None = None
    before: float = 0  # the untuned cost, in the goal's unit
    miss: accuracy.Miss | None = None
    closeness: float = 1  # its score if there is one, or else how close its outputs stayed
    is_random: bool = False

    @property
    def ratio(self) -> float:
        return self.trial.ratio or 1


class RemedySearch:
    """What it has found stays in its attributes, if it is interrupted."""

    def __init__(self, now: Measurement, options: TuneOptions, stem: str, began: float, space: Workspace) -> None:
        self._now = now
        self._goal = options.goal
        self._budget = options.budget
        self._stem = stem
        self._began = began
        self._space = space
        self._untuned = _untuned(now.job, options)
        self.waiting: deque[Candidate] = deque()
        self.tried: list[Tried] = []
        self.best: Tried | None = None
        self.trade_off: Tried | None = None  # If there is no best: a confirmed gain that missed a limit on the outputs.

    def run(self, candidates: Sequence[Candidate]) -> None:
        self.waiting.extend(candidates)
        while self.waiting and (left := self._seconds_left(_SHARE_FOR_TRIALS)) > 0:
            tried = self._try([self.waiting[0]], gains.need_for_a_trial, left / 2)
            self.tried.append(tried)
            milder = self.waiting.popleft().milder
            if milder and tried.trial.outcome == "outputs differ" and not tried.is_random:
                self.waiting.append(milder)
        # The best of many looks better than it is, so only fresh pairs are quoted.
        self._confirm_the_winners()
        if self.best is None:
            self._confirm_a_trade_off()

    def _confirm_the_winners(self) -> None:
        by_group: dict[str, Tried] = {}
        for tried in sorted(self.tried, key=lambda tried: tried.ratio):
            if tried.trial.outcome == "gain":
                by_group.setdefault(tried.candidates[0].group, tried)
        if not by_group:
            return
        fastest, *others = by_group.values()
        if others:
            winners = [tried.candidates[0] for tried in by_group.values()]
            self._keep_if_best(self._confirm(sorted(winners, key=lambda each: REMEDIES.index(each.remedy))))
        # Remedies can spoil each other, and their errors add up.
        if self.best is None or (self.best.trial.low or 1) > fastest.ratio:
            self._keep_if_best(self._confirm(fastest.candidates, fastest.job))

    def _confirm_a_trade_off(self) -> None:
        missed = [tried for tried in self.tried if tried.trial.outcome == "outputs differ"]
        if missed:
            closest = max(missed, key=lambda tried: tried.closeness)
            confirmed = self._confirm(closest.candidates, closest.job)
            if confirmed.trial.outcome == "outputs differ":
                self.trade_off = confirmed

    def _confirm(self, candidates: Sequence[Candidate], job: Job | None = None) -> Tried:
        return self._try(candidates, gains.need_to_confirm, self._seconds_left(1), job)

    def _keep_if_best(self, tried: Tried) -> None:
        if tried.trial.outcome == "gain" and (self.best is None or tried.ratio < self.best.ratio):
            self.best = tried

    def _seconds_left(self, share_of_the_budget: float) -> float:
        return self._began + share_of_the_budget * self._budget - self._space.machine.now()

    def _try(
        self, candidates: Sequence[Candidate], need: Callable[..., Need], seconds: float, job: Job | None = None
    ) -> Tried:
        """`job` has the candidates applied, if that has been done before."""
        label = ", ".join(candidate.label for candidate in candidates)
        untried = Trial(candidates[0].remedy.name, "not tried", label=label)
        needs_quiet = any(candidate.remedy.needs_quiet for candidate in candidates)
        try:
            with labelled_progress(self._space, label):
                job = job or adjusted(self._untuned, [each.adjustment for each in candidates], self._stem, self._space)
                taken = self._pairs(job, needs_quiet, functools.partial(need, goal=self._goal), seconds)
                was_quiet = sum(pair.quiet for pair in taken.pairs) > len(taken.pairs) / 2
                if needs_quiet and self._goal == "time" and not was_quiet:
                    return Tried(candidates, msgspec.structs.replace(untried, remark=BUSY))
                trial = self._timed(untried, taken)
                tried = Tried(candidates, trial, job, before=gains.before(taken.pairs, self._goal))
                return self._with_outputs_judged(tried, taken.answers or Answers())
        except NothingToRewrite as error:
            return Tried(candidates, msgspec.structs.replace(untried, remark=str(error)))
        except OrtPerfError as error:
            remark = first_line(error, self._space)
            return Tried(candidates, msgspec.structs.replace(untried, outcome="failed", remark=remark))

    def _pairs(self, job: Job, keeps_spinning: bool, need: Callable[..., Need], seconds: float) -> Paired:
        before, after = (
            replace(side, settings=replace(side.settings, max_time=max(seconds, 1)), keeps_spinning=keeps_spinning)
            for side in (self._untuned, job)
        )
        return take_pairs(replace(self._now.pairing(before, after), compare_answers=True), self._space, need)

    def _timed(self, trial: Trial, taken: Paired) -> Trial:
        found = gains.estimate(taken.pairs, self._goal)
        ratio, low, high = (round(math.exp(min(log, 20)), 4) for log in (found.log, found.low, found.high))
        outcome = gains.ending(taken.pairs, self._goal)
        costs = gains.ratios(taken.pairs)
        return msgspec.structs.replace(trial, outcome=outcome, ratio=ratio, low=low, high=high, costs=costs)

    def _with_outputs_judged(self, tried: Tried, answers: Answers) -> Tried:
        assert tried.job
        lossy = any(candidate.remedy.lossy for candidate in tried.candidates)
        found = None if answers.random else answers.agreement
        outputs = "random" if found is None else agreement.in_brief(found) if found else ""
        if tried.trial.outcome != "gain":
            return replace(tried, trial=msgspec.structs.replace(tried.trial, outputs=outputs if lossy else ""))
        old_score = self._now.seen.score
        scores = None if old_score is None else (old_score, measure_score(tried.job, self._space))
        trial = msgspec.structs.replace(tried.trial, outputs=outputs, score=scores[1] if scores else None)
        miss = accuracy.missed_limit(found, scores, lossy, self._untuned.settings)
        if miss:
            trial = msgspec.structs.replace(trial, outcome="outputs differ", missed=f"{miss.setting}={miss.limit:g}")
        closeness = scores[1] if scores else accuracy.closeness(found or {})
        return replace(tried, trial=trial, miss=miss, closeness=closeness, is_random=answers.random and not scores)


def _untuned(job: Job, options: TuneOptions) -> Job:
    """Latency at a rate is mostly the machine's, so a rate counts only where CPU use is the goal."""
    timeout = min(job.settings.timeout, max(options.budget / 2, _LEAST_TIMEOUT))
    rate = job.settings.rate if options.goal == "cpu" else None
    return replace(job, settings=replace(job.settings, timeout=timeout, rate=rate))


@contextlib.contextmanager
def labelled_progress(space: Workspace, label: str) -> Iterator[None]:
    show = space.progress
    space.progress = lambda text: show(f"{label}: {text}")
    try:
        yield
    finally:
        space.progress = show


def first_line(error: OrtPerfError, space: Workspace) -> str:
    return str(error).splitlines()[0].replace(str(space.folder), "...")[:200]
