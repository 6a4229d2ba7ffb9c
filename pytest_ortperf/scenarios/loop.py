"""One call after another. The other scenarios say where they depart from this one."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ..metrics import INFER, Quantity
from ..samples import Part
from ..settings import Settings
from ..worker.messages import Pace, Ran, Run, Taken

# Reading the CPU clock takes a microsecond, so quick calls are timed in batches of about this length.
BATCH_MS = 0.2
# Of a list of inputs, a turn takes up to this many of each size, as far as they fit into about this time.
_MOST_SAMPLED = 16
_SAMPLE_MS = 12


class StoredGate(NamedTuple):
    quantity: Quantity
    figure: str  # of Metrics
    tolerance: float
    name: str


class Turn(NamedTuple):
    """What each side of a pair does once. It gives one sample of the part's ratio."""

    part: Part
    run: Run


@dataclass(frozen=True)
class Loop:
    settings: Settings

    spins: ClassVar[bool] = False  # In pairs, the runtime's pools spin as they do when deployed.
    is_paced: ClassVar[bool] = False  # The calls are made by threads or on a schedule of its own.
    stores_parts: ClassVar[bool] = True  # The stored time of each part gates.
    run_seconds: ClassVar[float] = 0.1  # Alone, a worker is asked for this much at a time.

    @property
    def callers(self) -> int:
        return self.settings.callers or 1

    @property
    def pace(self) -> Pace:
        return Pace(self.settings.callers, self.settings.rate)

    @property
    def warm_ups(self) -> int:
        return self.settings.warmup

    def least_runs(self, feeds: int) -> int:
        return self.settings.min_runs

    def calls_in(self, ms: float, call_ms: float) -> int:
        """How many calls take that long, those of all callers together."""
        return self.callers * math.ceil(ms / call_ms)

    def parts(self, by_size: list[Part]) -> list[Part]:
        return by_size

    def sample(self, part: Part, feed_ms: Sequence[float]) -> list[int]:
        """The feeds of a part that pairs time: its dearest, and others spread over its sizes."""
        mean_ms = max(statistics.fmean(feed_ms[feed] for feed in part.feeds), 1e-6)
        count = min(max(int(_SAMPLE_MS / mean_ms), 1), _MOST_SAMPLED)
        step = math.ceil(len(part.feeds) / count)
        dearest = max(part.feeds, key=lambda feed: feed_ms[feed])
        return sorted({*part.feeds[step // 2 :: step], dearest})

    def turns(self, part: Part, feeds: list[int], call_ms: float, turn_ms: float) -> list[Turn]:
        """For one round. `call_ms` is the slower side's time for a call."""
        pass_ms = call_ms * len(feeds)
        batch = len(feeds) * max(1, int(BATCH_MS / pass_ms))
        batches = math.ceil(turn_ms / (call_ms * batch))
        return [Turn(part, Run(feeds, calls=batch * batches, batch=batch))]

    def cost_of(self, ms: float) -> float:
        """What pairs compare, from the time of a call."""
        return ms

    def startup_ms(self, taken: Taken) -> float:
        return taken.cpu_ms + taken.waited_ms

    def latencies(self, wall_ms: Any, feeds: Any) -> Any:
        """The calls that the percentiles are of. `feeds` has the feed of each call."""
        return wall_ms

    def figures(self, runs: Sequence[Ran]) -> dict[str, float]:
        """Beside those that every scenario gives."""
        return {}

    def notes(self, runs: Sequence[Ran]) -> list[str]:
        return []

    def also_paired(self) -> list[Settings]:
        """Other scenarios, for what pairs of this one cannot show."""
        return []

    def stored_gates(self) -> list[StoredGate]:
        settings = self.settings
        if settings.compare != "stored":
            return [StoredGate(INFER, "cpu_ms", settings.stored_tolerance, "stored best CPU time")]
        return [StoredGate(INFER, f"{rank}_ms", settings.tolerance, f"stored {rank}") for rank in ("p50", "p95")]
