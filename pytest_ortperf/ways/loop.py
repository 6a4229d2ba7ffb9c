"""One call after another. The other ways of calling say where they depart from this one."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import msgspec

from ..metrics import INFER, Quantity
from ..samples import Clocks, Part
from ..settings import Settings
from ..worker.messages import Pace, Taken, Timed

_SAMPLE_MS = 12  # of a group's inputs, for one batch
_MOST_SAMPLED = 16
LONG_MS = 15  # several of the scheduler's time slices


class StoredGate(NamedTuple):
    quantity: Quantity
    figure: str  # of Metrics
    tolerance: float
    name: str


@dataclass(frozen=True)
class Loop:
    settings: Settings

    spins: ClassVar[bool] = False  # in pairs, the runtime's pools spin as they do when deployed
    own_callers: ClassVar[bool] = False  # the calls are made by threads that are started for them
    warms_itself: ClassVar[bool] = False  # most calls meet a new shape anyway, so a short run needs no warm-up
    stores_parts: ClassVar[bool] = True  # each part's stored time gates
    chunk_seconds: ClassVar[float] = 0.1  # of a solo run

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

    def latencies(self, wall_ms: Any, feeds: int) -> Any:
        """The calls that the percentiles are of."""
        return wall_ms

    def figures(self, chunks: Sequence[Timed]) -> dict[str, float]:
        """Beside those that every solo run gives."""
        return {}

    def notes(self, chunks: Sequence[Timed]) -> list[str]:
        return []

    def parts(self, by_size: list[Part]) -> list[Part]:
        return by_size

    def sample(self, part: Part, feed_ms: Sequence[float]) -> Part:
        """What pairs time of a part: its dearest input, and others spread over its sizes."""
        fitting = int(_SAMPLE_MS / max(statistics.fmean(feed_ms[feed] for feed in part.feeds), 1e-6))
        step = -(-len(part.feeds) // min(max(fitting, 1), _MOST_SAMPLED))
        chosen = {*part.feeds[step // 2 :: step], max(part.feeds, key=lambda feed: feed_ms[feed])}
        return msgspec.structs.replace(part, feeds=tuple(sorted(chosen)))

    def pieces(self, part: Part, feed_ms: Sequence[float]) -> list[Sequence[int]]:
        """What two sides that run at once begin together. The part's ratio is the median over these."""
        return [part.feeds]

    def has_long_calls(self, parts: Sequence[Part], feed_ms: Sequence[float]) -> bool:
        return all(sum(feed_ms[feed] for feed in part.feeds) > LONG_MS for part in parts)

    def also_paired(self) -> list[Settings]:
        """Other ways of calling, for what pairs of this one cannot show."""
        return []

    def clocks(self, usual: Clocks) -> Clocks:
        return usual

    def startup_ms(self, taken: Taken) -> float:
        return taken.cpu_ms

    def stored_gates(self) -> list[StoredGate]:
        settings = self.settings
        if settings.compare != "stored":
            return [StoredGate(INFER, "cpu_ms", settings.stored_tolerance, "stored best CPU time")]
        return [StoredGate(INFER, f"{rank}_ms", settings.tolerance, f"stored {rank}") for rank in ("p50", "p95")]
