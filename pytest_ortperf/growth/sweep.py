"""Sampling a figure at several sizes, within a time budget."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field


@dataclass
class Sweep:
    sample: Callable[[int], float]
    budget: float
    figures: dict[int, list[float]] = field(default_factory=dict)
    seconds: dict[int, float] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)

    def climb(self, sizes: Iterable[int], at_least: int = 1) -> None:
        """Each size once, up to the first that would overrun the budget. A busy machine must not leave too few."""
        for size in sizes:
            if not self.take(size, whatever_it_costs=len(self.figures) < at_least):
                break

    def take(self, size: int, whatever_it_costs: bool = False) -> bool:
        """False if the size would overrun the budget."""
        if not whatever_it_costs and time.monotonic() + self._predicted(size) > self.began + self.budget:
            return False
        start = time.monotonic()
        value = self.sample(size)
        self.figures.setdefault(size, []).append(value)
        self.seconds[size] = time.monotonic() - start
        return True

    def _predicted(self, size: int) -> float:
        if size in self.seconds:
            return self.seconds[size]
        *smaller, last = sorted(self.seconds)
        overhead = 0.9 * min(self.seconds.values())  # of starting a worker
        power = 1.0
        if smaller:
            spans = [max(self.seconds[known] - overhead, 1e-3) for known in (smaller[-1], last)]
            power = min(2.5, max(1.0, math.log(spans[1] / spans[0]) / math.log(last / smaller[-1])))
        return float(overhead + (self.seconds[last] - overhead) * (size / last) ** power)
