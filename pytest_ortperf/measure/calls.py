"""What the calls of one Run cost."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..worker.messages import Ran, Run, Taken

# Work outside the calling thread counts from this share of the whole.
_SHARE_ELSEWHERE = 0.02


@dataclass(frozen=True)
class Calls:
    """A request and its answer. Times are ms for one call."""

    run: Run
    ran: Ran

    @property
    def count(self) -> int:
        return len(self.ran.wall_ns)

    @property
    def feeds(self) -> Any:
        return np.resize(self.run.feeds, self.count)

    @property
    def wall_ms(self) -> Any:
        return self.ran.wall_ns / 1e6

    @property
    def wall_of_batches(self) -> Any:
        if self.ran.per_second:  # Several callers were served at once.
            return np.array([1e3 / self.ran.per_second])
        return self.wall_ms.reshape(-1, self.run.batch).mean(axis=1)

    @property
    def cost_of_batches(self) -> Any:
        """CPU time of the whole process tree, and waiting. What is known only for the run is shared among its calls."""
        taken = self.ran.taken
        if self.ran.cpu_ns is None:
            return np.array([(taken.cpu_ms + taken.waited_ms) / self.count])
        return self.ran.cpu_ns / 1e6 / self.run.batch + (taken.children_ms + taken.waited_ms) / self.count

    @cached_property
    def median_cost_ms(self) -> float:
        return median(self.cost_of_batches)

    @property
    def cost_ms(self) -> Any:
        """For each call."""
        batches = self.cost_of_batches
        return np.repeat(batches, self.count // len(batches))

    @property
    def cost_with_own_waits(self) -> Any:
        """Like cost_ms, but the run's waiting goes to the calls that took longest, which are those that waited."""
        waited_ms = self.ran.taken.waited_ms
        excess = np.maximum(self.wall_ms - median(self.wall_ms), 0)
        longest_first = np.argsort(-excess)
        waits = np.zeros(self.count)
        waits[longest_first] = np.diff(np.minimum(np.cumsum(excess[longest_first]), waited_ms), prepend=0)
        return self.cost_ms + waits - waits.sum() / self.count

    @property
    def duration_ms(self) -> float:
        """How long a call takes if nothing else has the CPUs, with the steps around it that are not timed."""
        timed_ms = float(min(self.cost_of_batches.mean(), self.wall_ms.mean()))
        return max(1e-4, timed_ms + self.ran.taken.untimed_ms / self.count)

    def unqueued_ms(self, cpus: int) -> float:
        """Wall time if no other work had the CPUs: the CPU time over the number of threads that could run."""
        taken = self.ran.taken
        if taken.served is None:
            return float(self.wall_of_batches.mean())
        busy_ms = float(self.wall_of_batches.mean()) - taken.waited_ms / self.count
        return max(busy_ms * taken.served, taken.cpu_ms / self.count / cpus) + taken.waited_ms / self.count


def median(values: Any) -> float:
    """numpy's own would first import numpy.ma, which takes longer than a short run."""
    return float(statistics.median(values.tolist()))


def is_concurrent(spent: Sequence[Taken]) -> bool:
    """Whether other threads or processes than the calling thread took part."""
    whole = sum(taken.cpu_ms for taken in spent)
    return whole - sum(taken.calling_thread_ms for taken in spent) > _SHARE_ELSEWHERE * whole
