"""What pairs yield and the judge reads, before any verdict."""

import enum
import math
from collections.abc import Mapping
from typing import Any

from .results import Record


class Clock(enum.Enum):
    CPU = enum.auto()
    CPU_AND_WAITING = enum.auto()  # It adds sleeps, locks and disks, but not the wait for a CPU.
    WALL = enum.auto()
    UNQUEUED = enum.auto()  # This is wall time without the share in which threads waited for a CPU.


class Repeats(enum.Enum):
    """How a test's later calls relate to its first."""

    KEPT = enum.auto()  # They use the same fixtures.
    RENEWED = enum.auto()  # Its own fixtures are made anew for each.
    EMPTY = enum.auto()  # Either way they are nearly empty, so the first run is the call.


class Part(Record, frozen=True):
    """A piece of the work that is judged on its own, such as the inputs of one size."""

    feeds: tuple[int, ...] = (0,)
    label: str = ""
    quantity: str = "infer"


class PartTime(Record, frozen=True):
    """A part's time for one call of today's side."""

    part: Part
    cpu_ms: float
    p50_ms: float


class Ratio(Record, frozen=True):
    """One pair's figure for one cost."""

    before: float
    log: float  # of after over before
    error: float = 0  # the standard error of `log` that the noise of the turns gives


class Timing(Record, frozen=True):
    """A part's time in one pair."""

    part: Part
    typical: Ratio  # of a usual call, by the pair's clock
    mean: Ratio  # of all calls, by the same clock
    # These two are from turns in which the sides were free to use all CPUs, and None if one thread does all the work.
    wall: Ratio | None = None
    unqueued: Ratio | None = None  # It is also None if the system does not tell.


class SteadyRam(Record, frozen=True):
    """A peak under the steady allocator."""

    ram_mb: float
    code_mb: float | None = None  # the machine code in it, if that is known


class SideFigures(Record, frozen=True):
    """One process of a pair, with its descendants."""

    startup: dict[str, float]  # ms by phase
    ram_mb: float | None = None
    serving_mb: float | None = None
    vram_mb: float | None = None
    code_mb: float = 0  # of `ram_mb` and `serving_mb`, what is not compared, such as machine code
    peaks: dict[str, float] = {}  # MB by phase
    latencies: list[float] = []
    runtime: str = ""
    output_shapes: dict[str, Any] = {}
    first_run_ms: float | None = None  # if that is judged apart from start-up
    # `startup` and `first_run_ms` by CPU time, if they hold wall time for want of a better view of waiting.
    without_wall_time: tuple[dict[str, float], float] | None = None


class Pair(Record, frozen=True):
    before: SideFigures
    after: SideFigures
    timings: list[Timing]
    clock: Clock = Clock.CPU
    on_device: bool = False
    same_threads: bool = True  # The two sides' sessions have pools of the same size.
    quiet: bool = True  # Other work left the cores that the turns needed.
    luck: float = 0  # How far one process differs from the next by chance, as a standard deviation of the log ratio.
    has_a_past: bool = False  # Its processes have run other tests.
    may_hide_memory: bool = False  # What those have left behind may serve one side better than the other.
    repeats: Repeats = Repeats.KEPT


class Offset(Record, frozen=True):
    """How the reference that ran stands to the one that it is in place of, as logarithms."""

    shift: float = 0  # what the real one costs more
    margin: float = 0  # half the 95% interval of that


def joined(first: Mapping[str, Offset], second: Mapping[str, Offset]) -> dict[str, Offset]:
    """The offsets of two steps, one after the other, by quantity."""
    found = dict(first)
    for name, offset in second.items():
        other = first.get(name, Offset())
        found[name] = Offset(other.shift + offset.shift, math.hypot(other.margin, offset.margin))
    return found
