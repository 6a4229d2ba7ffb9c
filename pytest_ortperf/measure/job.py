"""The recipe for what a worker runs. Each kind of subject has its own kind of job."""

import contextlib
import enum
import hashlib
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from ..backends.protocol import Backend, Connection, Start
from ..host.workspace import Workspace
from ..notes import Note, Text
from ..results import InputInfo
from ..samples import Part, Repeats
from ..scenarios import Scenario, scenario_of
from ..settings import Settings
from ..settings.setup import Setup
from ..worker.messages import Command, Feed, Hello, Load, Used
from .allocator import environment_for_comparing

SomeJob = TypeVar("SomeJob", bound="Job")
# A pool that spins would burn CPU time that is not work, and go on into the other side's turn.
NO_SPINNING = {
    "session.intra_op.allow_spinning": "0",
    "session.inter_op.allow_spinning": "0",
    "session.force_spinning_stop": "1",
}


class Sharing(enum.Enum):
    """Whether the workers of a user's code serve other tests too."""

    NONE = enum.auto()
    AFTERWARDS = enum.auto()  # They start with this test.
    FULL = enum.auto()


class Connections(NamedTuple):
    each: list[Connection]
    have_a_past: bool = False  # They have run other tests.


@dataclass(frozen=True)
class Observed:
    """What a job turned out to use, once it had run."""

    provider: str
    threads: int  # of its largest pool. 0 is the runtime's default.
    runs_branches_in_parallel: bool = False
    used: Used | None = None  # by a user's code
    notes: Sequence[Note] = ()

    @property
    def collection_mb(self) -> float:
        """pytest's own memory for the tests of a file is never counted."""
        return self.used.collection_mb if self.used else 0

    @property
    def set_aside_mb(self) -> float:
        """Nor does a figure count numpy and the runtime. A model's worker starts with those."""
        return self.used.runtime_mb + self.collection_mb if self.used else 0


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    settings: Settings
    setup: Setup
    backend: Backend
    extra_options: Mapping[str, Any] = field(default_factory=dict)  # These win over the setup's own.
    start: Start = Start()
    brief: bool = False  # Its figures are only shown, so it need not run for long.
    compared: bool = False  # It is one side of a comparison.
    keeps_spinning: bool = False  # In pairs, its pools spin as they do when deployed.
    runs_apart: bool = False  # The two sides of a pair never run at the same time.
    repeats: Repeats | None = Repeats.KEPT  # None: its first calls are to tell.
    deadline: float = math.inf  # At this time.monotonic(), waiting for its worker ends in OutOfTime.

    @property
    def scenario(self) -> Scenario:
        return scenario_of(self.settings)

    @property
    def label(self) -> str:
        return self.backend.label(self.setup)

    @property
    def spins(self) -> bool:
        return self.keeps_spinning or self.scenario.spins

    @property
    def serial(self) -> bool:
        """Whether the recipe alone says that one thread does all the work."""
        return self.setup.serial and self.scenario.callers == 1

    def tuned(self: SomeJob, options: Mapping[str, Any], environment: Mapping[str, str]) -> SomeJob:
        return replace(self, extra_options=options, start=Start({**self.start.environment, **environment}))

    def for_comparing(self: SomeJob, options: Mapping[str, Any]) -> SomeJob:
        environment = {**self.start.environment, **environment_for_comparing(self.spins, self.is_code)}
        return replace(self, extra_options=options, start=Start(environment, self.may_be_forked()), compared=True)

    def for_a_pair(self: SomeJob) -> SomeJob:
        return self.for_comparing({} if self.spins else NO_SPINNING)

    @contextlib.contextmanager
    def connect(self, jobs: Sequence["Job"], space: Workspace, sharing: Sharing) -> Iterator[Connections]:
        """To a worker for each of `jobs`, which are of this job's kind."""
        with contextlib.ExitStack() as stack:
            found = []
            for job in jobs:
                found.append(job.backend.start(job.start, job.settings.timeout, space))
                stack.callback(found[-1].close)
            for connection in found:  # All are dismissed before any is waited for, so that they exit together.
                stack.callback(connection.dismiss)
            yield Connections(found)

    def engines_folder(self, scratch: str | os.PathLike[str], *identity: object) -> str:
        """Each side keeps its own, from one pair to the next. Alone, a job uses the user's cache, as when deployed."""
        if not self.compared:
            return ""
        side = hashlib.sha256(repr((self.backend, *identity)).encode(errors="replace")).hexdigest()[:12]
        return os.path.join(scratch, f"engines-{side}")

    @abstractmethod
    def load(self) -> Load: ...

    @abstractmethod
    def observe(self, ask: Callable[[Command[Any]], Any]) -> Observed:
        """Called once it has run."""

    @abstractmethod
    def on_one_thread(self: SomeJob) -> SomeJob:
        """The same, with every session confined to its calling thread."""

    def does_the_same_as(self, other: "Job") -> bool:
        return self.backend == other.backend and repr(self.load()) == repr(other.load())

    @property
    def is_code(self) -> bool:
        """Then its first run is judged apart from its start-up, and its fixtures can be made anew."""
        return False

    @property
    def brief_seconds(self) -> tuple[float, float]:
        """How long calls whose figures are only shown go on: at least, and at most for the sake of min_runs."""
        return 0.1, 1.5

    @property
    def tail_seconds(self) -> float:
        """How long a pair looks for rare slow calls, where no run alone has done so."""
        return 0.1

    @property
    def needs_its_own_process(self) -> bool:
        return True

    def hello(self) -> Hello | None:
        """What its worker would say of itself, if that is known without one."""
        return None

    def may_be_forked(self) -> bool:
        return False

    def feeds(self) -> list[Feed]:
        return []

    def feed_count(self) -> int:
        """A user's code makes its own inputs, and counts as one."""
        return max(1, len(self.feeds()))

    def answer_count(self) -> int:
        """For how many of its feeds it can give its outputs."""
        return 0

    def parts(self) -> list[Part]:
        return self.scenario.parts([Part()])

    def largest_feed(self) -> int:
        return 0

    def only(self: SomeJob, feeds: Sequence[int]) -> SomeJob:
        """The same, on some of its feeds."""
        return self

    def varied_feeds(self, space: Workspace) -> list[Feed]:
        """More of the same, for the leak check."""
        return []

    def leak_cycles(self) -> dict[str, Command[Any]]:
        """What else the leak check repeats beside the calls, by its name."""
        return {}

    def token_figures(self, step_ms: Sequence[float]) -> dict[str, float]:
        return {}

    def notes(self) -> Sequence[Text]:
        return []

    def advice(self, phase: str, error_text: str) -> str:
        """The next step, after a refusal."""
        return ""

    def inputs(self) -> dict[str, InputInfo]:
        return {}

    def model_path(self) -> str:
        return ""

    def file_bytes(self) -> int:
        return 0

    def check_outputs(self, shapes: Mapping[str, Any]) -> None:
        """Raises if the first run did other work than was asked for."""
        return

    def nodes_by_provider(self, space: Workspace) -> dict[str, int]:
        """For a runtime that does not say so while it compiles. Empty if it cannot be told."""
        return {}
