"""What charts are drawn with: axes and shapes, as SVG that the page's style sheet colours."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from .text import plain

Point = tuple[float, float]

# In pixels.
_WIDTH = 460
_RIGHT = 442
_TOP = 24
_ROW = 26

_MARGIN = 0.05  # of an axis's range, on each side
_TICKS = 5


class Axis(NamedTuple):
    name: str
    start: float
    end: float
    ticks: dict[float, str]

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        return (value - self.start) / (self.end - self.start)


def axis(name: str, values: Sequence[float]) -> Axis:
    """It spans the values, and has ticks at a round step: 1, 2 or 5 times a power of ten."""
    low = min(values)
    high = max(values)
    margin = (high - low or abs(high)) * _MARGIN or 1
    high += margin
    if low != 0:
        low -= margin
    rough = (high - low) / _TICKS
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    marks = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Axis(name, low, high, {mark: f"{mark:g}" for mark in marks})


class Chart:
    """Shapes are placed by their values on the two axes. Only this class knows of pixels."""

    def __init__(self, title: str, x: Axis, y: Axis, left: int = 52, height: int = 140) -> None:
        self._title = escape(plain(title))
        self._x = x
        self._y = y
        self._left = left
        self._height = height
        self._bottom = _TOP + height
        self._shapes = ""
        self._text(4, 14, y.name, "start")
        self._text(_RIGHT, self._bottom + 31, x.name, "end")
        for mark, text in x.ticks.items():
            self.vertical(mark, "grid")
            self._text(self._across(mark), self._bottom + 14, text, "middle")
        for mark, text in y.ticks.items():
            self.horizontal(mark, "grid")
            self._text(left - 6, self._down(mark) + 4, text, "end")

    def line(self, points: Iterable[Point], style: str = "after") -> None:
        pixels = " ".join(f"{self._across(x)},{self._down(y)}" for x, y in points)
        self._shapes += f'<polyline class="{style}" points="{pixels}"/>'

    def vertical(self, x: float, style: str) -> None:
        self.line([(x, self._y.start), (x, self._y.end)], style)

    def horizontal(self, y: float, style: str) -> None:
        self.line([(self._x.start, y), (self._x.end, y)], style)

    def dot(self, x: float, y: float, style: str = "after", radius: int = 4) -> None:
        self._shapes += f'<circle class="{style}" cx="{self._across(x)}" cy="{self._down(y)}" r="{radius}"/>'

    def band(self, start: float, end: float, style: str) -> None:
        """Shade the whole height between two values."""
        left = self._across(start)
        width = max(self._across(end) - left, 1)
        self._shapes += f'<rect class="band {style}" x="{left}" y="{_TOP}" width="{width}" height="{self._height}"/>'

    def label(self, x: float, y: float, text: str, style: str = "muted", lower: int = -8) -> None:
        """It stands `lower` pixels under its point, and runs towards the middle so that no edge cuts it off."""
        anchor = "start" if self._x.share(x) < 0.5 else "end"
        self._text(self._across(x), self._down(y) + lower, text, anchor, style)

    def __str__(self) -> str:
        attributes = f'viewBox="0 0 {_WIDTH} {self._bottom + 36}" role="img" aria-label="{self._title}"'
        return f"<figure><figcaption>{self._title}</figcaption><svg {attributes}>{self._shapes}</svg></figure>"

    def _across(self, x: float) -> int:
        return round(self._left + self._x.share(x) * (_RIGHT - self._left))

    def _down(self, y: float) -> int:
        return round(self._bottom - self._y.share(y) * self._height)

    def _text(self, x: int, y: int, text: str, anchor: str, style: str = "muted") -> None:
        self._shapes += f'<text class="{style}" x="{x}" y="{y}" text-anchor="{anchor}">{escape(plain(text))}</text>'


def chart_of_rows(title: str, x: Axis, names: Sequence[str]) -> Chart:
    """A row lies at the height of its index, with the first at the top."""
    rows = Axis("", len(names) - 0.5, -0.5, dict(enumerate(names)))
    return Chart(title, x, rows, left=150, height=_ROW * len(names))
