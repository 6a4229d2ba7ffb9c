"""A report for a pull request or a job summary."""

import re
from collections.abc import Collection, Sequence

from ..judge.verdict import is_red
from ..results import Result
from . import choices, table
from .text import message


def markdown_report(results: Sequence[Result]) -> str:
    results = table.failures_first(results)
    named = list(zip(labels := table.labels(results), results))
    lines, rows = [f"## ortperf: {table.headline(results)}", ""], [list(table.COMPARISON)]
    for label, result in named:
        (verdict, *first), *more = [list(map(escaped, row)) for row in table.comparison(result)]
        rows += [[escaped(label), f"**{verdict}**" if is_red(result) else verdict, *first], *(["", *r] for r in more)]
    lines += _table(rows, left=(0, 1, 4, 5))
    lines += [table.ABOUT_COMPARISON, ""] * any(row[2] for row in rows[1:])
    for label, result in named:
        if is_red(result):
            lines += [f"### {escaped(label)} failed: {result.verdict}", "", *_block(message(result))]
    lines += _side_by_side(choices.ranking(results))
    for result in (result for result in results if result.tuning):
        lines += [f"### {escaped(choices.tuning_headline(result))}", "", *_side_by_side(choices.trials(result))]
        lines += _block("\n".join(advice)) if (advice := choices.tuning_advice(result)) else []
    for label, result in named:
        if not is_red(result) and (said := message(result)):
            lines += [f"### {escaped(label)}: {result.verdict}", "", *_block(said)]
    if figures := table.figures(results, labels):
        lines += ["### On this machine", "", table.ABOUT_FIGURES, ""]
        lines += [line for rows in figures for line in _table([list(map(escaped, row)) for row in rows], left=(0,))]
    return "\n".join(lines)


def escaped(name: str) -> str:
    """Escaped so that it forms no markup, link, mention or table cell."""
    escaped = re.sub(r"[\\`*\[\]#~!$]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"\\{match[0]}", name)
    return re.sub(r"&|[<>|@]|:(?=//)|(?<!:):(?=[\w+-]+:(?!:))|(?<=www)\.", lambda match: f"&#{ord(match[0])};", escaped)


def text_table(rows: table.Table, left: Collection[int]) -> list[str]:
    return _table([list(map(escaped, row)) for row in rows], left)


def _side_by_side(rows: table.Table) -> list[str]:
    return text_table(rows, left=(0, 1, 6))


def _table(rows: table.Table, left: Collection[int]) -> list[str]:
    head, *body = rows
    rule = [":--" if at in left else "--:" for at in range(len(head))]
    return [*(f"| {' | '.join(row)} |" for row in (head, rule, *body)), ""] if body else []


def _block(text: str) -> list[str]:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return [f"{fence}text", text, fence, ""]
