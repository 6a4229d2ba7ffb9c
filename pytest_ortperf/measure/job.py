"""Everything that decides what a worker runs. Each kind of subject has its own kind of job."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

from ..backends.protocol import Backend, Start
from ..host.workspace import Workspace
from ..results import InputInfo
from ..samples import Part
from ..settings import Settings
from ..settings.runtime import CPU
from ..settings.setup import Setup
from ..ways import Way, way_of
from ..worker.messages import Feed, Load, Usage, Used
from .allocator import steady_memory_and_time

SomeJob = TypeVar("SomeJob", bound="Job")
# A pool that spins would burn CPU time that is not work, and go on into the other side's turn.
NO_SPINNING = {f"session.{pool}_op.allow_spinning": "0" for pool in ("intra", "inter")}
NO_SPINNING["session.force_spinning_stop"] = "1"


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    settings: Settings
    setup: Setup
    backend: Backend
    # What a way of measuring adds. It wins over the setup's own options.
    extra_options: Mapping[str, Any] = field(default_factory=dict)
    start: Start = Start()
    brief: bool = False  # its figures are only shown, so timing may end once they are steady
    compared: bool = False  # it is one side of a comparison
    keeps_spinning: bool = False  # in pairs, its pools spin as they do when deployed

    @property
    def spins(self) -> bool:
        return self.keeps_spinning or self.way.spins

    @property
    def label(self) -> str:
        return self.backend.label(self.setup)

    def tuned(self: SomeJob, options: Mapping[str, Any], environment: Mapping[str, str]) -> SomeJob:
        return replace(self, extra_options=options, start=Start({**self.start.environment, **environment}))

    def for_comparing(self: SomeJob, options: Mapping[str, Any]) -> SomeJob:
        """With a steady allocator and, unless a device might be opened before the fork, from a warm process."""
        # Sets then iterate alike on both sides.
        seed = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED") or "1"} if self.runs_code else {}
        environment = {**self.start.environment, **steady_memory_and_time(), **seed}
        start = Start(environment, warm=self.setup.provider == CPU)
        return replace(self, extra_options=options, start=start, compared=True)

    def engines_folder(self, scratch: str | os.PathLike[str], *identity: object) -> str:
        """Each side keeps its own, from one pair to the next. Alone, a job uses the user's cache, as when deployed."""
        side = hashlib.sha256(repr((self.backend, *identity)).encode(errors="replace")).hexdigest()[:12]
        return os.path.join(scratch, f"engines-{side}") if self.compared else ""

    # A user's code keeps state, starts threads and depends on the hash seed, which measuring must allow for.
    runs_code: ClassVar[bool] = False

    def learned(self: SomeJob, ask: Callable[[Usage], Used]) -> SomeJob:
        """With what shows only once it has run."""
        return self

    def cpu_clock(self) -> str:
        return "CPU time"

    def starts_threads(self) -> bool:
        """Whether a call does. They would inherit the CPU that its thread is pinned to."""
        return False

    @property
    def way(self) -> Way:
        return way_of(self.settings)

    @property
    def serial(self) -> bool:
        """Whether one thread does all the work."""
        return self.setup.serial and self.way.callers == 1

    def parts(self) -> list[Part]:
        return self.way.parts([Part()])

    def token_figures(self, step_ms: Sequence[float]) -> dict[str, float]:
        return {}

    def notes(self) -> list[str]:
        return []

    def largest_feed(self) -> int:
        return 0

    def only(self: SomeJob, feeds: Sequence[int]) -> SomeJob:
        """The same, on some of its feeds."""
        return self

    @abstractmethod
    def load(self) -> Load: ...

    @abstractmethod
    def advice(self, phase: str, complaint: str) -> str:
        """The next step, after a refusal."""

    def feeds(self) -> list[Feed]:
        return []

    def varied_feeds(self, space: Workspace) -> list[Feed]:
        """More of the same, for the leak check."""
        return []

    def inputs(self) -> dict[str, InputInfo]:
        return {}

    def file_bytes(self) -> int:
        return 0

    def check_outputs(self, shapes: Mapping[str, Any]) -> None:
        """Raises if the first run did other work than was asked for."""
        return

    def nodes_by_provider(self, space: Workspace) -> dict[str, int]:
        """For a runtime that does not say so while it compiles. Empty if it cannot be told."""
        return {}
