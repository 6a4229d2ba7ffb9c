"""One self-contained HTML page: no script, and nothing from the network."""

from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files

from ..judge.verdict import fails, is_red
from ..results import Operator, Result, Tensor
from ..units import number, size
from . import charts, choices, table, tuning
from .text import message, plain

_ROWS = 15


def html_report(all_results: Sequence[Result], not_gated: Mapping[str, str] = {}) -> str:
    results, rest = table.worth_a_row(table.labelled(all_results))
    # Failures that have one cause share the section of the first.
    sections = table.by_cause(results) + [[result] for result in results if not is_red(result)]
    parts = _overview(results, sections) if results else []
    parts += [f"<p>{escape(sentence)}</p>" for sentence in (*rest, *table.not_gated(not_gated))]
    parts += _choices(results)
    for index, (first, *others) in enumerate(sections):
        parts.append(f'<section id="m{index}">{_section(first)}</section>')
        if others:
            parts.append(f"<p>{escape(table.same_cause(others))}</p>")
    return document(f"ortperf: {table.headline(all_results)}", parts)


def _overview(results: Sequence[Result], sections: Sequence[Sequence[Result]]) -> list[str]:
    places = {id(result): index for index, section in enumerate(sections) for result in section}
    links = [f'<a href="#m{places[id(result)]}">{escape(result.label)}</a>' for result in results]
    rows = table.comparison(results, links, escape, _verdict)
    parts = [_markup_table(rows, "comparison")]
    if table.has_two_sides(rows):
        parts.append(f'<p class="muted">{table.ABOUT_COMPARISON}</p>')
    return parts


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


def _section(result: Result) -> str:
    facts = " · ".join(filter(None, [result.id, result.runtime, result.provider, result.machine]))
    parts = [f'<h2>{escape(result.label)}: {_verdict(result)}</h2><p class="muted">{_text(facts)}</p>']
    if said := message(result):
        parts.append(f"<pre>{escape(said)}</pre>")
    parts.append(f'<div class="charts">{_charts_of_the_change(result)}</div>')
    if figures := _on_this_machine(result):
        parts.append(_folded("On this machine", figures))
    for title, rows in _more_tables(result).items():
        if len(rows) > 1:
            parts.append(_folded(title, text_table(rows, "words")))
    if result.details and fails(result):
        parts.append(_folded("The explanation in full", _preformatted(result.details)))
    return "".join(parts)


def _charts_of_the_change(result: Result) -> str:
    drawn = ""
    if result.reference != "unchanged" or fails(result):
        drawn += charts.intervals(result.checks)
    drawn += charts.operator_bars(result.operator_changes)
    if result.scaling:
        drawn += charts.growth(result.scaling)
    return drawn


def _on_this_machine(result: Result) -> str:
    tables = [text_table([row[1:] for row in rows], "words") for rows in table.figures([result])]
    if not tables:
        return ""
    drawn = charts.latencies(result.quantiles_ms) + charts.memory(result.timeline)
    return f'<p class="muted">{table.ABOUT_FIGURES}</p>{"".join(tables)}<div class="charts">{drawn}</div>'


def _more_tables(result: Result) -> dict[str, table.Table]:
    tables = {"Memory by phase, in MB": table.memory_by_phase([result]), "Inputs": _inputs(result)}
    if result.scaling:
        tables["Sizes"] = table.sizes(result.scaling)
    if result.profile:
        tables["Slowest nodes"] = _nodes(result.profile.operators[:_ROWS])
    if result.profile and result.profile.peak:
        tables["Tensors at the peak (estimated)"] = _tensors(result.profile.peak.tensors[:_ROWS])
    return tables


def _inputs(result: Result) -> table.Table:
    rows = [[name, info.signature, info.why] for name, info in result.inputs.items()]
    return [["input", "type and shape", "why"], *rows]


def _nodes(operators: Sequence[Operator]) -> table.Table:
    rows = [[each.node, each.type, number(each.time_ms), f"{each.share:.1%}"] for each in operators]
    return [["node", "type", "profiled ms", "share"], *rows]


def _tensors(tensors: Sequence[Tensor]) -> table.Table:
    rows = [
        [each.name, each.producer or each.kind, f"{each.type}{each.shape}", size(each.bytes), f"{each.share:.1%}"]
        for each in tensors
    ]
    return [["tensor", "from", "shape", "size", "share"], *rows]


def _folded(title: str, markup: str) -> str:
    return f"<details><summary>{title}</summary>{markup}</details>"


def _text(text: str) -> str:
    return escape(plain(text))


def _verdict(result: Result) -> str:
    return f'<b class="{"error" if is_red(result) else result.verdict}">{result.verdict}</b>'


def text_table(rows: table.Table, style: str = "figures") -> str:
    return _markup_table([[_text(cell) for cell in row] for row in rows], style)


def _markup_table(rows: table.Table, style: str) -> str:
    """The cells are HTML, so their text must have been escaped."""
    head = "".join(f"<th>{cell}</th>" for cell in rows[0])
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows[1:])
    return (
        f'<div class="scroll"><table class="{style}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    )
