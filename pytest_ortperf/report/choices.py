"""Candidates side by side: those of `compare`, ranked, and the remedies that the tuner tried."""

from collections.abc import Sequence

from ..judge.agreement import in_brief
from ..judge.score import SCORE
from ..results import Check, Result, Trial
from ..units import change, number, percent, rounded
from .table import Table
from .text import plain

_TIMES = ("infer", "decode", "throughput", "cpu")
# By goal: its column, its unit, and how a gain is worded.
_GOALS = {
    "time": ("time", "ms", "be {:.3g} times as fast"),
    "cpu": ("CPU", "", "use {1:.0%} less CPU"),
    "startup": ("start-up", "ms", "start {:.3g} times as fast"),
    "ram": ("RAM", "MB", "use {1:.0%} less RAM"),
}


def time_check(result: Result) -> Check | None:
    """Of several parts, the worst."""
    return next((check for metric in _TIMES for check in result.checks if check.metric == metric and check.ratio), None)


def ranked(results: Sequence[Result]) -> list[Result]:
    def time(result: Result) -> float:
        return (check.ratio or 1) if (check := time_check(result)) else float("inf")

    return sorted((result for result in results if result.candidate_of), key=time)


def ranking(results: Sequence[Result]) -> Table:
    def moved(result: Result, metric: str) -> str:
        return next((percent(check.ratio) for check in result.checks if check.metric == metric and check.ratio), "?")

    candidates = ranked(results)
    head = f"against {plain(candidates[0].candidate_of)}" if candidates else ""
    rows = [[head, "verdict", "time", "start-up", "RAM", "size in MB", "outputs"]]
    for result in candidates:
        time = change(check.ratio or 1, check.low, check.high) if (check := time_check(result)) else "?"
        size = number(result.size_mb and round(result.size_mb, 1 if result.size_mb > 1 else 3))
        figures = [time, moved(result, "startup"), moved(result, "ram"), size, plain(_outputs_of(result))]
        rows.append([plain(result.name), result.verdict, *figures])
    return rows


def _outputs_of(result: Result) -> str:
    before = next((check.against for check in result.checks if check.metric == SCORE), None)
    if result.score is None or before is None:
        return in_brief(result.agreement)
    return f"score {before:g} to {result.score:g}; {in_brief(result.agreement)}"


def tuning_headline(result: Result) -> str:
    assert result.tuning
    name, best, (column, unit, wording) = plain(result.name), result.tuning.best, _GOALS[result.tuning.goal]
    if best is None:
        return f"{name}: " + (
            "interrupted before a gain was confirmed"
            if result.tuning.interrupted
            else f"nothing that was tried saves {column}"
        )
    sides = " to ".join(number(rounded(value, unit)) for value in (best.before, best.before * best.ratio))
    facts = [f"{sides} {unit}"] * bool(unit) + [f"95% interval {percent(best.low)} to {percent(best.high)}"]
    outputs = {"": "", "the same": ", with the same outputs"}.get(best.outputs, f"; outputs: {plain(best.outputs)}")
    return f"{name} can {wording.format(1 / best.ratio, 1 - best.ratio)} ({'; '.join(facts)}){outputs}"


def trials(result: Result) -> Table:
    """The goal's column comes first, with its margin. The others are the price."""
    assert result.tuning
    goal, best, listed = result.tuning.goal, result.tuning.best, result.tuning.trials
    others = [name for name in _GOALS if name != goal]
    listed = sorted(listed, key=lambda trial: (trial.outcome != "gain", trial.ratio is None, trial.ratio))
    if best:
        listed.insert(0, Trial("", "gain", best.ratio, best.low, best.high, "confirmed", best.costs, best.outputs))
    rows = [["remedy", "outcome", *(_GOALS[name][0] for name in (goal, *others)), "outputs"]]
    for trial in listed:
        price = [percent(trial.costs[name]) if name in trial.costs else "" for name in others]
        figure = change(trial.ratio, trial.low, trial.high) if trial.ratio else ""
        rows.append([plain(trial.label), trial.outcome, figure, *price, plain(trial.outputs)])
    return rows


def tuning_advice(result: Result) -> list[str]:
    assert result.tuning
    by_remark: dict[str, list[str]] = {}
    for trial in (trial for trial in result.tuning.trials if trial.remark):
        by_remark.setdefault(f"{trial.outcome}: {trial.remark}", []).append(trial.label)
    remarks = [f"{', '.join(labels)} {remark}" for remark, labels in by_remark.items()]
    return list(map(plain, remarks + result.tuning.advice))
