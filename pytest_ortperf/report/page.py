"""One self-contained HTML page: no script, and nothing from the network."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files

from ..judge.verdict import fails, is_red
from ..results import Result
from ..units import number, size
from . import charts, choices, table, tuning
from .text import message, plain

_ROWS = 15


def html_report(results: Sequence[Result]) -> str:
    results = table.failures_first(results)
    named, rows = list(enumerate(zip(table.labels(results), results))), [list(table.COMPARISON)]
    for index, (label, result) in named:
        (_, *first), *more = [list(map(escape, row)) for row in table.comparison(result)]
        rows += [[f'<a href="#m{index}">{escape(label)}</a>', _verdict(result), *first], *(["", *row] for row in more)]
    about = [f'<p class="muted">{table.ABOUT_COMPARISON}</p>'] * any(row[2] for row in rows[1:])
    sections = [_section(index, *each) for index, each in named]
    body = [markup_table(rows, "comparison"), *about, *_choices(results), *sections]
    return document(f"ortperf: {table.headline(results)}", body)


def _choices(results: Sequence[Result]) -> list[str]:
    parts = [_table_with_chart(choices.ranking(results), charts.trade_off(choices.time_and_ram(results)))]
    for result in results:
        if not result.tuning:
            continue
        if result.tuning.throughput:
            chart = charts.throughput(result.tuning.throughput)
        else:
            chart = charts.trade_off(tuning.time_and_ram(result.tuning))
        parts += [f"<h2>{escape(tuning.headline(result))}</h2>", _table_with_chart(tuning.rows(result), chart)]
        if advice := tuning.advice(result):
            parts.append(_preformatted(advice))
    return parts


def _table_with_chart(rows: table.Table, chart: str) -> str:
    return f'{text_table(rows)}<div class="charts">{chart}</div>' if len(rows) > 1 else ""


def _preformatted(lines: Sequence[str]) -> str:
    return "<pre>" + "\n".join(map(_text, lines)) + "</pre>"


def document(title: str, body: Sequence[str]) -> str:
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">",
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title>",
            f"<style>{files(__package__).joinpath('page.css').read_text(encoding='utf-8')}</style></head><body>",
            f"<h1>{title}</h1>",
            *body,
            "</body></html>\n",
        ]
    )


def _section(index: int, label: str, result: Result) -> str:
    facts = " · ".join(filter(None, [result.id, result.runtime, result.provider, result.machine]))
    said = message(result)
    compared = [
        charts.intervals(result.checks) if result.reference != "unchanged" or fails(result) else "",
        charts.operator_bars(result.operator_changes),
        charts.growth(result.scaling) if result.scaling else "",
    ]
    # Beside "before", "after" is from the pairs, whose sides share a CPU.
    alone = result.latencies.get("alone" if "before" in result.latencies else "after", [])
    here = [
        markup_table([list(map(escape, row[1:])) for row in rows], "words") for rows in table.figures([result], [label])
    ]
    here += [f'<div class="charts">{charts.latencies(alone)}{charts.memory(result.timeline)}</div>'] * bool(here)
    tables = {"Memory by phase, in MB": table.memory_by_phase([result]), "Inputs": table.inputs(result)}
    if result.scaling:
        tables["Sizes"] = table.sizes(result)
    if profile := result.profile:
        rows = [[o.node, o.type, number(o.time_ms), f"{o.share:.1%}"] for o in profile.operators[:_ROWS]]
        tables["Slowest nodes"] = [["node", "type", "profiled ms", "share"], *rows]
        tensors = profile.peak.tensors[:_ROWS] if profile.peak else []
        rows = [[t.name, t.producer or t.kind, f"{t.type}{t.shape}", size(t.bytes), f"{t.share:.1%}"] for t in tensors]
        tables["Tensors at the peak (estimated)"] = [["tensor", "from", "shape", "size", "share"], *rows]
    folded = [_folded("On this machine", f'<p class="muted">{table.ABOUT_FIGURES}</p>{"".join(here)}')] * bool(here)
    folded += [
        _folded(title, markup_table([[_text(cell) for cell in row] for row in rows], "words"))
        for title, rows in tables.items()
        if rows[1:]
    ]
    if result.details and fails(result):
        details = "\n".join(map(_text, result.details))
        folded.append(_folded("The explanation in full", f"<pre>{details}</pre>"))
    return (
        f'<section id="m{index}"><h2>{escape(label)}: {_verdict(result)}</h2><p class="muted">{_text(facts)}</p>'
        + (f"<pre>{escape(said)}</pre>" if said else "")
        + f'<div class="charts">{"".join(compared)}</div>{"".join(folded)}</section>'
    )


def _folded(title: str, markup: str) -> str:
    return f"<details><summary>{title}</summary>{markup}</details>"


def _text(text: str) -> str:
    return escape(plain(text))


def _verdict(result: Result) -> str:
    return f'<b class="{"error" if is_red(result) else result.verdict}">{result.verdict}</b>'


def text_table(rows: table.Table, style: str = "figures") -> str:
    return markup_table([[_text(cell) for cell in row] for row in rows], style)


def markup_table(rows: table.Table, style: str = "figures") -> str:
    head = "".join(f"<th>{cell}</th>" for cell in rows[0])
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows[1:])
    return (
        f'<div class="scroll"><table class="{style}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    )
