"""A report for a pull request or a job summary."""

import re
from collections import Counter
from collections.abc import Sequence

from ..judge.verdict import fails
from ..results import Result
from . import choices, table
from .text import message


def headline(results: Sequence[Result]) -> str:
    counts = Counter(result.verdict for result in table.failures_first(results))
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.items()) or "nothing was measured"


def markdown_report(results: Sequence[Result]) -> str:
    results = table.failures_first(results)
    named = list(zip(table.labels(results), results))
    lines = [f"## ortperf: {headline(results)}", ""]
    for label, result in named:
        if fails(result):
            lines += [f"### {escaped(label)}: {result.verdict}", "", *_block(message(result))]
    if results:
        head, *rows = table.overview(results)
        rule = [":--", ":--", *["--:"] * (len(head) - 3), ":--"]
        rows = [
            [escaped(name), f"**{verdict}**" if fails(r) else verdict, *rest[:-1], escaped(rest[-1])]
            for (name, verdict, *rest), r in zip(rows, results)
        ]
        lines += [f"| {' | '.join(row)} |" for row in (head, rule, *rows)]
        lines += ["", f"All {table.UNITS}.", ""]
    lines += _side_by_side(choices.ranking(results))
    for result in (result for result in results if result.tuning):
        lines += [f"### {escaped(choices.tuning_headline(result))}", "", *_side_by_side(choices.trials(result))]
        lines += _block("\n".join(advice)) if (advice := choices.tuning_advice(result)) else []
    for label, result in named:
        if not fails(result) and (said := message(result)):
            lines += [f"{escaped(label)}: {result.verdict}", "", *_block(said)]
    return "\n".join(lines)


def escaped(name: str) -> str:
    """Escaped so that it forms no markup, link, mention or table cell."""
    escaped = re.sub(r"[\\`*\[\]#~!$]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"\\{match[0]}", name)
    return re.sub(r"&|[<>|@]|:(?=//)|(?<!:):(?=[\w+-]+:(?!:))|(?<=www)\.", lambda match: f"&#{ord(match[0])};", escaped)


def _side_by_side(rows: table.Table) -> list[str]:
    head, *body = [list(map(escaped, row)) for row in rows]
    rule = [":--", ":--", *["--:"] * (len(head) - 3), ":--"]
    return [*(f"| {' | '.join(row)} |" for row in (head, rule, *body)), ""] if body else []


def _block(text: str) -> list[str]:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return [f"{fence}text", text, fence, ""]
