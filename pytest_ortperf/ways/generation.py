"""A prompt, then token after token. Its feeds are the steps, which make sense only in their order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..samples import Part
from .loop import Loop

_GENERATIONS = 3  # in a solo run, at least


class Generation(Loop):
    @property
    def warm_ups(self) -> int:
        return min(self.settings.warmup, 1)

    def least_runs(self, feeds: int) -> int:
        return max(self.settings.min_runs, _GENERATIONS * feeds)

    def latencies(self, wall_ms: Any, feeds: int) -> Any:
        return np.delete(wall_ms, np.s_[::feeds]) if feeds > 1 else wall_ms  # between tokens

    def sample(self, part: Part, feed_ms: Sequence[float]) -> Part:
        return part
