"""Rows of text as aligned lines."""

from collections.abc import Collection, Sequence
from itertools import zip_longest

from tabulate import simple_separated_format, tabulate


def lay_out(rows: Sequence[Sequence[str]], left: Collection[int] = (0,), gap: str = "  ") -> list[str]:
    """The columns in `left` are aligned to the left, and the others to the right. An empty one is left out."""
    columns = {index: column for index, column in enumerate(zip_longest(*rows, fillvalue="")) if any(column)}
    align = ["left" if index in left else "right" for index in columns]
    # tabulate strips its cells, and the name of a nested row is indented.
    cells = [[name.replace(" ", "\0"), *rest] for name, *rest in zip(*columns.values())]
    table = tabulate(cells, tablefmt=simple_separated_format(gap), disable_numparse=True, colalign=align)
    return [line.replace("\0", " ").rstrip() for line in table.splitlines()]


def with_headers(rows: Sequence[Sequence[str]], headers: Sequence[str], left: Collection[int] = (0,)) -> list[str]:
    return lay_out([headers, *rows], left) if rows else []
