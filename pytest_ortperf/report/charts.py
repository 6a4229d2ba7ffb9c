"""Small SVG charts, coloured by the page's style sheet."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from ..metrics import METRICS, QUANTITIES
from ..results import Check, OperatorChange, Scaling, Step, Throughput
from ..units import percent
from .text import plain

_WIDTH, _HEIGHT = 460, 200
_RIGHT, _TOP, _BOTTOM = 18, 24, 36
_ROW = 26


class _Axis:
    def __init__(self, values: Sequence[float], start: float, end: float, log: bool = False) -> None:
        self._log, self._start, self._end = log, start, end
        low, high = self._warp(min(values)), self._warp(max(values))
        margin = (high - low) * 0.05 or abs(high) * 0.05 or 1
        self._low, self._high = low if low == 0 and not log else low - margin, high + margin

    def _warp(self, value: float) -> float:
        return math.log10(max(value, 1e-9)) if self._log else value

    def __call__(self, value: float) -> float:
        share = (self._warp(value) - self._low) / (self._high - self._low)
        return round(self._start + share * (self._end - self._start), 1)

    def ticks(self) -> list[float]:
        if self._log:
            steps = (1, 2, 5) if self._high - self._low < 2.2 else (1,)
            powers = range(math.floor(self._low), math.ceil(self._high) + 1)
            marks = [step * 10.0**power for power in powers for step in steps]
            return [mark for mark in marks if self._low <= math.log10(mark) <= self._high]
        rough = (self._high - self._low) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        return [index * step for index in range(math.ceil(self._low / step), math.floor(self._high / step) + 1)]


def intervals(checks: Sequence[Check]) -> str:
    """Each change as a dot, its 95% interval as a bar, and its tolerance as a dashed mark."""
    shown = [(check, (check.ratio - 1) * 100) for check in checks if check.ratio and check.tolerance is not None]
    if not shown:
        return ""
    spans = [((c.low or c.ratio or 1) * 100 - 100, (c.high or c.ratio or 1) * 100 - 100) for c, _ in shown]
    bars = [(check.tolerance or 0) * 100 for check, _ in shown]
    reach = 3 * max(10.0, *(abs(change) for _, change in shown))
    spans = [(max(low, -reach), min(high, reach)) for low, high in spans]
    height = _TOP + _ROW * len(shown) + _BOTTOM
    x = _Axis([-1, *bars, *(end for span in spans for end in span)], 130, _WIDTH - _RIGHT)
    parts = _x_axis(x, height, "change in %; dashed: tolerance") + _line(x(0), _TOP, x(0), height - _BOTTOM, "zero")
    for index, ((check, change), (low, high), bar) in enumerate(zip(shown, spans, bars)):
        y = _TOP + _ROW * (index + 0.5)
        parts += _label(122, y + 4, f"{_noun(check)} {percent(check.ratio or 1)}", "end")
        parts += _line(x(bar), y - 10, x(bar), y + 10, "limit") + _line(x(low), y, x(high), y, f"bar {check.verdict}")
        parts += f'<circle class="{check.verdict}" cx="{x(change)}" cy="{y}" r="4"/>'
    return _figure("Changes and their intervals", parts, height)


def _noun(check: Check) -> str:
    return (QUANTITIES[check.metric].label or "time") if check.metric in QUANTITIES else check.metric


def trade_off(points: Mapping[str, tuple[float, float]]) -> str:
    """Each candidate's time and RAM, as ratios to what it was held against."""
    if not points:
        return ""
    xs, ys = ([1.0, *side] for side in zip(*points.values()))
    xs, ys = [*xs, 0, 1.1 * max(xs)], [*ys, 0, 1.1 * max(ys)]
    x, y, parts = _plane(xs, ys, "time, as a multiple of the original's", "RAM, likewise")
    parts += _line(x(1), _TOP, x(1), _HEIGHT - _BOTTOM, "limit") + _line(x(0), y(1), _WIDTH - _RIGHT, y(1), "limit")
    for index, (name, (time, ram)) in enumerate(sorted(points.items(), key=lambda item: item[1])):
        parts += f'<circle class="after" cx="{x(time)}" cy="{y(ram)}" r="4"/>'
        anchor = "end" if x(time) > 0.75 * _WIDTH else "middle"
        parts += _label(x(time), y(ram) + (16 if index % 2 else -8), name[-28:], anchor, "after")
    return _figure("The trade-off: lower left is better", parts)


