"""Which batch size, threads and callers to try next, so as to serve the most items within the limits.

A full grid spends most of its time on points that are plainly too slow or too small. Instead, each way of sharing the
cores between threads and callers climbs through the batch sizes, from near the best so far.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

_LARGEST_BATCH = 4096
_MOST_CALLERS = 1024
_GAIN = 1.05  # Less than this may be noise.
# Small batches take other kernels than large ones, so one doubling without a gain does not end a climb.
_PATIENCE = 2
# Between the last batch within the limits and the first beyond them, it looks this often, if the curve is still rising.
_BISECTIONS = 2
_STILL_RISING = 1.1


class Point(NamedTuple):
    batch: int
    threads: int
    callers: int


Rate = Callable[[Point], float]  # items a second, or 0 if it breaks a limit


def layouts(cpus: int) -> list[tuple[int, int]]:
    """Threads and callers that fill the cores between them."""
    counts = sorted({cpus, *(2**power for power in range(cpus.bit_length()))})
    return [(threads, cpus // threads) for threads in counts]


def explore(rate: Rate, shares: Sequence[tuple[int, int]], vary_batch: bool, vary_callers: bool) -> None:
    """Ask `rate` for the points that are worth measuring. It must remember them, since some are asked for again."""
    best = Point(1, *shares[0])
    for threads, callers in shares:
        start = Point(max(1, best.batch // 2), threads, callers)
        best = max(best, _climb(rate, start) if vary_batch else start, key=rate)
    if not vary_callers:
        return
    # Fewer callers need less memory and hold each other up less. More make use of a call's waits.
    if best.callers > 1:
        fewer = best._replace(callers=best.callers // 2)
        if vary_batch and rate(fewer) > rate(best):
            fewer = _climb(rate, fewer)
        best = max(best, fewer, key=rate)
    while rate(best) and 2 * best.callers <= _MOST_CALLERS:
        more = best._replace(callers=2 * best.callers)
        if rate(more) < _GAIN * rate(best):
            return
        best = more


def _climb(rate: Rate, start: Point) -> Point:
    """The best batch for these threads and callers."""
    point = start
    while not rate(point) and point.batch > 1:
        point = point._replace(batch=point.batch // 2)
    best = point
    is_rising = True
    flat_steps = 0
    while rate(point) and flat_steps < _PATIENCE and point.batch < _LARGEST_BATCH:
        larger = point._replace(batch=2 * point.batch)
        if not rate(larger):
            return max(best, _bisect(rate, point, larger), key=rate) if is_rising else best
        is_rising = rate(larger) >= _STILL_RISING * rate(point)
        flat_steps = 0 if rate(larger) >= _GAIN * rate(best) else flat_steps + 1
        best = max(best, larger, key=rate)
        point = larger
    return best


def _bisect(rate: Rate, within: Point, beyond: Point) -> Point:
    for _ in range(_BISECTIONS):
        middle = within._replace(batch=(within.batch + beyond.batch) // 2)
        if rate(middle):
            within = middle
        else:
            beyond = middle
    return within
