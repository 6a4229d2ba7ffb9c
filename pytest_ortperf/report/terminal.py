"""The summary, as lines for a terminal of a given width."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

import msgspec
from tabulate import simple_separated_format, tabulate

from ..judge.verdict import FAILING, UNDECIDED, is_red
from ..results import AuditRow, Result
from . import choices, table, tuning
from .text import findings, next_step, plain

_COLOURS = dict.fromkeys(FAILING, 31) | dict.fromkeys(UNDECIDED, 33) | {"pass": 32, "improved": 32}
_LISTED = 3  # beyond this many, one command for all is more use than one each
_STEEP = 1.5
_LEAST_FOR_NAMES = 15  # columns
_LAYOUTS = (("  ", 6), (" ", 6), (" ", 5))  # the gap, and the columns of the comparison that are kept


def summary(results: Sequence[Result], width: int, colour: bool, verbose: bool, remarks: bool = True) -> list[str]:
    """What a failure has said is not said again."""
    named = list(zip(table.labels(results), results))
    lines = _overview(results, width, colour)
    for label, result in named:
        if scaling := result.scaling:
            growth = f"exponent {scaling.exponent:.2f} (95% interval {scaling.low:.2f} to {scaling.high:.2f})"
            lines += ["", f"{label}: {growth}", *(f"  {line}" for line in render(table.sizes(result), width - 2))]
    if choices.ranked(results):
        lines += ["", *render(choices.ranking(results), width, left=choices.TEXT_COLUMNS)]
    if verbose:
        lines += memory_and_inputs(results, width)
    lines += _remarks(named, width) if remarks else []
    for result in results:
        if result.tuning:
            lines += _tuning(result, width)
    return lines


def _tuning(result: Result, width: int) -> list[str]:
    lines = ["", *_wrap(tuning.headline(result), width)]
    rows = tuning.rows(result)
    if len(rows) > 1:
        lines += [f"  {line}".rstrip() for line in render(rows, width - 2, left=tuning.TEXT_COLUMNS)]
    for line in tuning.advice(result):
        is_code = line.startswith(" ")
        lines += [line] if is_code else _wrap(line, width)
    return lines


def _overview(results: Sequence[Result], width: int, colour: bool) -> list[str]:
    """A name that would break its row is cut short there, and given whole below."""

    def laid_out(names: Sequence[str], gap: str, columns: int, colour: bool = False) -> list[str]:
        rows = [list(table.COMPARISON)]
        for name, result in zip(names, results):
            (verdict, *first), *more = table.comparison(result)
            rows += [[name, f"\x1b[{_COLOURS[result.verdict]}m{verdict}\x1b[0m" if colour else verdict, *first]]
            rows += [["", *row] for row in more]
        rows[0] = [head * any(cells) for head, *cells in zip(*rows)]
        compared = any(result.reference != "none" or result.verdict != "pass" or result.scaling for result in results)
        blocks = [_lay_out([row[:columns] for row in rows], (0, 1, 4, 5), gap)] * compared
        blocks += [_lay_out(rows, (0,), gap) for rows in table.figures(results, names)]
        return [line for block in blocks for line in ("", *block)][1:]

    labels = table.labels(results)
    for layout in _LAYOUTS:
        room = (
            width
            + _LEAST_FOR_NAMES
            - max(map(len, laid_out(["x" * _LEAST_FOR_NAMES] * len(labels), *layout)), default=0)
        )
        if room >= _LEAST_FOR_NAMES:
            break
    room = max(room, _LEAST_FOR_NAMES)
    marks = {label: f"({at})" for at, label in enumerate((label for label in labels if len(label) > room), 1)}
    names = [
        f"{label[: room - len(marks[label]) - 3]}...{marks[label]}" if label in marks else label for label in labels
    ]
    lines = laid_out(names, *layout, colour)
    lines += _wrap(table.ABOUT_FIGURES, width) if any(result.runs is not None for result in results) else []
    return lines + [""] * bool(marks) + [f"{mark} {label}" for label, mark in marks.items()]


def _lay_out(rows: table.Table, left: Sequence[int], gap: str = "  ") -> list[str]:
    used = [at for at, cells in enumerate(zip_longest(*rows)) if any(cells)]
    cells = [[row[at] if at < len(row) else "" for at in used] for row in rows]
    align = ["left" if at in left else "right" for at in used]
    return tabulate(cells, tablefmt=simple_separated_format(gap), disable_numparse=True, colalign=align).splitlines()


def memory_and_inputs(results: Sequence[Result], width: int) -> list[str]:
    memory = table.memory_by_phase(results)
    lines = ["", "Memory by phase, in MB:", *render(memory, width, left=(0, 1))] if memory[1:] else []
    for label, result in zip(table.labels(results), results):
        lines += ["", f"Inputs of {label}:"] if result.inputs else []
        for name, signature, why in table.inputs(result)[1:]:
            lines += _wrap(f"  {name} {signature}: {why}", width)
    if any(info.why != "given" for result in results for info in result.inputs.values()):
        lines.append("Override a guess with dims=, shapes= or inputs=.")
    return lines


def audit_summary(rows: Sequence[AuditRow], width: int) -> list[str]:
    measured = [row for row in rows if row.median_ms]
    lines = ["Median ms by node count:", *render(table.audit(measured), width), ""]
    by_note = defaultdict(list)
    for row in rows:
        by_note[row.stage, row.note].append(row.topology)
    for (stage, note), topologies in by_note.items():
        lines += _wrap(f"{stage} ({', '.join(topologies)}): {note}", width) if note else []
    steep = [row for row in measured if row.exponent and row.low and row.exponent > _STEEP and row.low > 1.25]
    lines += [
        "",
        "Clearly faster than linear, the costliest first:" if steep else "No stage grows clearly faster than linearly.",
    ]
    for row in sorted(steep, key=lambda row: -max(row.median_ms.values())):
        lines.append(f"  {row.stage} on {row.topology}: exponent {row.exponent} ({row.low} to {row.high})")
    return lines


def render(rows: table.Table, width: int, left: Sequence[int] = (0,)) -> list[str]:
    """Where the table is too wide, each row's name gets a line of its own: nothing is cut."""
    for gap in ("  ", " "):
        if max(map(len, lines := _lay_out(rows, left, gap))) <= width:
            return lines
    header, *figures = _lay_out([row[1:] for row in rows], [at - 1 for at in left])
    return [f"  {header}", *(line for row, rest in zip(rows[1:], figures) for line in (row[0], f"  {rest}"))]


def _remarks(named: list[tuple[str, Result]], width: int) -> list[str]:
    lines, commands = [], []
    by_note = defaultdict(list)
    for label, result in (each for each in named if not is_red(each[1])):
        for note in result.notes:
            by_note[note].append(label)
        if result.verdict in ("improved", "inconclusive", "new"):
            lines += [
                line
                for finding in findings(msgspec.structs.replace(result, name=label))
                for line in _wrap(finding, width)
            ]
        commands += next_step(result)
    for note, labels in by_note.items():
        who = ", ".join(labels) if len(labels) <= _LISTED else f"{labels[0]} and {len(labels) - 1} more"
        lines += _wrap(f"{who}: {plain(note)}", width)
    commands = list(dict.fromkeys(commands))
    if len(commands) > _LISTED:
        commands = [*commands[:1], f"and {len(commands) - 1} more; leave the test out of the command to record all"]
    return ["", *lines, *commands] if lines or commands else []


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, max(width, 40), subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
