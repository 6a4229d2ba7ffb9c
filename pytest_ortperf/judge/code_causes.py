"""Which of the differences between two versions of a user's code account for what it costs more."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..results import Check
from . import differences as d
from . import model_growth
from .attribution import Resource, added
from .causes import LEAST_SHARE, Place, Rank, Suspect, find_causes
from .code_growth import CodePlace, CodeProfile, CostByRound, Row, by_row, code_shares, dearest_statement
from .model_causes import is_a_symptom, model_causes
from .model_growth import ModelSide, OperatorPlace, Way

_SAME_COUNT = 0.1  # A run that only some calls make is not met equally often.


@dataclass(frozen=True)
class ModelInCode:
    """What is known of a model that both sides load."""

    differences: Sequence[d.Difference] = ()
    before: ModelSide = field(default_factory=ModelSide)
    after: ModelSide = field(default_factory=ModelSide)


@dataclass(frozen=True)
class CodeFacts:
    """What differs between the sides, apart from their Python files."""

    models: Mapping[str, ModelInCode] = field(default_factory=dict)
    processes: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # how many of each name ran at once
    setup: Sequence[str] = ()  # the runtime, dependencies and the like
    files: Sequence[str] = ()


def code_causes(
    before: CodeProfile, after: CodeProfile, resource: Resource, measured_change: float, facts: CodeFacts
) -> list[d.Difference]:
    """A difference in a model or a process comes before the lines that lead to it, which may have changed as well."""
    shares = code_shares(before, after, measured_change)
    places = [place for place in shares if isinstance(place, CodePlace)]
    series = by_row(before, after)
    suspects = []
    for row in dict.fromkeys(place.row for place in places):
        if row is None:
            continue
        own_places = frozenset[Place](place for place in places if place.row == row)
        for difference in _differences_at(row, series[row], resource, facts):
            suspects.append(Suspect(difference, own_places, _rank_of(difference)))
    for change in dict.fromkeys(place.change for place in places):
        if change is not None:
            own_places = frozenset[Place](place for place in places if place.change == change)
            suspects.append(Suspect(_changed_code(before, after, change), own_places, Rank.CALLER))
    if facts.setup:
        # A changed file may act in ways that no line shows, as a configuration does. Then either could be the cause.
        suspects.append(Suspect(d.OtherSetup(facts.setup), frozenset() if facts.files else None, Rank.GLOBAL))
    return [cause.suspect.difference for cause in find_causes(suspects, shares)]


def _rank_of(difference: d.Difference) -> Rank:
    inner = difference.difference if isinstance(difference, d.InModel) else difference
    return Rank.SYMPTOM if is_a_symptom(inner) else Rank.LOCAL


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
            shares = _shares_within(model, row, resource, one)
            for cause in model_causes(model.differences, model.before, model.after, shares):
                yield d.InModel(row.name, cause)


def _count_explains(series: CostByRound, before: float, after: float) -> bool:
    """Whether there are more of them, and at their old cost those would make up half of the growth."""
    if after <= before * (1 + _SAME_COUNT):
        return False
    return not before or (after - before) * series.mean_before / before >= series.growth / 2


def _shares_within(model: ModelInCode, row: Row, resource: Resource, measured: Check) -> dict[Place, float]:
    if row.kind == "create" and resource is Resource.MEMORY:
        return {**model_growth.memory_shares(model.before, model.after, measured, []), model_growth.LOADING: 1}
    if row.kind == "create":
        return model_growth.startup_shares(model.before, model.after, measured, [])
    if resource is not Resource.MEMORY and model.before.nodes and model.after.nodes:
        return model_growth.time_shares(model.before, model.after, measured)
    # No profile looks into these runs. What they are fed bears on all of their work.
    return {OperatorPlace("", Way.OTHER_WORK): 1}


def _changed_code(before: CodeProfile, after: CodeProfile, change: tuple[str, str]) -> d.CodeChanged:
    statement = dearest_statement(before, after, change)
    was_removed = not after.changes.is_on_this_side(statement)
    source = (before if was_removed else after).sources[statement.file]
    line = statement.lines.start
    return d.CodeChanged(statement.file, statement.function, line, source.text_of(line), was_removed)
