"""Trying each remedy in pairs, combining those that gain, and confirming the combination with fresh pairs."""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..judge import accuracy, agreement
from ..judge.gains import Effect, ratios
from ..judge.stats import Need
from ..measure.answers import Answers
from ..measure.job import Job
from ..measure.measurement import Measurement
from ..measure.pairs import Paired, take_pairs
from ..measure.score import measure_score
from ..results import Ending, Trial
from ..settings.tuning import TuneOptions
from .remedies import REMEDIES, Candidate
from .rewriting import NotTried
from .targets import adjusted, with_settings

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
    def __init__(self, now: Measurement, options: TuneOptions, stem: str, began: float, space: Workspace) -> None:
        self._now = now
        self._options = options
        self._stem = stem
        self._began = began
        self._space = space
        timeout = min(now.job.settings.timeout, max(options.budget / 2, _LEAST_TIMEOUT))
        # Latency at a rate is mostly the machine's, so a rate counts only where CPU use is the goal.
        rate = now.job.settings.rate if options.goal == "cpu" else None
        self._untuned = with_settings(now.job, timeout=timeout, rate=rate)
        self.tried: list[Tried] = []
        self.best: Tried | None = None
        self.trade_off: Tried | None = None  # If there is no best: a confirmed gain that missed a limit on the outputs.
        self.interrupted = False

    def run(self, candidates: Sequence[Candidate]) -> None:
        """After Ctrl-C, what it has found by then stays in its attributes."""
        waiting = deque(candidates)
        try:
            while waiting and (left := self._seconds_left(_SHARE_FOR_TRIALS)) > 0:
                tried = self._try([waiting[0]], Effect.need_for_a_trial, left / 2)
                self.tried.append(tried)
                milder = waiting.popleft().milder
                if milder and tried.miss and not tried.is_random:
                    waiting.append(milder)
            # The best of many looks better than it is, so only fresh pairs are quoted.
            self._confirm_the_winners()
            if self.best is None:
                self._confirm_a_trade_off()
        except KeyboardInterrupt:
            self.interrupted = True
        why = INTERRUPTED if self.interrupted else OUT_OF_TIME
        self.tried += [_unmeasured([candidate], "not tried", why) for candidate in waiting]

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
        missed = [tried for tried in self.tried if tried.miss]
        if missed:
            closest = max(missed, key=lambda tried: tried.closeness)
            confirmed = self._confirm(closest.candidates, closest.job)
            if confirmed.miss:
                self.trade_off = confirmed

    def _confirm(self, candidates: Sequence[Candidate], job: Job | None = None) -> Tried:
        return self._try(candidates, Effect.need_to_confirm, self._seconds_left(1), job)

    def _keep_if_best(self, tried: Tried) -> None:
        if tried.trial.outcome == "gain" and (self.best is None or tried.ratio < self.best.ratio):
            self.best = tried

    def _seconds_left(self, share_of_the_budget: float) -> float:
        return self._began + share_of_the_budget * self._options.budget - self._space.machine.now()

    def _try(
        self, candidates: Sequence[Candidate], need: Callable[[Effect], Need], seconds: float, job: Job | None = None
    ) -> Tried:
        """`job` has the candidates applied, if that has been done before."""
        goal = self._options.goal
        needs_quiet = any(candidate.remedy.needs_quiet for candidate in candidates)
        try:
            with labelled_progress(self._space, _label(candidates)):
                job = job or adjusted(self._untuned, [each.adjustment for each in candidates], self._stem, self._space)
                before, after = (
                    replace(with_settings(side, max_time=max(seconds, 1)), keeps_spinning=needs_quiet)
                    for side in (self._untuned, job)
                )
                pairing = replace(self._now.pairing(before, after), compare_answers=True)
                taken = take_pairs(pairing, self._space, lambda pairs: need(Effect(pairs, goal)))
                was_quiet = sum(pair.quiet for pair in taken.pairs) > len(taken.pairs) / 2
                if needs_quiet and goal == "time" and not was_quiet:
                    raise NotTried(BUSY)
                return self._judged(candidates, job, taken)
        except OrtPerfError as error:
            outcome: Ending = "not tried" if isinstance(error, NotTried) else "failed"
            return _unmeasured(candidates, outcome, first_line(error, self._space))

    def _judged(self, candidates: Sequence[Candidate], job: Job, taken: Paired) -> Tried:
        """Only a gain is scored, and held to the limits on its outputs."""
        effect = Effect(taken.pairs, self._options.goal)
        answers = taken.answers or Answers()
        is_a_gain = effect.ending == "gain"
        lossy = any(candidate.remedy.lossy for candidate in candidates)
        found = None if answers.random else answers.agreement
        outputs = "random" if found is None else agreement.in_brief(found) if found else ""
        old_score = self._now.seen.score
        scores = (old_score, measure_score(job, self._space)) if is_a_gain and old_score is not None else None
        miss = accuracy.missed_limit(found, scores, lossy, self._untuned.settings) if is_a_gain else None
        logs = (effect.estimate.log, effect.estimate.low, effect.estimate.high)
        ratio, low, high = (round(math.exp(min(log, 20)), 4) for log in logs)
        trial = Trial(
            remedy=candidates[0].remedy.name,
            label=_label(candidates),
            outcome="outputs differ" if miss else effect.ending,
            ratio=ratio,
            low=low,
            high=high,
            costs=ratios(taken.pairs),
            outputs=outputs if is_a_gain or lossy else "",
            score=scores[1] if scores else None,
            missed=f"{miss.setting}={miss.limit:g}" if miss else "",
        )
        closeness = scores[1] if scores else accuracy.closeness(found or {})
        return Tried(candidates, trial, job, effect.before, miss, closeness, is_random=answers.random and not scores)


def _unmeasured(candidates: Sequence[Candidate], outcome: Ending, why: str) -> Tried:
    return Tried(candidates, Trial(candidates[0].remedy.name, outcome, label=_label(candidates), remark=why))


def _label(candidates: Sequence[Candidate]) -> str:
    return ", ".join(candidate.label for candidate in candidates)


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
