"""The charts of the HTML reports. Each is empty if it has nothing to show."""

import math
from collections.abc import Mapping, Sequence

from ..metrics import METRICS, QUANTITIES
from ..results import Check, OperatorChange, Scaling, Step, Throughput
from ..units import percent
from .svg import BELOW, BOTTOM, RIGHT, TOP, WIDTH, Scale, box, dot, figure, label, line, path, plane, x_axis

_ROW = 26  # pixels
_SHOWN_OPERATORS = 8
_SHOWN_CALLS = 0.97  # The slowest few would squeeze the rest into a corner.
_LEAST_STEPS = 5  # on a history's axis, so that its ticks are whole numbers


def intervals(checks: Sequence[Check]) -> str:
    """Each change as a dot, its 95% interval as a bar, and its tolerance as a dashed mark."""
    shown = [check for check in checks if check.ratio and check.tolerance is not None]
    if not shown:
        return ""
    changes = [_in_percent(check.ratio) for check in shown]
    tolerances = [(check.tolerance or 0) * 100 for check in shown]
    reach = 3 * max(10.0, *map(abs, changes))  # One wide interval must not flatten the others.
    lows = [max(_in_percent(check.low or check.ratio), -reach) for check in shown]
    highs = [min(_in_percent(check.high or check.ratio), reach) for check in shown]

    height = TOP + _ROW * len(shown) + BELOW
    x = Scale([-1, *tolerances, *lows, *highs], 130, RIGHT)
    parts = x_axis(x, height, "change in %; dashed: tolerance")
    parts += line(x(0), TOP, x(0), height - BELOW, "zero")
    for index, check in enumerate(shown):
        y = TOP + _ROW * (index + 0.5)
        parts += label(122, y + 4, f"{_noun(check)} {percent(check.ratio or 1)}", "end")
        parts += line(x(tolerances[index]), y - 10, x(tolerances[index]), y + 10, "limit")
        parts += line(x(lows[index]), y, x(highs[index]), y, f"bar {check.verdict}")
        parts += dot(x(changes[index]), y, check.verdict, radius=4)
    return figure("Changes and their intervals", parts, height)


def _in_percent(ratio: float | None) -> float:
    return ((ratio or 1) - 1) * 100


def _noun(check: Check) -> str:
    if check.metric not in QUANTITIES:
        return check.metric
    return QUANTITIES[check.metric].label or "time"


def trade_off(points: Mapping[str, tuple[float, float]]) -> str:
    """Each candidate's time and RAM, as ratios to what it was held against."""
    if not points:
        return ""
    most_time = max(1, *(time for time, _ in points.values()))
    most_ram = max(1, *(ram for _, ram in points.values()))
    x, y, parts = plane(
        [0, 1.1 * most_time], [0, 1.1 * most_ram], "time, as a multiple of the original's", "RAM, likewise"
    )
    parts += line(x(1), TOP, x(1), BOTTOM, "limit")
    parts += line(x(0), y(1), RIGHT, y(1), "limit")
    for index, (name, (time, ram)) in enumerate(sorted(points.items(), key=lambda item: item[1])):
        parts += dot(x(time), y(ram), radius=4)
        anchor = "end" if x(time) > 0.75 * WIDTH else "middle"
        offset = 16 if index % 2 else -8  # Neighbours' names stand above and below in turn.
        parts += label(x(time), y(ram) + offset, name[:32], anchor, "after")
    return figure("The trade-off: lower left is better", parts)


def throughput(found: Throughput) -> str:
    """A curve for each way of sharing the cores, through its batch sizes."""
    by_batch = sorted(found.tried, key=lambda each: each.batch or 0)
    points = [(each, each.p95_ms, each.items_per_s) for each in by_batch if each.p95_ms and each.items_per_s]
    if not points:
        return ""
    longest = max(found.p95_limit or 0, *(p95 for _, p95, _ in points))
    most = max(rate for _, _, rate in points)
    x, y, parts = plane(
        [0, longest], [0, 1.15 * most], "p95 in ms; dashed: its limit", "a second; labels: threads x callers"
    )
    if found.p95_limit:
        parts += line(x(found.p95_limit), TOP, x(found.p95_limit), BOTTOM, "limit")
    curves: dict[str, list[tuple[float, float]]] = {}
    for each, p95, rate in points:
        curves.setdefault(f"{each.threads}x{each.callers}", []).append((x(p95), y(rate)))
    for name, curve in curves.items():
        end_x, end_y = curve[-1]
        parts += path(curve, "after") + label(end_x, end_y - 8, name, "end")
    for each, p95, rate in points:
        if each == found.chosen:
            parts += dot(x(p95), y(rate), "pass", radius=6)
        else:
            parts += dot(x(p95), y(rate), "regressed" if each.fault else "after")
    return figure("Throughput against latency: the large dot was chosen", parts)


