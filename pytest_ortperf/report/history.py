"""A baseline's history, as a table and as files."""

import json
import math
from collections.abc import Callable, Mapping
from html import escape
from typing import Any

from ..results import EntryHistory, History
from ..units import percent, plural
from . import charts, markdown, page, spreadsheets, terminal
from .table import Table
from .text import plain

_TIMES = ("infer", "decode", "throughput", "cpu")


def summary(history: History, width: int) -> list[str]:
    lines = []
    for entry in history.entries:
        lines.append(f"{_title(entry)}: {_total(entry)}")
        if entry.steps:
            rows = [row[:-1] for row in _steps(entry)]
            lines += [f"  {line}" for line in terminal.render(rows, width - 2, left=(0, 1))]
            lines += [f"  {step.commit[:11]}: {plain(step.gap)}" for step in entry.steps if step.gap] + [""]
    return [*lines, *(f"note: {note}" for note in history.notes)] or ["The baseline has no entry with a history."]


def as_json(history: History) -> str:
    def intervals(ratios: Mapping[str, float], margins: Mapping[str, float]) -> dict[str, Any]:
        return {
            name: [round(end, 4) for end in _interval(ratios[name], margins[name])]
            for name in ratios
            if name in margins
        }

    def figures(ratios: Mapping[str, float]) -> dict[str, Any]:
        return {"infer": None} | {name: round(ratio, 4) for name, ratio in ratios.items()}

    entries = [
        {"test": e.test, "name": e.name, "provider": e.provider, "total": figures(e.total), "gaps": e.gaps}
        | {"intervals": intervals(e.total, e.margins)}
        | {
            "steps": [
                {"commit": s.commit, "date": s.date, **figures(s.ratios)}
                | {"intervals": intervals(s.ratios, s.margins), "not_compared": s.gap or None}
                for s in e.steps
            ]
        }
        for e in history.entries
    ]
    return json.dumps({"entries": entries, "notes": history.notes}, indent=1) + "\n"


def as_csv(history: History) -> str:
    rows = []
    for entry in history.entries:
        steps = [(step.commit, step.date, step.ratios, step.margins, step.gap) for step in entry.steps]
        for commit, date, ratios, margins, gap in [*steps, ("total", "", entry.total, entry.margins, _gaps(entry))]:
            for name in ratios or [""]:
                ends = _interval(ratios[name], margins[name]) if name in margins else ()
                figures = [round(value, 4) for value in ([ratios[name], *ends] if name else [])]
                rows.append(
                    [entry.test, entry.name, entry.provider, commit, date, name, *[*figures, "", "", ""][:3], gap]
                )
    head = ["test", "name", "provider", "commit", "date", "metric", "ratio", "low", "high", "not_compared"]
    return spreadsheets.as_csv(head, rows)


def as_markdown(history: History) -> str:
    lines = ["## ortperf history", ""]
    for entry in history.entries:
        lines += [f"### {markdown.escaped(_title(entry))}", "", markdown.escaped(_total(entry)), ""]
        if entry.steps:
            head, *rows = [[markdown.escaped(cell) for cell in row] for row in _steps(entry)]
            lines += [*(f"| {' | '.join(row)} |" for row in (head, [":--"] * len(head), *rows)), ""]
    return "\n".join([*lines, *(f"Note: {note}.\n" for note in history.notes)])


def as_html(history: History) -> str:
    body = [f'<p class="muted">Note: {escape(note)}.</p>' for note in history.notes]
    for entry in history.entries:
        steps = (
            page.markup_table([[escape(cell) for cell in row] for row in _steps(entry)], "words") if entry.steps else ""
        )
        body.append(
            f"<section><h2>{escape(_title(entry))}</h2><p>{escape(_total(entry))}</p>"
            f'<div class="charts">{charts.trend(entry.steps, _main(entry))}</div>{steps}</section>'
        )
    return page.document("ortperf history", body)


WRITERS: dict[str, Callable[[History], str]] = {".json": as_json, ".csv": as_csv, ".md": as_markdown, ".html": as_html}


def _title(entry: EntryHistory) -> str:
    return plain(f"{entry.test} ({entry.name}, {entry.provider})")


def _main(entry: EntryHistory) -> str:
    return next((name for name in _TIMES if name in entry.total), "infer")


def _gaps(entry: EntryHistory) -> str:
    return f"{plural(entry.gaps, 'step')} not wholly compared" if entry.gaps else ""


def _total(entry: EntryHistory) -> str:
    if not entry.steps:
        return "no change since it was recorded"
    name = _main(entry)
    total = f"{name} {_shown(entry.total, entry.margins, name)}" if name in entry.total else "unknown"
    return f"{total} over {plural(len(entry.steps), 'step')}" + (f", with {_gaps(entry)}" if entry.gaps else "")


def _steps(entry: EntryHistory) -> Table:
    main = _main(entry)
    others = [name for name in entry.total if name != main and ":" not in name]

    def row(ratios: Mapping[str, float], margins: Mapping[str, float]) -> list[str]:
        return [_shown(ratios, margins, main), *(_shown(ratios, {}, name) for name in others)]

    return [
        ["commit", "date", f"{main} (95% interval)", *map(plain, others), "not compared"],
        *([s.commit[:7] if s.date else s.commit, s.date, *row(s.ratios, s.margins), plain(s.gap)] for s in entry.steps),
        ["total", "", *row(entry.total, entry.margins), _gaps(entry)],
    ]


def _shown(ratios: Mapping[str, float], margins: Mapping[str, float], name: str) -> str:
    if name not in ratios:
        return "no ratio"
    ends = " to ".join(map(percent, _interval(ratios[name], margins[name]))) if margins.get(name) else ""
    return percent(ratios[name]) + (f" ({ends})" if ends else "")


def _interval(ratio: float, margin: float) -> tuple[float, float]:
    return ratio * math.exp(-min(margin, 20)), ratio * math.exp(min(margin, 20))
