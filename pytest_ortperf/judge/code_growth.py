"""Where in a user's code its time or its memory grew: by row of the table, and by the change that it falls under."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ..results import Check, OperatorChange
from ..worker.messages import Sample, Site
from .attribution import Resource, added, mean, stretched_to
from .causes import LEAST_SHARE
from .statements import ChangedLines, SourceFile, Statement

Key = TypeVar("Key", bound=Hashable)

# A cost has moved if it differs by this many standard errors over the rounds, and by this share of itself.
_STANDARD_ERRORS = 3
_LEAST_OWN_CHANGE = 0.05
_LEAST_OWN_CHANGE_IN_ONE_ROUND = 0.2
_TRIFLE = 0.02  # of the change


class Row(NamedTuple):
    """A line of the table under a failure."""

    kind: str  # "function", "line", "module", "outside", "unseen", or the kind of a site that ends a path
    name: str = ""  # of the file, the model, the library or the process
    part: str = ""  # the function's name, or the line's text


class CodePlace(NamedTuple):
    change: tuple[str, str] | None  # the file and the function of the changed statement that it falls under
    row: Row | None  # It is None for the project's own lines under a change, since a change may move them.


@dataclass
class CostByRound:
    """One cost on both sides, by round."""

    before: list[float] = field(default_factory=list)
    after: list[float] = field(default_factory=list)
    counts: list[float] = field(default_factory=lambda: [0, 0])  # of a model's runs or sessions, before and after
    path: Sequence[Site] = ()  # of today's dearest sample, innermost first
    line: Site | None = None  # the innermost of the project on that path
    text: str = ""  # of that line

    @property
    def mean_before(self) -> float:
        return mean(self.before)

    @property
    def mean_after(self) -> float:
        return mean(self.after)

    @property
    def growth(self) -> float:
        return self.mean_after - self.mean_before

    @property
    def has_moved(self) -> bool:
        """Whether it changed by more than two profiles of the same work would."""
        smaller = min(self.mean_before, self.mean_after)
        step = abs(self.growth)
        if max(len(self.before), len(self.after)) < 2:
            return step > _LEAST_OWN_CHANGE_IN_ONE_ROUND * smaller
        by_round = [after - before for before, after in itertools.zip_longest(self.before, self.after, fillvalue=0)]
        # A rare cost is met in too few rounds for its error to tell. One that was met only once may be a fluke.
        if step > 2 * smaller and sum(abs(each) > max(2 * smaller, step / 4) for each in by_round) >= 2:
            return True
        error = statistics.stdev(by_round) / math.sqrt(len(by_round))
        return step > max(_STANDARD_ERRORS * error, _LEAST_OWN_CHANGE * smaller)


class RowChange(OperatorChange, frozen=True):
    """What a row cost before and after, as its part of the measured change."""

    row: Row
    cost: CostByRound  # as it was profiled
    operators: list[OperatorChange] = []  # of a model


class CodeProfile:
    """One side's samples, with its files. `other_sources` are those of the other side."""

    def __init__(
        self,
        samples: Sequence[Sample],
        sources: Mapping[str, SourceFile],
        other_sources: Mapping[str, SourceFile],
        rows_are_lines: bool = False,
    ) -> None:
        self.samples = samples
        self.sources = sources
        self.changes = ChangedLines(sources, other_sources)
        self._rows_are_lines = rows_are_lines

    def row_of(self, sample: Sample) -> Row:
        if not sample.path:
            return Row("outside")
        site = sample.path[-1]
        if site.kind != "line":
            return Row(site.kind, site.name)
        source = self.sources[site.name]
        if self._rows_are_lines:  # Lines move, so each goes by its text.
            return Row("line", site.name, source.text_of(site.number))
        function = source.function_at(site.number)
        return Row("function", site.name, function) if function else Row("module", site.name)

    def statement_of(self, sample: Sample) -> Statement | None:
        return self.changes.statement_on(sample.path)

    def place_of(self, sample: Sample) -> CodePlace:
        row = self.row_of(sample)
        statement = self.statement_of(sample)
        if statement is None:
            return CodePlace(None, row)
        is_own_code = row.kind in ("function", "line", "module")
        return CodePlace((statement.file, statement.function), None if is_own_code else row)