def throughput(found: Throughput) -> str:
    """A line for each way of sharing the cores, through its batch sizes."""
    lines: dict[tuple[int, int], list[tuple[float, float]]] = {}
    for each in sorted(found.tried, key=lambda each: each.batch or 0):
        if each.p95_ms and each.items_per_s:
            lines.setdefault((each.threads, each.callers), []).append((each.p95_ms, each.items_per_s))
    if not lines:
        return ""
    points = [point for line in lines.values() for point in line]
    latencies = [0, found.p95_limit or 0, *(p95 for p95, _ in points)]
    rates = [0, 1.15 * max(rate for _, rate in points)]
    x, y, parts = _plane(latencies, rates, "p95 in ms; dashed: its limit", "a second; labels: threads x callers")
    if found.p95_limit:
        parts += _line(x(found.p95_limit), _TOP, x(found.p95_limit), _HEIGHT - _BOTTOM, "limit")
    for (threads, callers), line in lines.items():
        parts += _path([(x(p95), y(rate)) for p95, rate in line], "after")
        parts += _label(x(line[-1][0]), y(line[-1][1]) - 8, f"{threads}x{callers}", "end")
    for each in found.tried:
        if each.p95_ms and each.items_per_s:
            style = "pass" if each == found.chosen else "regressed" if each.fault else "after"
            parts += _dot(x(each.p95_ms), y(each.items_per_s), style, radius=6 if each == found.chosen else 3)
    return _figure("Throughput against latency: the large dot was chosen", parts)


def latencies(ms: Sequence[float]) -> str:
    if not ms:
        return ""
    shown = ms[: max(1, math.ceil(len(ms) * 0.97))]  # the slowest few calls would squeeze the rest into a corner
    x, y, parts = _plane(shown, [0, 100], "wall time of a call, in ms", "% of calls")
    line = _path([(x(value), y(100 * (rank + 1) / len(ms))) for rank, value in enumerate(shown)], "after")
    return _figure("Calls that took at most this long", parts + line)


def memory(timeline: Sequence[tuple[float, float, str]]) -> str:
    if not timeline:
        return ""
    x, y, parts = _plane([0, timeline[-1][0]], [0, *(mb for _, mb, _ in timeline)], "seconds", "MB")
    starts = {phase: seconds for seconds, _, phase in reversed(timeline)}
    phases = sorted(starts, key=lambda phase: starts[phase])
    for index, (phase, end) in enumerate(zip(phases, [*(starts[p] for p in phases[1:]), timeline[-1][0]])):
        left, style = x(starts[phase]), f"phase{index}"
        parts += _box(left, _TOP, max(x(end) - left, 1), _HEIGHT - _TOP - _BOTTOM, f"band {style}")
        parts += _label(_WIDTH - _RIGHT - 56 * (len(phases) - 1 - index), 14, phase, "end", style)
    return _figure("Memory over time", parts + _path([(x(s), y(mb)) for s, mb, _ in timeline], "after"))


def operator_bars(changes: Sequence[OperatorChange]) -> str:
    shown = sorted(changes, key=lambda change: -abs(change.added_ms))[:8]
    if not shown:
        return ""
    height = _TOP + _ROW * len(shown) + _BOTTOM
    x = _Axis([0, *(change.added_ms for change in shown)], 150, _WIDTH - _RIGHT)
    parts = _x_axis(x, height, "ms added to a call")
    for index, change in enumerate(shown):
        y = _TOP + _ROW * index
        parts += _label(142, y + 17, change.type[:24], "end")
        left, right = sorted((x(0), x(change.added_ms)))
        parts += _box(left, y + 5, max(right - left, 1), _ROW - 10, "regressed" if change.added_ms > 0 else "pass")
    return _figure("Where the change comes from", parts, height)


