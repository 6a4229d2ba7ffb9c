"""What workers yield and the judge reads, before any verdict."""

from .results import Record


class Side(Record, frozen=True):
    """One process of a pair."""

    startup: dict[str, float]  # ms by phase
    cpu_ms: float
    wall_ms: float
    ram_mb: float | None = None
    vram_mb: float | None = None
    peaks: dict[str, float] = {}  # MB by phase
    latencies: list[float] = []
    runtime: str = ""


class Pair(Record, frozen=True):
    before: Side
    after: Side
    cpu_ratio: float
    wall_ratio: float
    quiet: bool  # other work left enough cores for the wall time to count
