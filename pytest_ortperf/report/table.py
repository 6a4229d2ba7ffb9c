"""The tables that every format shows, as rows of text. They name each result by the label that `labelled` gives it."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter

from msgspec.structs import replace

from ..judge.verdict import WORST_FIRST, is_red
from ..metrics import COLUMNS, COSTS_OF_A_CALL, LIMITS, METRICS, QUANTITIES
from ..results import PHASES, AuditRow, Check, PhaseMemory, PhaseVram, Result, Scaling
from ..units import change, listed, number, round_mb, rounded, with_unit
from .text import checks_to_tell, plain

Table = list[list[str]]  # the first row holds the headers

COMPARISON = ("measurement", "verdict", "before", "after", "change", "compared with")
ABOUT_COMPARISON = (
    "Before and after are the two sides of one comparison. Times in it are mostly the median CPU time of a call. "
    "The margin is half of the 95% interval. A twin is the old model's graph, with random weights."
)
ABOUT_FIGURES = "Times and memory of the current version on this machine. Limits such as p95_ms apply to these."
MOST_LISTED = 3  # Beyond this many, one line for all is more use than one for each.
_MOST_SHOWN_IN_FULL = 12
_KINDS_OF_PASS = {"unchanged": "are unchanged", "none": "had nothing to be compared with"}

_REFERENCES = {"twin": "its twin", "model": "another model", "commit": "its old commit", "stored": "stored figures"}


def failures_first(results: Sequence[Result]) -> list[Result]:
    return sorted(results, key=lambda result: (not is_red(result), WORST_FIRST.index(result.verdict)))


def is_long(results: Sequence[Result]) -> bool:
    return len(results) > _MOST_SHOWN_IN_FULL and not any(result.tuning or result.candidate_of for result in results)


def worth_a_row(results: Sequence[Result]) -> tuple[list[Result], list[str]]:
    """All of a short run. Of a long one, what failed or moved, with a sentence that counts the rest."""
    if not is_long(results):
        return failures_first(results), []
    is_recorded_afresh = all(result.verdict == "new" and not is_red(result) for result in results)
    shown = [] if is_recorded_afresh else [result for result in failures_first(results) if result.verdict != "pass"]
    rest = [result for result in results if result.verdict == "pass" or is_recorded_afresh]
    kinds = Counter(_KINDS_OF_PASS.get(result.reference, "were compared") for result in rest)
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    return shown, [f"{len(rest)}{' more' if shown else ''} passed: {counts}."] if rest else []


def by_cause(results: Sequence[Result]) -> list[list[Result]]:
    """The failures, with those together that have one cause."""
    groups: dict[object, list[Result]] = {}
    for index, result in enumerate(filter(is_red, results)):
        groups.setdefault(result.cause or index, []).append(result)
    return list(groups.values())


def notes(results: Sequence[Result]) -> list[str]:
    """Those of the results that passed. A note that several share is given once."""
    labels_by_note: dict[str, list[str]] = {}
    for result in itertools.filterfalse(is_red, results):
        for note in result.notes:
            labels_by_note.setdefault(note, []).append(result.label)
    sentences = []
    for note, labels in labels_by_note.items():
        who = listed(labels, 1 if len(labels) > MOST_LISTED else MOST_LISTED)
        sentences.append(f"{who}: {plain(note)}")
    return sentences


def same_cause(others: Sequence[Result]) -> str:
    return f"The same cause fails {len(others)} more: {', '.join(other.label for other in others)}"


def not_gated(reasons: Mapping[str, str]) -> list[str]:
    """`reasons` are by test. Tests that share one share a sentence."""
    tests: dict[str, list[str]] = {}
    for test, reason in sorted(reasons.items()):
        tests.setdefault(reason, []).append(test)
    return [plain(f"Not gated, since {reason.rstrip('.')}: {', '.join(names)}") for reason, names in tests.items()]


def headline(results: Sequence[Result]) -> str:
    """Such as "2 failed (1 regressed, 1 inconclusive), 3 passed (1 new)"."""
    parts = []
    for outcome, red in (("failed", True), ("passed", False)):
        counts = Counter(result.verdict for result in failures_first(results) if is_red(result) == red)
        kinds = ", ".join(f"{count} {verdict}" for verdict, count in counts.items() if verdict != "pass")
        if kinds:
            parts.append(f"{counts.total()} {outcome} ({kinds})")
        elif counts:
            parts.append(f"{counts.total()} {outcome}")
    return ", ".join(parts) or "nothing was measured"


def labelled(results: Sequence[Result]) -> list[Result]:
    """Copies of the results, each with a label that is as short as still tells it from the others."""

    def label(result: Result, test: str) -> str:
        obvious = per_test[result.id] == 1 and (result.name == "model" or result.name in test)
        return plain(test if obvious else f"{test} ({result.name})")

    per_test = Counter(result.id for result in results)
    short = [label(result, result.id.partition("::")[2] or result.id) for result in results]
    uses = Counter(short)
    return [
        replace(result, label=text if uses[text] == 1 else label(result, result.id))
        for text, result in zip(short, results)
    ]


def comparison(
    results: Sequence[Result],
    names: Sequence[str],
    cell: Callable[[str], str] = str,
    verdict: Callable[[Result], str] = attrgetter("verdict"),
) -> Table:
    """A format gives the `names`, how it writes a `verdict`, and how it escapes any other `cell`."""
    rows = [list(COMPARISON)]
    for name, result in zip(names, results):
        first, *others = (map(cell, row) for row in _rows_of(result))
        rows.append([name, verdict(result), *first])
        rows += [["", "", *row] for row in others]
    return rows


def has_two_sides(rows: Table) -> bool:
    return any(before for _, _, before, *_ in rows[1:])


def _rows_of(result: Result) -> Table:
    """One for each kind of check that decided, or else for its calls."""
    rows = [_compared(result, check) for check in _deciding_checks(result)]
    if result.scaling:
        return rows or [_remark(f"exponent {result.scaling.exponent:.2f}")]
    if result.unchecked:
        return [*rows, _remark("partly unchecked" if rows else "unchecked")]
    if result.reference == "unchanged":
        return rows or [_remark("unchanged")]
    has_limits_only = result.reference == "none" and result.verdict == "pass"
    return rows or [_remark("limits only" if has_limits_only else "")]


def figures(results: Sequence[Result]) -> list[Table]:
    """A table for each kind of figure, with only the measurements and the columns that have some."""
    tables = []
    for title in dict.fromkeys(METRICS[metric].table for metric in COLUMNS.values()):
        columns = {header: metric for header, metric in COLUMNS.items() if METRICS[metric].table == title}
        rows = []
        for result in results:
            cells = [_figure(result, metric) for metric in columns.values()]
            if any(cells) and result.runs is not None:
                rows.append([result.label, *cells])
        if rows:
            used = [index for index, column in enumerate(zip(*rows)) if any(column)]
            tables.append([[row[index] for index in used] for row in ([title, *columns], *rows)])
    return tables


def _remark(text: str) -> list[str]:
    """A row that has only words, in the column of the change."""
    return ["", "", text, ""]


def _figure(result: Result, name: str) -> str:
    """A figure that does not apply is left blank. One that applies and is unknown is a question mark."""
    value = getattr(result, name)
    metric = METRICS[name]
    if (metric.needs and value is None) or (name == "vram_mb" and not result.on_device):
        return ""
    return with_unit(value, metric.unit)


def _deciding_checks(result: Result) -> list[Check]:
    with_figures = [check for check in result.checks if check.value is not None and check.against is not None]
    deciding = [check for check in checks_to_tell(result) if check in with_figures]
    if not deciding and result.reference != "unchanged":
        deciding = [check for check in with_figures if check.metric in COSTS_OF_A_CALL][:1]
    return [next(checks) for _, checks in itertools.groupby(deciding, lambda check: check.metric)]


def _compared(result: Result, check: Check) -> list[str]:
    """Before, after, the change, and what it was compared with."""
    assert check.value is not None and check.against is not None
    if check.verdict == "over-limit":
        unit = METRICS[LIMITS[check.metric]].unit if check.metric in LIMITS else ""
        side = "over" if check.value > check.against else "under"
        limit = with_unit(check.against, unit)
        return ["", with_unit(round(check.value, 4), unit), f"{side} {limit}", plain(check.metric)]
    if check.ratio is None or check.metric not in QUANTITIES:
        # Such a figure may be the baseline's or the other side's, and its message says which.
        return [f"{check.against:.3g}", f"{check.value:.3g}", plain(check.metric), ""]
    other = _REFERENCES["stored"]
    if check.low is not None:  # Only pairs give an interval.
        other = plain(result.compared_with or _REFERENCES.get(result.reference, ""))
    quantity = QUANTITIES[check.metric]
    sides = [with_unit(rounded(side, quantity.unit), quantity.unit) for side in (check.against, check.value)]
    moved = f"{quantity.label} {change(check.ratio, check.low, check.high)}".strip()
    if check.floor and check.verdict == "pass" and check.ratio > 1 + (check.tolerance or 0):
        moved += f", under {with_unit(check.floor, quantity.unit)}"
    return [*sides, moved, other]


def memory_by_phase(results: Sequence[Result]) -> Table:
    rows = [["measurement", "memory", "baseline", *PHASES, "total", "kept", "committed"]]
    for result in results:
        label = result.label
        if result.memory:
            committed = list(result.memory.values())[-1].committed_mb
            rows.append([label, "RAM", number(result.idle_mb), *_growth_by_phase(result.memory), number(committed)])
        if result.vram:
            rows.append([label, "VRAM", "", *_growth_by_phase(result.vram), ""])
        if any(phase.shared_mb is not None for phase in result.vram.values()):
            shared = [number(result.vram[phase].shared_mb if phase in result.vram else None) for phase in PHASES]
            rows.append([label, "shared VRAM peak", "", *shared, "", "", ""])
    return rows


def _growth_by_phase(phases: Mapping[str, PhaseMemory | PhaseVram]) -> list[str]:
    """How far each phase raised the peak, then the total that those add up to, then what was kept."""
    cells = []
    highest = 0.0
    for phase in PHASES:
        if phase in phases:
            peak = max(highest, phases[phase].peak_mb)
            cells.append(f"+{number(round_mb(peak - highest))}")
            highest = peak
        else:
            cells.append("?")
    return [*cells, number(highest), number(list(phases.values())[-1].kept_mb)]


def sizes(scaling: Scaling) -> Table:
    values = [with_unit(value, METRICS[scaling.metric].unit) for value in scaling.values]
    values += ["skipped" for _ in scaling.skipped]
    return [["size", *map(str, scaling.sizes + scaling.skipped)], [plain(scaling.metric), *values]]


def audit(rows: Sequence[AuditRow]) -> Table:
    """A block for each stage."""
    counts = sorted({size for row in rows for size in row.median_ms})
    table: Table = []
    for stage, group in itertools.groupby(rows, lambda row: row.stage):
        if table:
            table.append([""])
        table.append([f"{stage}:", *map(str, counts), "exponent"])
        for row in group:
            times = [number(row.median_ms[size]) if size in row.median_ms else "-" for size in counts]
            table.append([row.topology, *times, "-" if row.exponent is None else f"{row.exponent:.2f}"])
    return table
