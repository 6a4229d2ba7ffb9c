"""The tables that every format shows, as rows of text."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..judge.verdict import FAILING, WORST_FIRST, is_red
from ..metrics import COLUMNS, LIMITS, METRICS, QUANTITIES
from ..results import PHASES, AuditRow, Check, Result
from ..units import change, number, round_mb, rounded, with_unit
from .text import plain

Table = list[list[str]]  # the first row holds the headers

COMPARISON = ("measurement", "verdict", "before", "after", "change", "compared with")
ABOUT_COMPARISON = (
    "Before and after are the two sides of one comparison. Times in it are mostly the best CPU time of a call. "
    "The margin is half of the 95% interval. A twin is the old model's graph, with random weights."
)
ABOUT_FIGURES = "These are of today's side alone, in wall time. Limits are held against them."
_CALLS = ("infer", "decode", "throughput", "cpu")
_REFERENCES = {"twin": "its twin", "model": "another model", "commit": "its old commit", "stored": "stored figures"}


def failures_first(results: Sequence[Result]) -> list[Result]:
    return sorted(results, key=lambda result: (not is_red(result), WORST_FIRST.index(result.verdict)))


def headline(results: Sequence[Result]) -> str:
    """Such as "2 failed (1 regressed, 1 inconclusive), 3 passed (1 new)"."""
    parts = []
    for word, red in (("failed", True), ("passed", False)):
        counts = Counter(result.verdict for result in failures_first(results) if is_red(result) == red)
        kinds = ", ".join(f"{count} {verdict}" for verdict, count in counts.items() if verdict != "pass")
        parts += [f"{counts.total()} {word}" + f" ({kinds})" * bool(kinds)] * bool(counts)
    return ", ".join(parts) or "nothing was measured"


def labels(results: Sequence[Result]) -> list[str]:
    """As short as still tells the measurements apart."""

    def label(result: Result, test: str) -> str:
        obvious = per_test[result.id] == 1 and (result.name == "model" or result.name in test)
        return plain(test if obvious else f"{test} ({result.name})")

    per_test = Counter(result.id for result in results)
    short = [label(result, result.id.partition("::")[2] or result.id) for result in results]
    uses = Counter(short)
    return [text if uses[text] == 1 else label(result, result.id) for text, result in zip(short, results)]


def comparison(result: Result) -> Table:
    """The rows of one result, without its label: one for each kind of check that decided, or else for its calls."""
    rows = [_compared(result, check) for check in _telling(result)]
    if result.scaling:
        rows = [row for row in rows if row[2]] or [["", "", f"exponent {result.scaling.exponent:.2f}", ""]]
    elif result.unchecked:
        rows.append(["", "", "partly unchecked" if rows else "unchecked", ""])
    elif not rows:
        uncompared = {("unchanged", result.verdict): "unchanged", ("none", "pass"): "limits only"}
        rows = [["", "", uncompared.get((result.reference, result.verdict), ""), ""]]
    return [[verdict, *row] for verdict, row in itertools.zip_longest([result.verdict], rows, fillvalue="")]


def figures(results: Sequence[Result], names: Sequence[str]) -> list[Table]:
    """A table for each kind of figure, with only the measurements that have some."""
    tables = []
    for title in dict.fromkeys(METRICS[name].table for name in COLUMNS.values()):
        columns = {head: name for head, name in COLUMNS.items() if METRICS[name].table == title}
        rows = [[label, *(_figure(result, name) for name in columns.values())] for label, result in zip(names, results)]
        if rows := [row for row, result in zip(rows, results) if any(row[1:]) and result.runs is not None]:
            used = [at for at, cells in enumerate(zip(*rows)) if any(cells)]
            tables.append([[row[at] for at in used] for row in ([title, *columns], *rows)])
    return tables


def _figure(result: Result, name: str) -> str:
    value, metric = getattr(result, name), METRICS[name]
    if (metric.needs and value is None) or (name == "vram_mb" and not result.on_device):
        return ""
    return with_unit(value, metric.unit)


def _telling(result: Result) -> list[Check]:
    known = [check for check in result.checks if check.value is not None and check.against is not None]
    verdicts = FAILING if result.verdict in FAILING else (result.verdict,)
    telling = [check for check in known if check.verdict in verdicts and check.verdict != "pass"]
    if not telling and result.reference != "unchanged":
        telling = [check for check in known if check.metric in _CALLS][:1]
    return [next(checks) for _, checks in itertools.groupby(telling, lambda check: check.metric)]


def _compared(result: Result, check: Check) -> list[str]:
    assert check.value is not None and check.against is not None
    if check.verdict == "over-limit":
        unit = METRICS[LIMITS[check.metric]].unit if check.metric in LIMITS else ""
        where = "over" if check.value > check.against else "under"
        limit = with_unit(check.against, unit)
        return ["", with_unit(round(check.value, 4), unit), f"{where} {limit}", plain(check.metric)]
    paired = result.compared_with or _REFERENCES.get(result.reference, "")
    other = plain(paired if check.low is not None else _REFERENCES["stored"])
    if check.ratio is None or check.metric not in QUANTITIES:
        return [f"{check.against:.3g}", f"{check.value:.3g}", plain(check.metric), _REFERENCES["stored"]]
    quantity = QUANTITIES[check.metric]
    sides = [with_unit(rounded(side, quantity.unit), quantity.unit) for side in (check.against, check.value)]
    return [*sides, f"{quantity.label} {change(check.ratio, check.low, check.high)}".strip(), other]


def memory_by_phase(results: Sequence[Result]) -> Table:
    """Each phase's growth is how far it raised the peak, so the three add up to the total."""
    rows = [["measurement", "memory", "baseline", *PHASES, "total", "kept", "committed"]]
    for label, result in zip(labels(results), results):
        for kind, phases, idle in (("RAM", result.memory, result.idle_mb), ("VRAM", result.vram, None)):
            if not phases:
                continue
            highest, growth = 0.0, []
            for phase in PHASES:
                peak = max(highest, phases[phase].peak_mb) if phase in phases else highest
                growth.append(f"+{number(round_mb(peak - highest))}" if phase in phases else "?")
                highest = peak
            last: Any = list(phases.values())[-1]
            committed = number(getattr(last, "committed_mb", None)) if idle is not None else ""
            start = "" if idle is None else number(idle)
            rows.append([label, kind, start, *growth, number(highest), number(last.kept_mb), committed])
        if any(phase.shared_mb is not None for phase in result.vram.values()):
            shared = [number(result.vram[phase].shared_mb if phase in result.vram else None) for phase in PHASES]
            rows.append([label, "shared VRAM peak", "", *shared, "", "", ""])
    return rows


def inputs(result: Result) -> Table:
    listed = [[plain(name), plain(info.signature), plain(info.why)] for name, info in result.inputs.items()]
    return [["input", "type and shape", "why"], *listed]


def sizes(result: Result) -> Table:
    assert result.scaling
    scaling = result.scaling
    values = [f"{number(value)} {METRICS[scaling.metric].unit}" for value in scaling.values]
    return [
        ["size", *map(str, scaling.sizes + scaling.skipped)],
        [plain(scaling.metric), *values, *["skipped"] * len(scaling.skipped)],
    ]


def audit(rows: Sequence[AuditRow]) -> Table:
    """A block for each stage."""
    counts = sorted({size for row in rows for size in row.median_ms})
    table: Table = []
    for stage, group in itertools.groupby(rows, lambda row: row.stage):
        table += [*([[""]] if table else []), [f"{stage}:", *map(str, counts), "exponent"]]
        for row in group:
            times = [number(row.median_ms[size]) if size in row.median_ms else "-" for size in counts]
            table.append([row.topology, *times, "-" if row.exponent is None else f"{row.exponent:.2f}"])
    return table
