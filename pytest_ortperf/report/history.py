"""A baseline's history, as a table and as files."""

import json
import math
from collections.abc import Callable, Mapping
from html import escape
from typing import Any

from ..metrics import COSTS_OF_A_CALL
from ..results import EntryHistory, History, Step
from ..units import percent, plural
from . import charts, markdown, page, spreadsheets, terminal
from .table import Table
from .text import plain


def summary(history: History, width: int) -> list[str]:
    lines = []
    for entry in history.entries:
        lines.append(f"{_title(entry)}: {_total(entry)}")
        if entry.steps:
            without_gaps = [row[:-1] for row in _steps(entry)]
            lines += [f"  {line}" for line in terminal.render(without_gaps, width - 2, left=(0, 1))]
            lines += [f"  {step.commit[:11]}: {plain(step.gap)}" for step in entry.steps if step.gap]
            lines.append("")
    lines += [f"note: {note}" for note in history.notes]
    return lines or ["The baseline has no entry with a history."]


def as_json(history: History) -> str:
    entries = [_entry_json(entry) for entry in history.entries]
    return json.dumps({"entries": entries, "notes": history.notes}, indent=1) + "\n"


def _entry_json(entry: EntryHistory) -> dict[str, Any]:
    steps = [
        {
            "commit": step.commit,
            "date": step.date,
            **_ratios_json(step.ratios),
            "intervals": _intervals_json(step.ratios, step.margins),
            "not_compared": step.gap or None,
            "score": step.score,
        }
        for step in entry.steps
    ]
    return {
        "test": entry.test,
        "name": entry.name,
        "provider": entry.provider,
        "total": _ratios_json(entry.total),
        "gaps": entry.gaps,
        "intervals": _intervals_json(entry.total, entry.margins),
        "first_score": entry.first_score,
        "score": entry.score,
        "steps": steps,
    }


def _ratios_json(ratios: Mapping[str, float]) -> dict[str, Any]:
    return {"infer": None} | {name: round(ratio, 4) for name, ratio in ratios.items()}


def _intervals_json(ratios: Mapping[str, float], margins: Mapping[str, float]) -> dict[str, Any]:
    known = [name for name in ratios if name in margins]
    return {name: [round(end, 4) for end in _interval(ratios[name], margins[name])] for name in known}


def as_csv(history: History) -> str:
    rows = []
    for entry in history.entries:
        total = Step("total", "", entry.total, entry.margins, _gaps(entry), score=entry.score)
        for step in [*entry.steps, total]:
            where = [entry.test, entry.name, entry.provider, step.commit, step.date]
            rows += [[*where, *figures, step.gap, step.score] for figures in _csv_figures(step)]
    head = ["test", "name", "provider", "commit", "date", "metric", "ratio", "low", "high", "not_compared", "score"]
    return spreadsheets.as_csv(head, rows)


def _csv_figures(step: Step) -> list[list[Any]]:
    """The metric, the ratio and its interval, for each row. A step without ratios still has a row."""
    intervals = _intervals_json(step.ratios, step.margins)
    rows = [[name, round(ratio, 4), *intervals.get(name, ["", ""])] for name, ratio in step.ratios.items()]
    return rows or [["", "", "", ""]]


def as_markdown(history: History) -> str:
    lines = ["## ortperf history", ""]
    for entry in history.entries:
        lines += [f"### {markdown.escaped(_title(entry))}", "", markdown.escaped(_total(entry)), ""]
        if entry.steps:
            rows = _steps(entry)
            lines += markdown.text_table(rows, left=range(len(rows[0])))
    lines += [f"Note: {note}.\n" for note in history.notes]
    return "\n".join(lines)


def as_html(history: History) -> str:
    body = [f'<p class="muted">Note: {escape(note)}.</p>' for note in history.notes]
    for entry in history.entries:
        steps = page.text_table(_steps(entry), "words") if entry.steps else ""
        drawn = charts.trend(entry.steps, _main(entry)) + charts.scores(entry.first_score, entry.steps)
        body.append(
            f"<section><h2>{escape(_title(entry))}</h2><p>{escape(_total(entry))}</p>"
            f'<div class="charts">{drawn}</div>{steps}</section>'
        )
    return page.document("ortperf history", body)


WRITERS: dict[str, Callable[[History], str]] = {".json": as_json, ".csv": as_csv, ".md": as_markdown, ".html": as_html}


def _title(entry: EntryHistory) -> str:
    return plain(f"{entry.test} ({entry.name}, {entry.provider})")


def _main(entry: EntryHistory) -> str:
    return next((name for name in COSTS_OF_A_CALL if name in entry.total), "infer")


def _gaps(entry: EntryHistory) -> str:
    return f"{plural(entry.gaps, 'step')} not wholly compared" if entry.gaps else ""


def _total(entry: EntryHistory) -> str:
    if not entry.steps:
        return "no change since it was recorded" + ("" if entry.score is None else f"; score {entry.score:g}")
    name = _main(entry)
    total = f"{name} {_shown(entry.total, entry.margins, name)}" if name in entry.total else "unknown"
    text = f"{total} over {plural(len(entry.steps), 'step')}"
    if entry.gaps:
        text += f", with {_gaps(entry)}"
    if entry.score is not None:
        text += f"; score {_scores(entry.first_score, entry.score)}"
    return text


def _steps(entry: EntryHistory) -> Table:
    main = _main(entry)
    others = [name for name in entry.total if name != main and ":" not in name]  # A colon marks one part of the work.
    is_scored = entry.first_score is not None

    def row(commit: str, step: Step) -> list[str]:
        cells = [commit, step.date, _shown(step.ratios, step.margins, main)]
        cells += [_shown(step.ratios, {}, name) for name in others]
        if is_scored:
            cells.append(_scores(step.score_before, step.score))
        return [*cells, plain(step.gap)]

    head = ["commit", "date", f"{main} (95% interval)", *map(plain, others)]
    if is_scored:
        head.append("score")
    total = Step("", "", entry.total, entry.margins, _gaps(entry), score_before=entry.first_score, score=entry.score)
    steps = [row(step.commit[:7] if step.date else step.commit, step) for step in entry.steps]
    return [[*head, "not compared"], *steps, row("total", total)]


def _scores(before: float | None, after: float | None) -> str:
    if after is None:
        return "none"
    return f"{after:g}" if before in (None, after) else f"{before:g} to {after:g}"


def _shown(ratios: Mapping[str, float], margins: Mapping[str, float], name: str) -> str:
    if name not in ratios:
        return "no ratio"
    ends = " to ".join(map(percent, _interval(ratios[name], margins[name]))) if margins.get(name) else ""
    return percent(ratios[name]) + (f" ({ends})" if ends else "")


def _interval(ratio: float, margin: float) -> tuple[float, float]:
    return ratio * math.exp(-min(margin, 20)), ratio * math.exp(min(margin, 20))
