"""Measuring a figure at several sizes, within a time budget."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

# The quickest measurement is taken to be nearly all overhead, such as the start of a worker.
_OVERHEAD_SHARE = 0.9
# The rest is taken to grow with an exponent in this range.
_LEAST_EXPONENT = 1.0
_MOST_EXPONENT = 2.5


@dataclass
class Sweep:
    sample: Callable[[int], float]  # This measures the figure once, at the given size.
    budget: float  # It is in seconds, counted from `began`.
    figures: dict[int, list[float]] = field(default_factory=dict)  # These are the repeats of each size.
    seconds: dict[int, float] = field(default_factory=dict)  # The last measurement of each size took this long.
    began: float = field(default_factory=time.monotonic)

    def climb(self, sizes: Iterable[int], at_least: int = 1) -> None:
        """Measure each size once, and stop at the first that would overrun the budget.

        The first `at_least` sizes are measured whatever they cost, so that a busy machine cannot leave too few.
        """
        for size in sizes:
            if len(self.figures) < at_least:
                self._measure(size)
            elif not self.take(size):
                break

    def take(self, size: int) -> bool:
        """Measure the size once more if that fits the budget, and return whether it did."""
        if time.monotonic() + self._predicted_seconds(size) > self.began + self.budget:
            return False
        self._measure(size)
        return True

    def _measure(self, size: int) -> None:
        start = time.monotonic()
        value = self.sample(size)
        self.figures.setdefault(size, []).append(value)
        self.seconds[size] = time.monotonic() - start

    def _predicted_seconds(self, size: int) -> float:
        """For a new size, extrapolate from the two largest that were measured."""
        if size in self.seconds:
            return self.seconds[size]
        *smaller, largest = sorted(self.seconds)
        overhead = _OVERHEAD_SHARE * min(self.seconds.values())
        work = {known: max(seconds - overhead, 1e-3) for known, seconds in self.seconds.items()}
        exponent = _LEAST_EXPONENT
        if smaller:
            second = smaller[-1]
            seen = math.log(work[largest] / work[second]) / math.log(largest / second)
            exponent = min(max(seen, _LEAST_EXPONENT), _MOST_EXPONENT)
        return float(overhead + (self.seconds[largest] - overhead) * (size / largest) ** exponent)
