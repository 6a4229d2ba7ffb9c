"""The candidates of `compare`, side by side and ranked."""

import math
from collections.abc import Sequence

from ..judge.agreement import in_brief
from ..judge.score import SCORE
from ..metrics import COSTS_OF_A_CALL
from ..results import Check, Result
from ..units import change, number, percent
from .table import Table
from .text import plain

TEXT_COLUMNS = (0, 1, 6)


def ranked(results: Sequence[Result]) -> list[Result]:
    def time(result: Result) -> float:
        check = _check_of(result, *COSTS_OF_A_CALL)
        return check.ratio or 1 if check else math.inf

    return sorted((result for result in results if result.candidate_of), key=time)


def ranking(results: Sequence[Result]) -> Table:
    candidates = ranked(results)
    head = f"against {plain(candidates[0].candidate_of)}" if candidates else ""
    return [[head, "verdict", "time", "start-up", "RAM", "size in MB", "outputs"], *map(_row, candidates)]


def time_and_ram(results: Sequence[Result]) -> dict[str, tuple[float, float]]:
    """The two ratios of each candidate that has both."""
    points = {}
    for result in ranked(results):
        time = _check_of(result, *COSTS_OF_A_CALL)
        ram = _check_of(result, "ram")
        if time and ram:
            points[result.name] = (time.ratio or 1, ram.ratio or 1)
    return points


def _row(result: Result) -> list[str]:
    def moved(metric: str) -> str:
        check = _check_of(result, metric)
        return percent(check.ratio or 1) if check else "?"

    time = _check_of(result, *COSTS_OF_A_CALL)
    size_mb = result.size_mb and round(result.size_mb, 1 if result.size_mb > 1 else 3)
    return [
        plain(result.name),
        result.verdict,
        change(time.ratio or 1, time.low, time.high) if time else "?",
        moved("startup"),
        moved("ram"),
        number(size_mb),
        plain(_outputs_of(result)),
    ]


def _check_of(result: Result, *metrics: str) -> Check | None:
    """For the first of the metrics that has a ratio. Of several parts, the worst comes first."""
    checks = (check for metric in metrics for check in result.checks if check.metric == metric and check.ratio)
    return next(checks, None)


def _outputs_of(result: Result) -> str:
    before = next((check.against for check in result.checks if check.metric == SCORE), None)
    if result.score is None or before is None:
        return in_brief(result.agreement)
    return f"score {before:g} to {result.score:g}; {in_brief(result.agreement)}"
