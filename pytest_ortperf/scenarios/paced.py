"""Calling as a service is called: by several threads at once, or on a schedule."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from ..metrics import CPU_USE, THROUGHPUT, Quantity
from ..samples import Part
from ..settings import Settings
from ..worker.messages import Ran, Run, Taken
from .loop import Loop, StoredGate, Turn

# Callers that have finished no longer compete, so a turn must be long against one call.
_CALLERS_TURN_MS = 40
# A turn on a schedule spans a dozen ticks of a coarse CPU clock.
_RATE_TURN_MS = 180
_KEEPING_UP = 0.9  # of the rate


class _Paced(Loop):
    """Inputs of all sizes are mixed, as in a service, so one quantity is judged over all of them."""

    quantity: ClassVar[Quantity]
    is_paced = True

    def parts(self, by_size: list[Part]) -> list[Part]:
        feeds = sorted(feed for part in by_size for feed in part.feeds)
        return [Part(tuple(feeds), quantity=self.quantity.name)]


class Callers(_Paced):
    quantity = THROUGHPUT
    run_seconds = 0.5

    def turns(self, part: Part, feeds: list[int], call_ms: float, turn_ms: float) -> list[Turn]:
        least = self.callers * max(2, len(feeds))
        return [Turn(part, Run(feeds, calls=max(least, self.calls_in(max(turn_ms, _CALLERS_TURN_MS), call_ms))))]

    def figures(self, runs: Sequence[Ran]) -> dict[str, float]:
        return {"calls_per_s": _calls_per_second(runs)}

    def stored_gates(self) -> list[StoredGate]:
        gates = super().stored_gates()
        if self.settings.compare == "stored":
            gates.append(StoredGate(THROUGHPUT, "calls_per_s", self.settings.tolerance, "stored throughput"))
        return gates


class Rate(_Paced):
    """Its latency depends on the machine's load and on how long it ran, so it is judged by its use of the CPU."""

    quantity = CPU_USE
    spins = True  # Between scheduled calls, that is what costs.
    stores_parts = False
    run_seconds = math.inf  # A pause would clear its backlog.

    @property
    def _rate(self) -> float:
        return self.settings.rate or 1

    def calls_in(self, ms: float, call_ms: float) -> int:
        return math.ceil(ms / 1e3 * self._rate)

    def turns(self, part: Part, feeds: list[int], call_ms: float, turn_ms: float) -> list[Turn]:
        # A rate that cannot be kept must not make the turn endless.
        calls = min(self.calls_in(_RATE_TURN_MS, call_ms), super().calls_in(_RATE_TURN_MS, call_ms))
        return [Turn(part, Run(feeds, calls=max(len(feeds), calls)))]

    def cost_of(self, ms: float) -> float:
        """The percent of a core that the schedule takes."""
        return ms * self._rate / 10

    def startup_ms(self, taken: Taken) -> float:
        """Its pools spin, which is no part of starting."""
        return min(taken.wall_ms, super().startup_ms(taken))

    def figures(self, runs: Sequence[Ran]) -> dict[str, float]:
        cpu_ms = sum(ran.taken.cpu_ms for ran in runs) / sum(len(ran.wall_ns) for ran in runs)
        calls_per_s = _calls_per_second(runs)
        return {"cpu_percent": cpu_ms * calls_per_s / 10, "calls_per_s": calls_per_s, "cpu_ms": cpu_ms}

    def notes(self, runs: Sequence[Ran]) -> list[str]:
        made = _calls_per_second(runs)
        slack = 1e3 / sum(ran.taken.wall_ms for ran in runs)  # The last call of a short run may end late.
        if made + slack >= _KEEPING_UP * self._rate:
            return []
        return [
            f"it made {made:.3g} calls a second, not {self._rate:g}, so its latency is that of a backlog, and "
            "grows with the length of the run"
        ]

    def also_paired(self) -> list[Settings]:
        """A pool that spins uses as much CPU however long a call takes, and a call that waits uses none."""
        return [replace(self.settings, rate=None, callers=None)]

    def stored_gates(self) -> list[StoredGate]:
        tolerance = self.settings.tolerance if self.settings.compare == "stored" else self.settings.stored_tolerance
        return [StoredGate(CPU_USE, "cpu_percent", tolerance, "stored CPU use")]


def _calls_per_second(runs: Sequence[Ran]) -> float:
    return sum((ran.per_second or 0) * ran.taken.wall_ms for ran in runs) / sum(ran.taken.wall_ms for ran in runs)
