"""The summary, as lines for a terminal of a given width."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

from tabulate import simple_separated_format, tabulate

from ..judge.verdict import FAILING, UNDECIDED
from ..results import AuditRow, Result
from . import choices, table
from .text import findings, next_step, plain

_COLOURS = dict.fromkeys(FAILING, 31) | dict.fromkeys(UNDECIDED, 33) | {"pass": 32, "improved": 32}
_LISTED = 3  # beyond this many, one command for all is more use than one each
_STEEP = 1.5


def summary(results: Sequence[Result], width: int, colour: bool, verbose: bool, remarks: bool = True) -> list[str]:
    rows = table.overview(results)
    if colour:
        for row, result in zip(rows[1:], results):
            row[1] = f"\x1b[{_COLOURS[result.verdict]}m{row[1]}\x1b[0m"
    lines = render(rows, width, left=(0, 1, len(rows[0]) - 1))
    named = list(zip(table.labels(results), results))
    for label, result in named:
        if scaling := result.scaling:
            growth = f"exponent {scaling.exponent:.2f} (95% interval {scaling.low:.2f} to {scaling.high:.2f})"
            lines += ["", f"{label}: {growth}", *(f"  {line}" for line in render(table.sizes(result), width - 2))]
    if choices.ranked(results):
        lines += ["", *render(choices.ranking(results), width, left=(0, 1, 6))]
    if verbose:
        lines += memory_and_inputs(results, width)
    lines += _remarks(named, width) if remarks else []
    for result in (result for result in results if result.tuning):
        rows = choices.trials(result)
        lines += ["", *_wrap(choices.tuning_headline(result), width)]
        lines += [f"  {line}".rstrip() for line in render(rows, width - 2, left=(0, 1, 6))] if rows[1:] else []
        # Indented lines are code, which must not be broken.
        lines += [
            part
            for line in choices.tuning_advice(result)
            for part in ([line] if line[0] == " " else _wrap(line, width))
        ]
    return lines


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

    def lay_out(cells: table.Table, skip: int, gap: str = "  ") -> list[str]:
        align = ["left" if column in left else "right" for column in range(skip, len(rows[0]))]
        return tabulate(
            cells, tablefmt=simple_separated_format(gap), disable_numparse=True, colalign=align
        ).splitlines()

    for gap in ("  ", " "):
        lines = lay_out(rows, 0, gap)
        if max(len(line) - (9 if "\x1b" in line else 0) for line in lines) <= width:
            return lines
    header, *figures = lay_out([row[1:] for row in rows], 1)
    return [f"  {header}", *(line for row, rest in zip(rows[1:], figures) for line in (row[0], f"  {rest}"))]


def _remarks(named: list[tuple[str, Result]], width: int) -> list[str]:
    lines, commands = [], []
    by_note = defaultdict(list)
    for label, result in named:
        for note in result.notes:
            by_note[note].append(label)
        if result.verdict in ("improved", "inconclusive"):
            lines += [line for finding in findings(result) for line in _wrap(finding, width)]
        if result.verdict not in FAILING:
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
