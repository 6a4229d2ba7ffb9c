"""What charts are drawn with: axes and shapes, as SVG that the page's style sheet colours."""

import math
from collections.abc import Sequence
from html import escape

from .text import plain

# In pixels.
WIDTH = 460
HEIGHT = 200
LEFT = 52
RIGHT = WIDTH - 18
TOP = 24
BELOW = 36  # the room under the plot
BOTTOM = HEIGHT - BELOW

_MARGIN = 0.05  # of an axis's range, on each side
_TICKS = 5


class Scale:
    """Maps values to pixels between `start` and `end`."""

    def __init__(self, values: Sequence[float], start: float, end: float, log: bool = False) -> None:
        self._log = log
        self._start = start
        self._end = end
        low = self._warp(min(values))
        high = self._warp(max(values))
        margin = (high - low) * _MARGIN or abs(high) * _MARGIN or 1
        starts_at_zero = low == 0 and not log
        self._low = low if starts_at_zero else low - margin
        self._high = high + margin

    def __call__(self, value: float) -> float:
        share = (self._warp(value) - self._low) / (self._high - self._low)
        return round(self._start + share * (self._end - self._start), 1)

    def ticks(self) -> list[float]:
        """Round values: 1, 2 or 5 times a power of ten."""
        if self._log:
            factors = (1, 2, 5) if self._high - self._low < 2.2 else (1,)
            powers = range(math.floor(self._low), math.ceil(self._high) + 1)
            marks = [factor * 10.0**power for power in powers for factor in factors]
            return [mark for mark in marks if self._low <= math.log10(mark) <= self._high]
        rough = (self._high - self._low) / _TICKS
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        return [index * step for index in range(math.ceil(self._low / step), math.floor(self._high / step) + 1)]

    def _warp(self, value: float) -> float:
        return math.log10(max(value, 1e-9)) if self._log else value


def plane(
    xs: Sequence[float], ys: Sequence[float], x_name: str, y_name: str, log: bool = False
) -> tuple[Scale, Scale, str]:
    """Two axes that span the values, and their drawing."""
    x = Scale(xs, LEFT, RIGHT, log)
    y = Scale(ys, BOTTOM, TOP, log)
    parts = x_axis(x, HEIGHT, x_name) + label(4, 14, y_name, "start")
    for mark in y.ticks():
        parts += line(LEFT, y(mark), RIGHT, y(mark), "grid")
        parts += label(LEFT - 6, y(mark) + 4, f"{mark:g}", "end")
    return x, y, parts


def x_axis(x: Scale, height: int, name: str) -> str:
    base = height - BELOW
    parts = ""
    for mark in x.ticks():
        parts += line(x(mark), TOP, x(mark), base, "grid")
        parts += label(x(mark), base + 14, f"{mark:g}")
    return parts + label(RIGHT, height - 5, name, "end")


def line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<line class="{style}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>'


def dot(x: float, y: float, style: str = "after", radius: int = 3) -> str:
    return f'<circle class="{style}" cx="{x}" cy="{y}" r="{radius}"/>'


def box(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect class="{style}" x="{x}" y="{y}" width="{width:.1f}" height="{height}"/>'


def path(points: Sequence[tuple[float, float]], style: str) -> str:
    return f'<polyline class="{style}" points="{" ".join(f"{x},{y}" for x, y in points)}"/>'


def label(x: float, y: float, text: str, anchor: str = "middle", style: str = "muted") -> str:
    return f'<text class="{style}" x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(plain(text))}</text>'


def figure(title: str, parts: str, height: int = HEIGHT) -> str:
    title = escape(plain(title))
    svg = f'<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{title}">{parts}</svg>'
    return f"<figure><figcaption>{title}</figcaption>{svg}</figure>"
