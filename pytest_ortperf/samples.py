"""What workers yield and the judge reads, before any verdict."""

from typing import Any

from .results import Record


class Part(Record, frozen=True):
    """A piece of the work that is judged on its own, such as the inputs of one size."""

    feeds: tuple[int, ...] = (0,)
    label: str = ""
    quantity: str = "infer"


class PartTime(Record, frozen=True):
    """A part's time for one call, in a solo run."""

    part: Part
    cpu_ms: float
    p50_ms: float


class Ratio(Record, frozen=True):
    before: float  # ms for one call
    ratio: float


class Timing(Record, frozen=True):
    """A part's time in one pair."""

    part: Part
    cpu: Ratio  # of the best calls
    wall: Ratio
    mean: Ratio  # CPU time of all calls
    unqueued: Ratio | None = None  # wall time, without the share in which threads waited for a CPU


class Side(Record, frozen=True):
    """One process of a pair."""

    startup: dict[str, float]  # ms by phase
    ram_mb: float | None = None
    vram_mb: float | None = None
    peaks: dict[str, float] = {}  # MB by phase
    latencies: list[float] = []
    runtime: str = ""
    output_shapes: dict[str, Any] = {}


class Clocks(Record, frozen=True):
    """Which times of a pair can be compared."""

    cpu: str | None = "CPU time"  # what the CPU clock is called, if it counts
    wall: bool = False
    any_load: bool = False  # else wall time counts only from quiet pairs
    parallel: bool = False  # the work can lose parallelism


class Offset(Record, frozen=True):
    """How the reference that ran stands to the one that it is in place of, as logarithms."""

    shift: float = 0  # what the real one costs more
    margin: float = 0  # half the 95% interval of that


class Pair(Record, frozen=True):
    before: Side
    after: Side
    timings: list[Timing]
    clocks: Clocks = Clocks()
    quiet: bool = True  # other work left enough cores for the wall time to count
    offsets: dict[str, Offset] = {}  # by quantity
