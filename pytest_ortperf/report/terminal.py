"""The summary, as lines for a terminal of a given width."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from ..judge.verdict import FAILING, UNDECIDED, is_red
from ..results import AuditRow, Result, Scaling
from . import choices, table, tuning
from .columns import lay_out
from .text import findings, next_step, plain

_RED, _GREEN, _YELLOW = 31, 32, 33
_COLOURS = dict.fromkeys(FAILING, _RED) | dict.fromkeys(UNDECIDED, _YELLOW) | {"pass": _GREEN, "improved": _GREEN}

_TEXT_COLUMNS = (0, 1, 4, 5)  # of the comparison
# In the audit, a stage is called steep if its exponent is over the first, and surely over the second.
_STEEP = 1.5
_SURELY_OVER = 1.25


def summary(results: Sequence[Result], width: int, colour: bool, verbose: bool, remarks: bool = True) -> list[str]:
    """What a failure has said is not said again."""
    results = table.labelled(results)
    if table.is_long(results) and not verbose:
        shown, rest = table.worth_a_row(results)
        lines = _comparison(shown, width, colour) + rest if shown else rest
    else:
        lines = _overview(results, width, colour)
    for group in table.by_cause(results):
        if len(group) > 1:
            lines += ["", *_wrap(plain(f"{len(group)} failures have one cause: {group[0].cause}"), width)]
    for result in results:
        if result.scaling:
            lines += _scaling(result.label, result.scaling, width)
    if choices.ranked(results):
        lines += ["", *render(choices.ranking(results), width, left=choices.TEXT_COLUMNS)]
    if verbose:
        lines += _memory_and_inputs(results, width)
    if remarks:
        lines += _remarks(results, width)
    for result in results:
        if result.tuning:
            lines += _tuning(result, width)
    return lines


def _scaling(label: str, scaling: Scaling, width: int) -> list[str]:
    growth = f"exponent {scaling.exponent:.2f} (95% interval {scaling.low:.2f} to {scaling.high:.2f})"
    return ["", f"{label}: {growth}", *indented(table.sizes(scaling), width)]


def _tuning(result: Result, width: int) -> list[str]:
    lines = ["", *_wrap(tuning.headline(result), width)]
    rows = tuning.rows(result)
    if len(rows) > 1:
        lines += indented(rows, width, left=tuning.TEXT_COLUMNS)
    for line in tuning.advice(result):
        is_code = line.startswith(" ")
        lines += [line] if is_code else _wrap(line, width)
    return lines


def _overview(results: Sequence[Result], width: int, colour: bool) -> list[str]:
    lines = []
    if any(result.reference != "none" or result.verdict != "pass" or result.scaling for result in results):
        lines += _comparison(results, width, colour)
    for rows in table.figures(results):
        if lines:
            lines.append("")
        lines += render(rows, width)
    if any(result.runs is not None for result in results):
        lines += _wrap(table.ABOUT_FIGURES, width)
    return lines


def _comparison(results: Sequence[Result], width: int, colour: bool) -> list[str]:
    def verdict(result: Result) -> str:
        return f"\x1b[{_COLOURS[result.verdict]}m{result.verdict}\x1b[0m" if colour else result.verdict

    head, *rows = table.comparison(results, [result.label for result in results], verdict=verdict)
    # A column that is empty loses its header, and so is left out.
    head = [header if any(cells) else "" for header, *cells in zip(head, *rows)]
    return render([head, *rows], width, left=_TEXT_COLUMNS)


def _memory_and_inputs(results: Sequence[Result], width: int) -> list[str]:
    lines = []
    memory = table.memory_by_phase(results)
    if len(memory) > 1:
        lines += ["", "Memory by phase, in MB:", *render(memory, width, left=(0, 1))]
    for result in results:
        if result.inputs:
            lines += ["", f"Inputs of {result.label}:"]
        for name, info in result.inputs.items():
            lines += _wrap(plain(f"  {name} {info.signature}: {info.why}"), width)
    if any(info.why != "given" for result in results for info in result.inputs.values()):
        lines.append("Override a guess with dims=, shapes= or inputs=.")
    return lines


def audit_summary(rows: Sequence[AuditRow], width: int) -> list[str]:
    measured = [row for row in rows if row.median_ms]
    lines = ["Median ms by node count:", *render(table.audit(measured), width), ""]
    topologies_by_note = defaultdict(list)
    for row in rows:
        if row.note:
            topologies_by_note[row.stage, row.note].append(row.topology)
    for (stage, note), topologies in topologies_by_note.items():
        lines += _wrap(f"{stage} ({', '.join(topologies)}): {note}", width)
    steep = [row for row in measured if (row.exponent or 0) > _STEEP and (row.low or 0) > _SURELY_OVER]
    if not steep:
        return [*lines, "", "No stage grows clearly faster than linearly."]
    lines += ["", "Clearly faster than linear, the costliest first:"]
    for row in sorted(steep, key=lambda row: -max(row.median_ms.values())):
        lines.append(f"  {row.stage} on {row.topology}: exponent {row.exponent} ({row.low} to {row.high})")
    return lines


def render(rows: table.Table, width: int, left: Sequence[int] = (0,)) -> list[str]:
    """A name that would break its row gets a line of its own: nothing is cut."""
    for gap in ("  ", " "):
        lines = lay_out(rows, left, gap)
        if max(map(_length, lines)) <= width:
            return lines
    room = width - max(map(_length, lay_out([row[1:] for row in rows], [index - 1 for index in left], " "))) - 1
    broken = [["" if len(name) > room else name, *cells] for name, *cells in rows]
    lines = []
    for (name, *_), line in zip(rows, lay_out(broken, left, " ")):
        lines += [name, line] if name and len(name) > room else [line]
    return lines


def indented(rows: table.Table, width: int, left: Sequence[int] = (0,)) -> list[str]:
    return [f"  {line}" for line in render(rows, width - 2, left)]


def _length(line: str) -> int:
    """Colours take no room."""
    return len(re.sub(r"\x1b\[\d+m", "", line))


def _remarks(results: Sequence[Result], width: int) -> list[str]:
    """What there is to say of the results that passed."""
    passed = [result for result in results if not is_red(result)]
    sentences = []
    for result in passed:
        if result.verdict != "pass":
            sentences += findings(replace(result, name=result.label))
    lines = [line for sentence in sentences + table.notes(results) for line in _wrap(sentence, width)]
    commands = list(dict.fromkeys(command for result in passed for command in next_step(result)))
    if len(commands) > table.MOST_LISTED:
        commands = [commands[0], f"and {len(commands) - 1} more; leave the test out of the command to record all"]
    return ["", *lines, *commands] if lines or commands else []


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, max(width, 40), subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
