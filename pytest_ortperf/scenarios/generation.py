"""A prompt, then token after token. Its feeds are the steps, which make sense only in their order."""

from collections.abc import Sequence
from typing import Any

from ..samples import Part
from ..worker.messages import Run
from .loop import Loop, Turn

_LEAST_GENERATIONS = 3  # in a full run alone


class Generation(Loop):
    @property
    def warm_ups(self) -> int:
        return min(self.settings.warmup, 1)

    def least_runs(self, feeds: int) -> int:
        return max(self.settings.min_runs, _LEAST_GENERATIONS * feeds)

    def sample(self, part: Part, feed_ms: Sequence[float]) -> list[int]:
        return list(part.feeds)

    def turns(self, part: Part, feeds: list[int], call_ms: float, turn_ms: float) -> list[Turn]:
        """No step can be repeated, so a turn is the next few tokens. Each side keeps its cache meanwhile."""
        tokens = self.calls_in(turn_ms, call_ms)
        stretches = [feeds[at : at + tokens] for at in range(0, len(feeds), tokens)]
        return [Turn(part, Run(steps, calls=len(steps), batch=len(steps))) for steps in stretches]

    def latencies(self, wall_ms: Any, feeds: Any) -> Any:
        """The times between tokens."""
        return wall_ms[feeds > 0] if feeds.any() else wall_ms
