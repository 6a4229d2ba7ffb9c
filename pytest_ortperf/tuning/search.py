"""Trying each remedy in pairs, combining those that gain, and confirming the combination with fresh pairs."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..judge import agreement, gains
from ..judge.stats import Need
from ..measure.answers import Answers
from ..measure.job import Job
from ..measure.measurement import Measurement
from ..measure.pairs import Paired, take_pairs
from ..results import Trial
from ..settings.tuning import TuneOptions
from .remedies import Change, Remedy
from .targets import changed

DEFAULT_MIN_COSINE = 0.99
_LOSSLESS_COSINE = 0.9999  # fused nodes round otherwise
_FOR_TRIALS = 0.8  # of the budget; the rest is for confirming
_LEAST_TIMEOUT = 30  # seconds
_BUSY = "other work kept the cores busy"


@dataclass(frozen=True)
class Step:
    remedy: Remedy
    change: Change

    @property
    def label(self) -> str:
        return f"{self.remedy.name} {self.change.value}".strip()


@dataclass(frozen=True)
class Tried:
    steps: Sequence[Step]
    trial: Trial
    job: Job | None = None
    before: float = 0  # the untuned cost, in the goal's unit


@dataclass
class Search:
    now: Measurement
    wishes: TuneOptions
    stem: str
    began: float
    space: Workspace
    tried: list[Tried] = field(default_factory=list)
    best: Tried | None = None

    def run(self, steps: Sequence[Step]) -> None:
        """What it has found stays in `tried` and `best`, if it is interrupted."""
        for step in steps:
            if (left := self._left(_FOR_TRIALS)) > 0:
                self.tried.append(self._try([step], gains.need_for_a_trial, left / 2))
        winners: dict[str, Tried] = {}
        for each in sorted(self.tried, key=lambda each: each.trial.ratio or 1):
            if each.trial.outcome == "gain":
                winners.setdefault(each.steps[0].remedy.group or each.trial.remedy, each)
        if not winners:
            return
        # The best of many looks better than it is, so only fresh pairs are quoted.
        first, chosen = next(iter(winners.values())), [each.steps[0] for each in winners.values()]
        for combination in [[step for step in steps if step in chosen], first.steps][: len(winners)]:
            made = first.job if combination == first.steps else None
            found = self._try(combination, gains.need_to_confirm, self._left(1), made)
            if found.trial.outcome == "gain" and (
                not self.best or (found.trial.ratio or 1) < (self.best.trial.ratio or 1)
            ):
                self.best = found
            if self.best and (self.best.trial.low or 1) <= (first.trial.ratio or 1):
                break

    @functools.cached_property
    def _untuned(self) -> Job:
        """Latency at a rate is mostly the machine's, so a rate counts only where CPU use is the goal."""
        settings = self.now.job.settings
        timeout = min(settings.timeout, max(self.wishes.budget / 2, _LEAST_TIMEOUT))
        settings = replace(settings, timeout=timeout, rate=settings.rate if self.wishes.goal == "cpu" else None)
        return replace(self.now.job, settings=settings)

    def _left(self, share: float) -> float:
        return self.began + share * self.wishes.budget - self.space.machine.now()

    def _try(self, steps: Sequence[Step], need: Callable[..., Need], seconds: float, job: Job | None = None) -> Tried:
        label, goal, shown = ", ".join(step.label for step in steps), self.wishes.goal, self.space.progress
        trial = Trial(steps[0].remedy.name, "failed", label=label)
        self.space.progress = lambda text: shown(f"{label}: {text}")
        try:
            job = job or changed(self._untuned, [step.change for step in steps], self.stem, self.space)
            taken = self._pairs(job, steps, functools.partial(need, goal=goal), seconds)
            pairs = taken.pairs
            if _needs_quiet(steps) and goal == "time" and sum(pair.quiet for pair in pairs) <= len(pairs) / 2:
                return Tried(steps, msgspec.structs.replace(trial, outcome="not tried", remark=_BUSY))
            outcome, lossy = gains.ending(pairs, goal), any(step.remedy.lossy for step in steps)
            kept, outputs = (
                self._outputs(taken.answers or Answers(), lossy) if lossy or outcome == "gain" else (True, "")
            )
        except OrtPerfError as error:
            why = str(error).splitlines()[0].replace(str(self.space.folder), "...")[:200]
            return Tried(steps, msgspec.structs.replace(trial, remark=why))
        finally:
            self.space.progress = shown
        found = gains.estimate(pairs, goal)
        ratio, low, high = (round(math.exp(min(log, 20)), 4) for log in (found.log, found.low, found.high))
        outcome = "outputs differ" if outcome == "gain" and not kept else outcome
        trial = Trial(trial.remedy, outcome, ratio, low, high, label, gains.ratios(pairs), outputs)
        return Tried(steps, trial, job, gains.before(pairs, goal))

    def _pairs(self, job: Job, steps: Sequence[Step], need: Callable[..., Need], seconds: float) -> Paired:
        before, after = (
            replace(side, settings=replace(side.settings, max_time=max(seconds, 1)), keeps_spinning=_needs_quiet(steps))
            for side in (self._untuned, job)
        )
        return take_pairs(replace(self.now.pairing(before, after), compare_answers=True), self.space, need)

    def _outputs(self, answers: Answers, lossy: bool) -> tuple[bool, str]:
        """Whether they are close enough, and how close."""
        if answers.random:
            return not lossy, "random"
        found = answers.agreement
        if not found:
            return True, ""
        settings = self._untuned.settings
        least_cosine = DEFAULT_MIN_COSINE if settings.min_cosine is None else settings.min_cosine
        if gains.keeps_outputs(found, least_cosine if lossy else _LOSSLESS_COSINE, settings.min_top1 or 0):
            return True, agreement.in_brief(found)
        return False, agreement.in_brief(found)


def _needs_quiet(steps: Sequence[Step]) -> bool:
    """These act on how threads share the cores, which shows only in wall time, with the pools spinning as deployed."""
    return any(step.remedy.name in ("threads", "spinning") for step in steps)
