"""The tables that every format shows, as rows of text."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..judge.verdict import WORST_FIRST
from ..metrics import COLUMNS, METRICS, QUANTITIES
from ..results import PHASES, AuditRow, Check, Result
from ..units import number, percent, round_mb
from .text import plain

Table = list[list[str]]  # the first row holds the headers

UNITS = "times in ms, memory in MB"


def failures_first(results: Sequence[Result]) -> list[Result]:
    return sorted(results, key=lambda result: WORST_FIRST.index(result.verdict))


def labels(results: Sequence[Result]) -> list[str]:
    """As short as still tells the measurements apart."""

    def label(result: Result, test: str) -> str:
        obvious = per_test[result.id] == 1 and (result.name == "model" or result.name in test)
        return plain(test if obvious else f"{test} ({result.name})")

    per_test = Counter(result.id for result in results)
    short = [label(result, result.id.partition("::")[2] or result.id) for result in results]
    uses = Counter(short)
    return [text if uses[text] == 1 else label(result, result.id) for text, result in zip(short, results)]


def overview(results: Sequence[Result]) -> Table:
    def shown(name: str) -> bool:
        if METRICS[name].needs:
            return any(getattr(result, name) is not None for result in results)
        return name != "vram_mb" or any(result.on_device for result in results)

    columns = {head: name for head, name in COLUMNS.items() if shown(name)}
    rows = [["measurement", "verdict", *columns, "change"]]
    for label, result in zip(labels(results), results):
        figures = [
            "-"
            if (result.scaling and result.runs is None)
            or (name == "vram_mb" and not result.on_device)
            or (METRICS[name].needs and getattr(result, name) is None)
            else number(getattr(result, name))
            for name in columns.values()
        ]
        rows.append([label, result.verdict, *figures, change(result)])
    return rows


def change(result: Result) -> str:
    """The change that decided the verdict, or else that of inference, and what it was measured against."""
    if result.scaling:
        return f"exponent {result.scaling.exponent:.2f}"
    relative = [check for check in result.checks if check.tolerance is not None and check.ratio is not None]
    telling = [check for check in relative if check.verdict == result.verdict != "pass"]
    if result.reference != "unchanged":
        telling += [check for check in relative if check.metric in ("infer", "decode", "throughput", "cpu")]
    against = result.reference + (", unchecked" if result.unchecked else "")
    if not telling:
        return "-" if against == "none" else against
    return f"{_ratio(telling[0])} {against}"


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
            committed = number(getattr(last, "committed_mb", None)) if idle is not None else "-"
            start = "-" if idle is None else number(idle)
            rows.append([label, kind, start, *growth, number(highest), number(last.kept_mb), committed])
        if any(phase.shared_mb is not None for phase in result.vram.values()):
            shared = [number(result.vram[phase].shared_mb if phase in result.vram else None) for phase in PHASES]
            rows.append([label, "shared VRAM peak", "-", *shared, "-", "-", "-"])
    return rows


def inputs(result: Result) -> Table:
    listed = [[plain(name), plain(info.signature), plain(info.why)] for name, info in result.inputs.items()]
    return [["input", "type and shape", "why"], *listed]


def sizes(result: Result) -> Table:
    assert result.scaling
    scaling = result.scaling
    figures = [f"{number(value)} {METRICS[scaling.metric].unit}" for value in scaling.values]
    return [
        ["size", *map(str, scaling.sizes + scaling.skipped)],
        [plain(scaling.metric), *figures, *["skipped"] * len(scaling.skipped)],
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


def _ratio(check: Check) -> str:
    assert check.ratio is not None
    what = QUANTITIES[check.metric].label if check.metric in QUANTITIES else plain(check.metric)
    return f"{what} {f'{check.ratio:.1f}x' if check.ratio >= 3 else percent(check.ratio)}".strip()
