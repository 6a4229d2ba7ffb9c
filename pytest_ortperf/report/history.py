"""A baseline's history, as a table and as files."""

import json
import math
from collections.abc import Callable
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
        lines.append(f"{_title(entry)}: {_in_short(entry)}")
        if entry.steps:
            without_gaps = [row[:-1] for row in _steps(entry)]
            lines += terminal.indented(without_gaps, width, left=(0, 1))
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
            **_ratios_json(step),
            "intervals": _intervals_json(step),
            "not_compared": step.gap or None,
            "score": step.score,
        }
        for step in entry.steps
    ]
    return {
        "test": entry.test,
        "name": entry.name,
        "provider": entry.provider,
        "total": _ratios_json(_total(entry)),
        "gaps": entry.gaps,
        "intervals": _intervals_json(_total(entry)),
        "first_score": entry.first_score,
        "score": entry.score,
        "steps": steps,
    }


def _ratios_json(step: Step) -> dict[str, Any]:
    return {"infer": None} | {name: round(ratio, 4) for name, ratio in step.ratios.items()}


def _intervals_json(step: Step) -> dict[str, Any]:
    return {name: [round(end, 4) for end in _interval(step, name)] for name in step.ratios if name in step.margins}


def as_csv(history: History) -> str:
    rows = []
    for entry in history.entries:
        for step in [*entry.steps, _total(entry)]:
            where = [entry.test, entry.name, entry.provider, step.commit, step.date]
            rows += [[*where, *figures, step.gap, step.score] for figures in _csv_figures(step)]
    head = ["test", "name", "provider", "commit", "date", "metric", "ratio", "low", "high", "not_compared", "score"]
    return spreadsheets.as_csv(head, rows)


def _csv_figures(step: Step) -> list[list[Any]]:
    """The metric, the ratio and its interval, for each row. A step without ratios still has a row."""
    intervals = _intervals_json(step)
    rows = [[name, round(ratio, 4), *intervals.get(name, ["", ""])] for name, ratio in step.ratios.items()]
    return rows or [["", "", "", ""]]


def as_markdown(history: History) -> str:
    lines = ["## ortperf history", ""]
    for entry in history.entries:
        lines += [f"### {markdown.escaped(_title(entry))}", "", markdown.escaped(_in_short(entry)), ""]
        if entry.steps:
            rows = _steps(entry)
            lines += markdown.text_table(rows, left=range(len(rows[0])))
    lines += [f"Note: {note}.\n" for note in history.notes]
    return "\n".join(lines)


def as_html(history: History) -> str:
    body = [f'<p class="muted">Note: {escape(note)}.</p>' for note in history.notes]
    for entry in history.entries:
        steps = page.text_table(_steps(entry), "words") if entry.steps else ""
        drawn = charts.trend(entry.steps, _main(entry))
        body.append(
            f"<section><h2>{escape(_title(entry))}</h2><p>{escape(_in_short(entry))}</p>"
            f'<div class="charts">{drawn}</div>{steps}</section>'
        )
    return page.document("ortperf history", body)


WRITERS: dict[str, Callable[[History], str]] = {".json": as_json, ".csv": as_csv, ".md": as_markdown, ".html": as_html}


def _title(entry: EntryHistory) -> str:
    return plain(f"{entry.test} ({entry.name}, {entry.provider})")


def _main(entry: EntryHistory) -> str:
    return next((name for name in COSTS_OF_A_CALL if name in entry.total), "infer")


def _total(entry: EntryHistory) -> Step:
    """All of its steps as one."""
    gap = f"{plural(entry.gaps, 'step')} not wholly compared" if entry.gaps else ""
    return Step("total", "", entry.total, entry.margins, gap, score_before=entry.first_score, score=entry.score)


def _in_short(entry: EntryHistory) -> str:
    total = _total(entry)
    text = "no change since it was recorded"
    if entry.steps:
        name = _main(entry)
        change = f"{name} {_with_interval(total, name)}" if name in total.ratios else "unknown"
        text = f"{change} over {plural(len(entry.steps), 'step')}"
    if total.gap:
        text += f", with {total.gap}"
    if total.score is not None:
        text += f"; score {_scores(total)}"
    return text


def _steps(entry: EntryHistory) -> Table:
    main = _main(entry)
    others = [name for name in entry.total if name != main and ":" not in name]  # A colon marks one part of the work.
    is_scored = entry.first_score is not None
    head = ["commit", "date", f"{main} (95% interval)", *map(plain, others)]
    if is_scored:
        head.append("score")
    rows = [[*head, "not compared"]]
    for step in [*entry.steps, _total(entry)]:
        cells = [step.commit[:7] if step.date else step.commit, step.date, _with_interval(step, main)]
        cells += [_change(step, name) for name in others]
        if is_scored:
            cells.append(_scores(step))
        rows.append([*cells, plain(step.gap)])
    return rows


def _scores(step: Step) -> str:
    if step.score is None:
        return "none"
    return f"{step.score:g}" if step.score_before in (None, step.score) else f"{step.score_before:g} to {step.score:g}"


def _change(step: Step, name: str) -> str:
    return percent(step.ratios[name]) if name in step.ratios else "no ratio"


def _with_interval(step: Step, name: str) -> str:
    if name not in step.ratios or not step.margins.get(name):
        return _change(step, name)
    return f"{_change(step, name)} ({' to '.join(map(percent, _interval(step, name)))})"


def _interval(step: Step, name: str) -> tuple[float, float]:
    factor = math.exp(min(step.margins[name], 20))
    return step.ratios[name] / factor, step.ratios[name] * factor