def latencies(ms: Sequence[float]) -> str:
    if not ms:
        return ""
    shown = ms[: math.ceil(len(ms) * _SHOWN_CALLS)]
    x, y, parts = plane(shown, [0, 100], "wall time of a call, in ms", "% of calls")
    parts += path([(x(value), y(100 * rank / len(ms))) for rank, value in enumerate(shown, 1)], "after")
    return figure("Calls that took at most this long", parts)


def memory(timeline: Sequence[tuple[float, float, str]]) -> str:
    """Each reading has its seconds, its MB and its phase."""
    if not timeline:
        return ""
    last_second = timeline[-1][0]
    x, y, parts = plane([0, last_second], [0, *(mb for _, mb, _ in timeline)], "seconds", "MB")
    starts: dict[str, float] = {}
    for seconds, _, phase in timeline:
        starts.setdefault(phase, seconds)
    ends = [*list(starts.values())[1:], last_second]
    for index, (phase, start) in enumerate(starts.items()):
        style = f"phase{index}"
        parts += box(x(start), TOP, max(x(ends[index]) - x(start), 1), BOTTOM - TOP, f"band {style}")
        parts += label(RIGHT - 56 * (len(starts) - 1 - index), 14, phase, "end", style)
    parts += path([(x(seconds), y(mb)) for seconds, mb, _ in timeline], "after")
    return figure("Memory over time", parts)


def operator_bars(changes: Sequence[OperatorChange]) -> str:
    shown = sorted(changes, key=lambda change: -abs(change.added_ms))[:_SHOWN_OPERATORS]
    if not shown:
        return ""
    height = TOP + _ROW * len(shown) + BELOW
    x = Scale([0, *(change.added_ms for change in shown)], 150, RIGHT)
    parts = x_axis(x, height, "ms added to a call")
    for index, change in enumerate(shown):
        y = TOP + _ROW * index
        left, right = sorted((x(0), x(change.added_ms)))
        parts += label(142, y + 17, change.type[:24], "end")
        parts += box(left, y + 5, max(right - left, 1), _ROW - 10, "regressed" if change.added_ms > 0 else "pass")
    return figure("Where the change comes from", parts, height)


def growth(scaling: Scaling) -> str:
    points = [(size, value) for size, value in zip(scaling.sizes, scaling.values) if size > 0 and value > 0]
    if not points:
        return ""
    first_size, first_value = points[0]
    linear = [(size, first_value * size / first_size) for size, _ in points]
    sizes = [size for size, _ in points]
    heights = [value for _, value in points + linear]
    x, y, parts = plane(sizes, heights, "size; dashed: linear", METRICS[scaling.metric].unit, log=True)
    parts += path([(x(size), y(value)) for size, value in linear], "limit")
    parts += _dotted_path([(x(size), y(value)) for size, value in points])
    return figure(f"{scaling.metric} on log axes: exponent {scaling.exponent:.2f}", parts)


def trend(steps: Sequence[Step], name: str) -> str:
    """The running total with its 95% interval. The line breaks at a step without a ratio, which is shaded."""
    totals = _running_totals(steps, name)
    heights = [-1, 1, *(value for total in totals for value in total)]
    x_name = "step; shaded: not wholly compared"
    x, y, parts = plane([0, max(len(steps), _LEAST_STEPS)], heights, x_name, "% since recorded")
    for at, step in enumerate(steps, 1):
        _, before, _ = totals[at - 1]
        low, middle, high = totals[at]
        if step.gap:
            parts += box(x(at - 1), TOP, x(at) - x(at - 1), BOTTOM - TOP, "band phase1")
        if name in step.ratios:
            parts += path([(x(at - 1), y(before)), (x(at), y(middle))], "after")
            parts += line(x(at), y(low), x(at), y(high), "zero")
            parts += dot(x(at), y(middle))
    return figure(f"{name}, step by step", parts + dot(x(0), y(0)))


def _running_totals(steps: Sequence[Step], name: str) -> list[tuple[float, float, float]]:
    """In percent: the low end, the total and the high end, at the start and after each step."""
    totals = [(0.0, 0.0, 0.0)]
    log = 0.0
    variance = 0.0
    for step in steps:
        log += math.log(step.ratios.get(name, 1))
        variance += step.margins.get(name, 0) ** 2
        low, middle, high = (math.expm1(min(log + side * math.sqrt(variance), 20)) * 100 for side in (-1, 0, 1))
        totals.append((low, middle, high))
    return totals


def scores(first: float | None, steps: Sequence[Step]) -> str:
    all_scores = [first, *(step.score for step in steps)]
    points = [(at, score) for at, score in enumerate(all_scores) if score is not None]
    if len(points) < 2:
        return ""
    x, y, parts = plane([0, max(len(steps), _LEAST_STEPS)], [score for _, score in points], "step", "score")
    return figure("score, step by step", parts + _dotted_path([(x(at), y(score)) for at, score in points]))


def _dotted_path(points: Sequence[tuple[float, float]]) -> str:
    return path(points, "after") + "".join(dot(x, y) for x, y in points)
