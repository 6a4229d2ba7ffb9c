"""A report for a pull request or a job summary."""

import re
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from ..judge.verdict import is_red
from ..results import Result
from . import choices, table, tuning
from .text import message, told_once


def markdown_report(all_results: Sequence[Result], not_gated: Mapping[str, str] = {}) -> str:
    results, rest = table.worth_a_row(table.labelled(all_results))
    lines = [f"## ortperf: {table.headline(all_results)}", "", *_overview(results)]
    for sentence in (*rest, *table.not_gated(not_gated)):
        lines += [escaped(sentence), ""]
    told: dict[str, str] = {}
    for first, *others in table.by_cause(results):
        lines += [f"### {escaped(first.label)} failed: {first.verdict}", "", *_block(message(told_once(first, told)))]
        if others:
            lines += [escaped(table.same_cause(others)), ""]
    lines += text_table(choices.ranking(results), choices.TEXT_COLUMNS)
    for result in results:
        if result.tuning:
            lines += _tuning(result)
    for result in results:
        if not is_red(result) and (said := message(replace(result, notes=[]))):
            lines += [f"### {escaped(result.label)}: {result.verdict}", "", *_block(said)]
    if notes := table.notes(results):
        lines += ["### Notes", "", *_block("\n".join(notes))]
    if figures := table.figures(results):
        lines += ["### On this machine", "", escaped(table.ABOUT_FIGURES), ""]
        for rows in figures:
            lines += text_table(rows, left=(0,))
    return "\n".join(lines)


def _overview(results: Sequence[Result]) -> list[str]:
    def verdict(result: Result) -> str:
        return f"**{result.verdict}**" if is_red(result) else result.verdict

    rows = table.comparison(results, [escaped(result.label) for result in results], escaped, verdict)
    lines = _table(rows, left=(0, 1, 4, 5))
    return [*lines, table.ABOUT_COMPARISON, ""] if table.has_two_sides(rows) else lines


def _tuning(result: Result) -> list[str]:
    lines = [f"### {escaped(tuning.headline(result))}", "", *text_table(tuning.rows(result), tuning.TEXT_COLUMNS)]
    if advice := tuning.advice(result):
        lines += _block("\n".join(advice))
    return lines


def escaped(name: str) -> str:
    """Escaped so that it forms no markup, link, mention or table cell."""
    # An underscore inside a word makes no emphasis, so it stays as it is.
    text = re.sub(r"[\\`*\[\]#~!$]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"\\{match[0]}", name)
    # A backslash does not stop HTML, mentions, automatic links or :emoji:, so those get entities.
    return re.sub(r"&|[<>|@]|:(?=//)|(?<!:):(?=[\w+-]+:(?!:))|(?<=www)\.", lambda match: f"&#{ord(match[0])};", text)


def text_table(rows: table.Table, left: Collection[int]) -> list[str]:
    return _table([list(map(escaped, row)) for row in rows], left)


def _table(rows: table.Table, left: Collection[int]) -> list[str]:
    head, *body = rows
    rule = [":--" if at in left else "--:" for at in range(len(head))]
    return [*(f"| {' | '.join(row)} |" for row in (head, rule, *body)), ""] if body else []


def _block(text: str) -> list[str]:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return [f"{fence}text", text, fence, ""]
