"""The charts of the HTML reports. Each is empty if it has nothing to show."""

import math
from collections.abc import Mapping, Sequence

from ..metrics import METRICS
from ..results import Check, OperatorChange, Scaling, Step, Throughput
from ..units import percent
from .checks import noun_of
from .svg import Chart, Point, axis, chart_of_rows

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

    x = axis("change in %; dashed: tolerance", [-1, *tolerances, *lows, *highs])
    names = [f"{noun_of(check)} {percent(check.ratio or 1)}" for check in shown]
    chart = chart_of_rows("Changes and their intervals", x, names)
    chart.vertical(0, "zero")
    for row, check in enumerate(shown):
        chart.line([(tolerances[row], row - 0.4), (tolerances[row], row + 0.4)], "limit")
        chart.line([(lows[row], row), (highs[row], row)], f"bar {check.verdict}")
        chart.dot(changes[row], row, check.verdict)
    return str(chart)


def _in_percent(ratio: float | None) -> float:
    return ((ratio or 1) - 1) * 100


def operator_bars(changes: Sequence[OperatorChange]) -> str:
    shown = sorted(changes, key=lambda change: -abs(change.added_ms))[:_SHOWN_OPERATORS]
    if not shown:
        return ""
    x = axis("ms added to a call", [0, *(change.added_ms for change in shown)])
    chart = chart_of_rows("Where the change comes from", x, [change.type[:24] for change in shown])
    for row, change in enumerate(shown):
        chart.line([(0, row), (change.added_ms, row)], "wide regressed" if change.added_ms > 0 else "wide pass")
    return str(chart)


def trade_off(points: Mapping[str, Point]) -> str:
    """Each candidate's time and RAM, as ratios to what it was held against."""
    if not points:
        return ""
    times, rams = zip(*points.values())
    x = axis("time, as a multiple of the original's", [0, 1, *times])
    chart = Chart("The trade-off: lower left is better", x, axis("RAM, likewise", [0, 1, *rams]))
    chart.vertical(1, "limit")
    chart.horizontal(1, "limit")
    for index, (name, point) in enumerate(sorted(points.items(), key=lambda item: item[1])):
        chart.dot(*point)
        # Neighbours' names stand above and below in turn.
        chart.label(*point, name[:32], "after", lower=16 if index % 2 else -8)
    return str(chart)


def throughput(found: Throughput) -> str:
    """A curve for each way of sharing the cores, through its batch sizes."""
    by_batch = sorted(found.tried, key=lambda each: each.batch or 0)
    points = {each: (each.p95_ms, each.items_per_s) for each in by_batch if each.p95_ms and each.items_per_s}
    if not points:
        return ""
    p95s, rates = zip(*points.values())
    x = axis("p95 in ms; dashed: its limit", [0, found.p95_limit or 0, *p95s])
    y = axis("a second; labels: threads x callers", [0, *rates])
    chart = Chart("Throughput against latency: the large dot was chosen", x, y)
    if found.p95_limit:
        chart.vertical(found.p95_limit, "limit")
    curves: dict[str, list[Point]] = {}
    for each, point in points.items():
        curves.setdefault(f"{each.threads}x{each.callers}", []).append(point)
    for name, curve in curves.items():
        chart.line(curve)
        chart.label(*curve[-1], name)
    for each, point in points.items():
        if each == found.chosen:
            chart.dot(*point, "pass", radius=7)
        else:
            chart.dot(*point, "regressed" if each.fault else "after")
    return str(chart)


def latencies(ms: Sequence[float]) -> str:
    if not ms:
        return ""
    shown = ms[: math.ceil(len(ms) * _SHOWN_CALLS)]
    x = axis("wall time of a call, in ms", shown)
    chart = Chart("Calls that took at most this long", x, axis("% of calls", [0, 100]))
    chart.line((value, 100 * rank / len(ms)) for rank, value in enumerate(shown, 1))
    return str(chart)


def memory(timeline: Sequence[tuple[float, float, str]]) -> str:
    """Each reading has its seconds, its MB and its phase."""
    if not timeline:
        return ""
    seconds, mbs, phases = zip(*timeline)
    chart = Chart("Memory over time", axis("seconds", [0, *seconds]), axis("MB", [0, *mbs]))
    starts = {phase: seconds[phases.index(phase)] for phase in phases}
    ends = [*starts.values(), seconds[-1]]
    for index, (phase, start) in enumerate(starts.items()):
        style = f"phase{index}"
        chart.band(start, ends[index + 1], style)
        chart.label(start, 0, phase, style, lower=13 * index - 30)  # A phase may be narrower than its name.
    chart.line(zip(seconds, mbs))
    return str(chart)


def growth(scaling: Scaling) -> str:
    points = list(zip(scaling.sizes, scaling.values))
    if not points:
        return ""
    first_size, first_value = points[0]
    linear = [first_value * size / max(first_size, 1) for size in scaling.sizes]
    x = axis("size; dashed: linear", [0, *scaling.sizes])
    y = axis(METRICS[scaling.metric].unit, [0, *scaling.values, *linear])
    chart = Chart(f"{scaling.metric} by size: exponent {scaling.exponent:.2f}", x, y)
    chart.line(zip(scaling.sizes, linear), "limit")
    chart.line(points)
    for point in points:
        chart.dot(*point)
    return str(chart)


def trend(steps: Sequence[Step], name: str) -> str:
    """The running total with its 95% interval. The line breaks at a step without a ratio, which is shaded."""
    totals = _running_totals(steps, name)
    x = axis("step; shaded: not wholly compared", [0, len(steps), _LEAST_STEPS])
    y = axis("% since recorded", [-1, 1, *(value for total in totals for value in total)])
    chart = Chart(f"{name}, step by step", x, y)
    chart.dot(0, 0)
    for at, step in enumerate(steps, 1):
        _, before, _ = totals[at - 1]
        low, middle, high = totals[at]
        if step.gap:
            chart.band(at - 1, at, "phase1")
        if name in step.ratios:
            chart.line([(at - 1, before), (at, middle)])
            chart.line([(at, low), (at, high)], "zero")
            chart.dot(at, middle)
    return str(chart)


def _running_totals(steps: Sequence[Step], name: str) -> list[list[float]]:
    """In percent: the low end, the total and the high end, at the start and after each step."""
    totals = [[0.0, 0.0, 0.0]]
    log = 0.0
    margin = 0.0
    for step in steps:
        log += math.log(step.ratios.get(name, 1))
        margin = math.hypot(margin, step.margins.get(name, 0))
        totals.append([math.expm1(min(end, 20)) * 100 for end in (log - margin, log, log + margin)])
    return totals
