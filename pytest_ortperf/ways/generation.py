"""A prompt, then token after token. Its feeds are the steps, which make sense only in their order."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..samples import Part
from .loop import LONG_MS, Loop

_GENERATIONS = 3  # in a solo run, at least


class Generation(Loop):
    warms_itself = True

    @property
    def warm_ups(self) -> int:
        return min(self.settings.warmup, 1)

    def least_runs(self, feeds: int) -> int:
        return max(self.settings.min_runs, _GENERATIONS * feeds)

    def latencies(self, wall_ms: Any, feeds: int) -> Any:
        return np.delete(wall_ms, np.s_[::feeds]) if feeds > 1 else wall_ms  # between tokens

    def sample(self, part: Part, feed_ms: Sequence[float]) -> Part:
        return part

    def pieces(self, part: Part, feed_ms: Sequence[float]) -> list[Sequence[int]]:
        step = math.ceil(LONG_MS / max(feed_ms[part.feeds[0]], 1e-3))
        return [part.feeds[at : at + step] for at in range(0, len(part.feeds), step)]

    def has_long_calls(self, parts: Sequence[Part], feed_ms: Sequence[float]) -> bool:
        return sum(feed_ms) > LONG_MS * len(parts)