def growth(scaling: Scaling) -> str:
    points = [(size, value) for size, value in zip(scaling.sizes, scaling.values) if size > 0 and value > 0]
    if not points:
        return ""
    linear = [(size, points[0][1] * size / points[0][0]) for size, _ in points]
    heights = [value for _, value in points + linear]
    x, y, parts = _plane(
        [size for size, _ in points], heights, "size; dashed: linear", METRICS[scaling.metric].unit, log=True
    )
    parts += _path([(x(size), y(value)) for size, value in linear], "limit")
    parts += _path([(x(size), y(value)) for size, value in points], "after")
    parts += "".join(f'<circle class="after" cx="{x(size)}" cy="{y(value)}" r="3"/>' for size, value in points)
    return _figure(f"{scaling.metric} on log axes: exponent {scaling.exponent:.2f}", parts)


def trend(steps: Sequence[Step], name: str) -> str:
    """The running total with its 95% interval. The line breaks at a step without a ratio, which is shaded."""
    points, log, variance = [(0.0, 0.0, 0.0)], 0.0, 0.0
    for step in steps:
        log, variance = log + math.log(step.ratios.get(name, 1)), variance + step.margins.get(name, 0) ** 2
        low, middle, high = (math.expm1(min(log + side * math.sqrt(variance), 20)) * 100 for side in (-1, 0, 1))
        points.append((low, middle, high))
    heights = [-1, 1, *(value for point in points for value in point)]
    x, y, parts = _plane([0, max(len(steps), 5)], heights, "step; shaded: not wholly compared", "% since recorded")
    for at, (step, (low, middle, high)) in enumerate(zip(steps, points[1:]), 1):
        parts += _box(x(at - 1), _TOP, x(at) - x(at - 1), _HEIGHT - _TOP - _BOTTOM, "band phase1") if step.gap else ""
        if name in step.ratios:
            parts += _path([(x(at - 1), y(points[at - 1][1])), (x(at), y(middle))], "after")
            parts += (
                _line(x(at), y(low), x(at), y(high), "zero")
                + f'<circle class="after" cx="{x(at)}" cy="{y(middle)}" r="3"/>'
            )
    return _figure(f"{name}, step by step", parts + f'<circle class="after" cx="{x(0)}" cy="{y(0)}" r="3"/>')


def scores(first: float | None, steps: Sequence[Step]) -> str:
    all_scores = [first, *(step.score for step in steps)]
    points = [(at, score) for at, score in enumerate(all_scores) if score is not None]
    if len(points) < 2:
        return ""
    x, y, parts = _plane([0, max(len(steps), 5)], [score for _, score in points], "step", "score")
    parts += _path([(x(at), y(score)) for at, score in points], "after")
    parts += "".join(_dot(x(at), y(score)) for at, score in points)
    return _figure("score, step by step", parts)


def _plane(
    xs: Sequence[float], ys: Sequence[float], x_name: str, y_name: str, log: bool = False
) -> tuple[_Axis, _Axis, str]:
    x, y = _Axis(xs, 52, _WIDTH - _RIGHT, log), _Axis(ys, _HEIGHT - _BOTTOM, _TOP, log)
    parts = _x_axis(x, _HEIGHT, x_name) + _label(4, 14, y_name, "start")
    for mark in y.ticks():
        parts += _line(52, y(mark), _WIDTH - _RIGHT, y(mark), "grid") + _label(46, y(mark) + 4, f"{mark:g}", "end")
    return x, y, parts


def _x_axis(x: _Axis, height: int, name: str) -> str:
    base = height - _BOTTOM
    marks = (_line(x(at), _TOP, x(at), base, "grid") + _label(x(at), base + 14, f"{at:g}") for at in x.ticks())
    return "".join(marks) + _label(_WIDTH - _RIGHT, height - 5, name, "end")


def _line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<line class="{style}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>'


def _dot(x: float, y: float, style: str = "after", radius: int = 3) -> str:
    return f'<circle class="{style}" cx="{x}" cy="{y}" r="{radius}"/>'


def _box(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect class="{style}" x="{x}" y="{y}" width="{width:.1f}" height="{height}"/>'


def _path(points: Sequence[tuple[float, float]], style: str) -> str:
    return f'<polyline class="{style}" points="{" ".join(f"{x},{y}" for x, y in points)}"/>'


def _label(x: float, y: float, text: str, anchor: str = "middle", style: str = "muted") -> str:
    return f'<text class="{style}" x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(plain(text))}</text>'


def _figure(title: str, parts: str, height: int = _HEIGHT) -> str:
    title = escape(plain(title))
    svg = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{title}">{parts}</svg>'
    return f"<figure><figcaption>{title}</figcaption>{svg}</figure>"