def by_row(before: CodeProfile, after: CodeProfile) -> dict[Row, CostByRound]:
    return _grouped(before, after, CodeProfile.row_of)


def moved_rows(series: Mapping[Row, CostByRound], measured: Check, resource: Resource) -> list[RowChange]:
    """The rows that moved by more than noise.

    Times are stretched until they add up to the measured change. If the profiles saw too little of it, the rest gets
    a last row, and is not laid on those that they did see.
    """
    change = added(measured)
    scale = 1.0
    if resource is Resource.CALL:  # Sampling slows a call down.
        scale = (measured.against or 0) / (sum(cost.mean_before for cost in series.values()) or 1)
    rows = []
    for row, cost in series.items():
        if cost.has_moved and abs(cost.growth) >= _TRIFLE * change:
            old = cost.mean_before * scale
            rows.append(RowChange(row.kind, 0, 0, old, old + cost.growth * min(scale, 1), row, cost))
    if sum(each.cost.growth for each in rows) >= LEAST_SHARE * change > 0:
        return rows if resource is Resource.MEMORY else stretched_to(change, rows)
    unseen = max(0, change - sum(each.added_ms for each in rows))
    return [*rows, RowChange("unseen", 0, 0, 0, unseen, Row("unseen"), CostByRound())]


def code_shares(before: CodeProfile, after: CodeProfile, measured_change: float) -> dict[CodePlace, float]:
    """Only what the profiles saw grow gets a share, so no change is charged with a cost that they missed."""
    series = _grouped(before, after, CodeProfile.place_of)
    _net_out_moves(series)
    growth = {place: each.growth for place, each in series.items() if each.has_moved and each.growth > 0}
    whole = max(sum(growth.values()), measured_change)
    return {place: amount / whole for place, amount in growth.items()}


def dearest_statement(before: CodeProfile, after: CodeProfile, change: tuple[str, str]) -> Statement:
    """Of a function's changed statements, the one that added most.

    A rewritten one is netted against its old form, and a wrapper against the unchanged code that it now calls.
    """
    series = _grouped(before, after, CodeProfile.statement_of)
    own = {key: cost for key, cost in series.items() if key and (key.file, key.function) == change}
    _net_out_moves(own)
    _net_out_moves({key: cost for key, cost in series.items() if key is None or key in own})
    return max(own, key=lambda statement: own[statement].growth)


def _grouped(
    before: CodeProfile, after: CodeProfile, key_of: Callable[[CodeProfile, Sample], Key]
) -> dict[Key, CostByRound]:
    series: dict[Key, CostByRound] = defaultdict(CostByRound)
    for sample in before.samples:
        each = series[key_of(before, sample)]
        each.before = _summed(each.before, sample.amounts)
        each.counts[0] += sample.count
    for sample in sorted(after.samples, key=lambda sample: mean(sample.amounts)):
        each = series[key_of(after, sample)]
        each.after = _summed(each.after, sample.amounts)
        each.counts[1] += sample.count
        each.path = sample.path[::-1]
        each.line = next((site for site in each.path if site.kind == "line"), None)
        each.text = after.sources[each.line.name].text_of(each.line.number) if each.line else ""
    return dict(series)


def _net_out_moves(series: dict[Key, CostByRound]) -> None:
    """Work that was moved or rewritten shrinks in one place and grows in another. Join each such pair."""
    shrunk = [key for key, each in series.items() if each.growth < 0 and each.has_moved]
    for key in sorted(shrunk, key=lambda key: series[key].growth):
        lost = -series[key].growth
        grown = [each for each in series.values() if each.growth > lost / 2 and each.has_moved]
        if grown:
            closest = min(grown, key=lambda other: abs(other.growth - lost))
            moved = series.pop(key)
            closest.before = _summed(closest.before, moved.before)
            closest.after = _summed(closest.after, moved.after)


def _summed(first: Sequence[float], second: Sequence[float]) -> list[float]:
    return [a + b for a, b in itertools.zip_longest(first, second, fillvalue=0)]
