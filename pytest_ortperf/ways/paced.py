"""Calling as a service is called: by several threads at once, or on a schedule."""

from collections.abc import Sequence
from dataclasses import replace

from ..metrics import CPU_USE, THROUGHPUT
from ..samples import Clocks, Part
from ..settings import Settings
from ..worker.messages import Taken, Timed
from .loop import Loop, StoredGate

_KEEPING_UP = 0.9


class Callers(Loop):
    own_callers = True
    chunk_seconds = 0.5  # at the end of a chunk, callers that have finished no longer compete

    def figures(self, chunks: Sequence[Timed]) -> dict[str, float]:
        calls = sum((chunk.per_second or 0) * chunk.taken.wall_ms / 1e3 for chunk in chunks)
        return {"calls_per_s": calls / _seconds(chunks)}

    def parts(self, by_size: list[Part]) -> list[Part]:
        return [_whole(by_size, THROUGHPUT.name)]

    def stored_gates(self) -> list[StoredGate]:
        throughput = StoredGate(THROUGHPUT, "calls_per_s", self.settings.tolerance, "stored throughput")
        return super().stored_gates() + [throughput] * (self.settings.compare == "stored")


class Rate(Loop):
    """Its latency depends on the machine's load and on how long it ran, so it is judged by its use of the CPU."""

    spins = True  # between scheduled calls, that is what costs
    own_callers = True
    stores_parts = False

    def figures(self, chunks: Sequence[Timed]) -> dict[str, float]:
        calls, seconds, cpu_ms = _calls(chunks), _seconds(chunks), sum(chunk.taken.cpu_ms for chunk in chunks)
        return {"cpu_percent": cpu_ms / seconds / 10, "calls_per_s": calls / seconds, "cpu_ms": cpu_ms / calls}

    def notes(self, chunks: Sequence[Timed]) -> list[str]:
        calls, seconds, rate = _calls(chunks), _seconds(chunks), self.settings.rate or 0
        if calls + 1 >= _KEEPING_UP * rate * seconds:
            return []
        return [
            f"it made {calls / seconds:.3g} calls a second, not {rate:g}, so its latency is that of a backlog, and "
            "grows with the length of the run"
        ]

    def parts(self, by_size: list[Part]) -> list[Part]:
        return [_whole(by_size, CPU_USE.name)]

    def also_paired(self) -> list[Settings]:
        """A pool that spins uses as much CPU however long a call takes, and a call that waits uses none."""
        return [replace(self.settings, rate=None, callers=None)]

    def clocks(self, usual: Clocks) -> Clocks:
        return Clocks()

    def startup_ms(self, taken: Taken) -> float:
        return min(taken.wall_ms, taken.cpu_ms)

    def stored_gates(self) -> list[StoredGate]:
        tolerance = self.settings.tolerance if self.settings.compare == "stored" else self.settings.stored_tolerance
        return [StoredGate(CPU_USE, "cpu_percent", tolerance, "stored CPU use")]


def _whole(parts: list[Part], quantity: str) -> Part:
    return Part(tuple(sorted(feed for part in parts for feed in part.feeds)), quantity=quantity)


def _calls(chunks: Sequence[Timed]) -> int:
    return sum(len(chunk.ns) for chunk in chunks)


def _seconds(chunks: Sequence[Timed]) -> float:
    return sum(chunk.taken.wall_ms for chunk in chunks) / 1e3
