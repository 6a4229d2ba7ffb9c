"""Starting the profiler of a kind, in a side's worker or in one of its Python children."""

from __future__ import annotations

import atexit

from .memory_profiler import MemoryProfiler
from .profiler import Profiler
from .time_profiler import TimeProfiler
from .tree import OwnFiles


def profiler_for(kind: str, tree: OwnFiles, folder: str, in_a_child: bool = False) -> Profiler:
    return {"time": TimeProfiler, "memory": MemoryProfiler}[kind](tree, folder, in_a_child)


def profile_a_child(kind: str, tree: OwnFiles, folder: str) -> Profiler:
    profiler = profiler_for(kind, tree, folder, in_a_child=True)
    atexit.register(profiler.report_the_end)
    return profiler
