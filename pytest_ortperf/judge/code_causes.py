"""Which of the differences between two versions of a user's code account for what it costs more."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..results import Check
from . import differences as d
from .attribution import Resource, added
from .causes import LEAST_SHARE, Place, Rank, Suspect, find_causes
from .code_growth import CodeProfile, CostByRound, Row, by_row, code_shares, dearest_statement
from .model_causes import is_a_symptom, model_causes
from .model_growth import LOADING, ModelChange, OperatorPlace, Way, memory_shares, startup_shares, time_shares

_SAME_COUNT = 0.1  # A run that only some calls make is not met equally often.


@dataclass(frozen=True)
class CodeFacts:
    """What differs between the sides, apart from their Python files."""

    models: Mapping[str, ModelChange] = field(default_factory=dict)
    processes: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # how many of each name ran at once
    setup: Sequence[str] = ()  # the runtime, dependencies and the like
    files: Sequence[str] = ()

    @property
    def has_more_processes(self) -> bool:
        return any(0 < before < after for before, after in self.processes.values())


def code_causes(
    before: CodeProfile, after: CodeProfile, resource: Resource, measured_change: float, facts: CodeFacts
) -> list[d.Difference]:
    """A difference in a model or a process comes before the lines that lead to it, which may have changed as well."""
    shares = code_shares(before, after, measured_change)
    series = by_row(before, after)
    suspects = []
    for row in dict.fromkeys(place.row for place in shares if place.row):
        own_places = frozenset(place for place in shares if place.row == row)
        for difference in _differences_at(row, series[row], resource, facts):
            suspects.append(Suspect(difference, own_places, Rank.SYMPTOM if is_a_symptom(difference) else Rank.LOCAL))
    for change in dict.fromkeys(place.change for place in shares if place.change):
        own_places = frozenset(place for place in shares if place.change == change)
        suspects.append(Suspect(_changed_code(before, after, change), own_places, Rank.CALLER))
    if facts.setup:
        # A changed file may act in ways that no line shows, as a configuration does. Then either could be the cause.
        suspects.append(Suspect(d.OtherSetup(facts.setup), frozenset() if facts.files else None, Rank.GLOBAL))
    return [cause.suspect.difference for cause in find_causes(suspects, shares)]


def _differences_at(row: Row, series: CostByRound, resource: Resource, facts: CodeFacts) -> Iterator[d.Difference]:
    if row.kind == "process":
        old_count, new_count = facts.processes.get(row.name, (0, 0))
        # A process that ends quickly may have been missed on the old side.
        if 0 < old_count < new_count and _count_explains(series, old_count, new_count):
            yield d.MoreProcesses(row.name, old_count, new_count)
        yield d.ProcessGrew(row.name, is_memory=resource is Resource.MEMORY)
    if row.kind not in ("run", "create"):
        return
    before, after = series.counts
    if _count_explains(series, before, after):
        if row.kind == "create":
            yield d.MoreSessions(row.name, before, after, resource is Resource.CALL, series.line)
        elif resource is Resource.CALL:
            yield d.OtherRunCount(row.name, before, after)
    if model := facts.models.get(row.name):
        # The profiled cost of one run or session stands for a measured change.
        one = Check("", "regressed", value=series.mean_after / (after or 1), against=series.mean_before / (before or 1))
        if added(one) * max(after, 1) >= LEAST_SHARE * series.growth > 0:
            for cause in model_causes(model, _shares_within(model, row, resource, one)):
                # Processes compete for the caches, so more of them slow a model as a new option may.
                if not (isinstance(cause, d.OtherSetup) and facts.has_more_processes):
                    yield d.InModel(row.name, cause)


def _count_explains(series: CostByRound, before: float, after: float) -> bool:
    """Whether there are more of them, and at their old cost those would make up half of the growth."""
    if after <= before * (1 + _SAME_COUNT):
        return False
    return not before or (after - before) * series.mean_before / before >= series.growth / 2


def _shares_within(model: ModelChange, row: Row, resource: Resource, measured: Check) -> dict[Place, float]:
    if row.kind == "create":
        shares_of = memory_shares if resource is Resource.MEMORY else startup_shares
        return {**shares_of(model.before, model.after, measured, []), LOADING: 1}
    if resource is not Resource.MEMORY and model.has_profiles:
        return time_shares(model.before, model.after, measured)
    # No profile looks into these runs. What they are fed bears on all of their work.
    return {OperatorPlace("", Way.OTHER_WORK): 1}


def _changed_code(before: CodeProfile, after: CodeProfile, change: tuple[str, str]) -> d.CodeChanged:
    statement = dearest_statement(before, after, change)
    was_removed = statement not in after.changes.changed
    source = (before if was_removed else after).sources[statement.file]
    line = statement.lines.start
    return d.CodeChanged(statement.file, statement.function, line, source.text_of(line), was_removed)
