"""What a worker is asked, and what it answers. A request's type names the type of its answer."""

from __future__ import annotations

import math
import os
import re
from dataclasses import dataclass, field
from typing import Any, Generic, Optional, TypeVar

Answer = TypeVar("Answer")
Feed = dict[str, Any]


class Command(Generic[Answer]):
    @property
    def method(self) -> str:
        """Which answers it, given its fields as arguments."""
        return re.sub(r"\B(?=[A-Z])", "_", type(self).__name__).lower()


@dataclass
class Reply:
    answer: Any
    error: str | None
    heap_peak: int = 0  # bytes, of a runtime in a browser
    fatal: bool = False  # the error is not the subject's, and the worker is of no more use


@dataclass
class Taken:
    """What a process and its descendants spent."""

    wall_ms: float
    cpu_ms: float  # Where that clock ticks coarsely, wall time stands in.
    children_ms: float = 0  # the part of it that descendants took
    calling_thread_ms: float = 0  # the part that the calling thread took
    waited_ms: float = 0  # In this time no thread wanted a CPU, as in a sleep.
    # Of the time in which threads wanted a CPU, the share in which they had one. None if some were not seen.
    served: float | None = None
    untimed_ms: float = 0  # This passed too, and is in none of the other figures.
    faults: int = 0  # pages that the process itself has touched for the first time
    has_blocked: bool = False  # The calling thread gave up its CPU to wait. It is told only where threads are seen.
    ended_at: int = 0  # by perf_counter_ns, which all processes share on Linux


@dataclass
class Hello:
    pid: int  # of the process that holds the model
    package: str
    version: str
    providers: list[str]
    installed: list[str]  # builds of the runtime that share its folder
    python: list[int]
    fine_clock: bool = True  # else CPU time ticks too coarsely, and wall time is given in its place
    browser: str | None = None  # with its version
    device: str | None = None  # as a browser names its adapter
    bundle: str | None = None
    notes: list[str] = field(default_factory=list)
    has_fixed_addresses: bool = False
    sees_children: bool = True  # Their CPU time counts in what is taken.
    abi: str = ""  # Wheels fit all interpreters that agree in this.

    @property
    def release(self) -> str:
        return f"{self.package} {self.version}"

    @property
    def runtime(self) -> str:
        return self.release + (f" in {self.browser}, importing {self.bundle}" if self.browser else "")


@dataclass
class Greet(Command[Hello]):
    """A web runtime must know these before it starts."""

    providers: list[str]
    threads: int
    web_bundle: str | None = None


@dataclass
class Recurrence:
    """Which outputs become inputs of the next call, by name."""

    feedback: dict[str, str] = field(default_factory=dict)
    sequence: bool = False  # the feeds are a generation: its first step, then what each later one changes in it
    kept: dict[str, str] = field(default_factory=dict)  # taken from that first step only
    buffers: dict[str, int] = field(default_factory=dict)  # tokens that each holds, of caches that are updated in place


@dataclass
class Pace:
    callers: int | None = None
    rate: float | None = None


@dataclass
class WebSpec:
    path: str
    external: dict[str, str]  # paths, by the location that the model names
    options: dict[str, Any]  # as the web runtime takes them
    bound: bool
    trace: str  # where to write the profile, if one is taken
    recurrence: Recurrence
    run_options: dict[str, str]


@dataclass
class ModelSpec:
    path: str
    providers: dict[str, dict[str, str]]
    threads: int
    options: dict[str, Any]
    io_binding: bool
    fixed_dims: dict[str, int]
    external: list[str] = field(default_factory=list)
    recurrence: Recurrence = field(default_factory=Recurrence)
    run_options: dict[str, str] = field(default_factory=dict)
    pace: Pace = field(default_factory=Pace)
    engines: str = ""  # a folder for compiled engines, in place of the user's cache


@dataclass
class Invocation:
    """How the user started pytest."""

    arguments: list[str]
    folder: str
    rootdir: str
    paths: list[str]  # that sys.path had beside the environment's
    plugins: list[str]  # the modules of those that an index gave
    files: list[str]  # that hold the tests to be gated
    pid: int = 0


@dataclass
class Target:
    """A call to be timed, and the test through which a side gets to it."""

    form: str  # "body", "benchmark", "call", "command" or "factory"
    name: str  # of the measurement
    file: str
    names: list[str]  # of its classes and of the test, with its parameters
    place: list[int] = field(default_factory=list)  # its index among its function's parameters, and their count
    factory: list[str] = field(default_factory=list)  # the file, module and name of one that needs no test to be run
    is_against: bool = False  # It is what `against=` gave.
    earlier: list[dict[str, Any]] = field(default_factory=list)  # the results of the test's earlier measurements
    is_auto: bool = False  # Nobody has marked it.
    may_run_no_model: bool = False  # It is to be gated only if it turns out to run one.
    is_read: bool = False  # The test keeps its result.


@dataclass
class SideSpec:
    """What holds for a side's process from its start to its end."""

    invocation: Invocation
    root: str  # of the work tree
    tree: str = ""  # the side's checkout
    scratch: str = ""
    bytecode: str = ""  # a folder for that of the project's modules
    writable: str = ""  # our own folder, in case it lies in the work tree
    package_paths: dict[str, str] = field(default_factory=dict)  # within the tree, of those installed from it
    options: dict[str, str] = field(default_factory=dict)  # config entries for every session
    profile: str = ""  # "time" or "memory"
    capture: str = ""  # a folder in which to keep the models and their feeds. Their runs are then timed.
    threads: int | None = None  # of every session
    overrides: dict[str, Any] = field(default_factory=dict)  # options of every session, over the code's own
    engines: str = ""  # as for a model


@dataclass
class CodeSpec:
    side: SideSpec
    target: Target
    pace: Pace


@dataclass
class Load(Command[Optional[Taken]]):  # noqa: UP045 (a worker's interpreter may be older than ours)
    """The worker then waits for Compile, so that its memory can be read in between."""

    spec: ModelSpec | CodeSpec | WebSpec


@dataclass
class Compiled:
    taken: Taken
    providers: list[str] | None
    nodes: dict[str, int] | None  # by provider
    load: Taken | None = None  # where loading went on between sessions
    runtime: Taken | None = None  # the part of that in which a user's code imported numpy and the runtime


@dataclass
class Compile(Command[Compiled]):
    pass


@dataclass
class ListPorts(Command[list[Any]]):
    """Name, type and shape of the inputs, then of the outputs."""


@dataclass
class FirstRan:
    taken: Taken
    shapes: dict[str, Any]
    not_finite: list[str]
    command_peak: int = 0  # bytes, of the largest process of a command, which has ended


@dataclass
class Hold(Command[None]):
    """Feeds that are to be in memory before the worker's zero is read."""

    feeds: dict[int, Feed]


@dataclass
class FirstRun(Command[FirstRan]):
    feeds: dict[int, Feed]  # beside those held


@dataclass
class Settle(Command[None]):
    """Call with these feeds until a browser has finished compiling what they need."""

    feeds: list[int]


@dataclass
class OutputShapes(Command[dict[str, Any]]):
    """Of another call like the first."""


@dataclass
class Outputs(Command[dict[str, Any]]):
    feed: int = 0


@dataclass
class Ran:
    taken: Taken
    wall_ns: Any  # an array, with the time of each call
    cpu_ns: Any = None  # an array, with this process's CPU time for each batch, unless calls overlap
    per_second: float | None = None  # calls that were served, where they are paced


@dataclass
class Run(Command[Ran]):
    """Make that many calls, with the feeds in turn, unless the seconds run out first."""

    feeds: list[int]
    calls: int
    batch: int = 1  # The CPU clock is read after this many.
    seconds: float = math.inf
    paced: bool = True  # Otherwise they are made in a plain loop, whatever the scenario.


@dataclass
class Repeat(Command[None]):
    """From now on, keep the test's own fixtures from call to call, or have them made anew for each."""

    renewed: bool


@dataclass
class EndTest(Command[None]):
    """Tear the test's own fixtures down. Another Load may follow."""


@dataclass
class Rewrite(Command[None]):
    """Write a changed copy of the model, with a tool of worker/rewrites.py."""

    tool: str
    spec: ModelSpec
    target: str
    feeds: list[Feed]
    keywords: dict[str, Any] = field(default_factory=dict)  # of the tool


@dataclass
class Recreate(Command[None]):
    """Destroy the session and build it again."""


@dataclass
class Release(Command[None]):
    """Destroy the session, so that its provider clears up. CoreML would leave its compiled models behind."""


@dataclass
class Leave(Command[None]):
    """Clear up as a script does when it ends, and exit."""


@dataclass
class ReleaseFreeMemory(Command[None]):
    """Hand freed memory back, so that what remains is memory in use."""


@dataclass
class RelaxAllocator(Command[None]):
    """Have glibc keep freed blocks for later calls, and this much from the start."""

    spare_mb: float = 0


@dataclass
class EndProfile(Command[str]):
    """Answers with the trace's path."""


@dataclass
class SessionUse:
    """The sessions that one line makes of one model."""

    model: str  # its path, or "" if it was given as bytes
    line: str
    settings: dict[str, str]
    digest: str = ""  # git's id for its content, if that may be gone when the code has ended
    processes: int = 0
    in_a_child: bool = False
    # These are known only from a capture, or from a profile of a child.
    runs: int = 0
    cpu_ms: float = 0
    trace: str = ""
    copy: str = ""  # of a model that has a digest
    feeds: dict[str, str] = field(default_factory=dict)  # .npz files, by their shapes
    shapes: dict[str, list[int]] = field(default_factory=dict)  # of a feed whose values were not kept

    @property
    def key(self) -> str:
        return self.digest or self.model

    @property
    def label(self) -> str:
        return os.path.basename(self.model) or f"the model made in {self.line.rpartition(':')[0]}"


@dataclass
class Used:
    """By the worker and its Python and Node descendants."""

    tree: str = ""  # the side's checkout
    code: list[str] = field(default_factory=list)  # files that Python has run. Of an installed package, only a few.
    modules: dict[str, str] = field(default_factory=dict)  # the files of those that lie elsewhere, by name
    missed: list[str] = field(default_factory=list)  # top-level modules that it has looked for in vain
    opened: list[str] = field(default_factory=list)  # and not written, in order
    written: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)  # sys.path
    sessions: list[SessionUse] = field(default_factory=list)  # that this test has made or run
    shapes: list[str] = field(default_factory=list)  # that its first run has fed them
    runtime_mb: float = 0  # what this test has spent on importing numpy and the runtime
    collection_mb: float = 0  # what pytest has spent on collecting the test's file
    points_at_the_work_tree: bool = False  # It has given a program a path there.
    ports: list[int] = field(default_factory=list)  # on this machine, to which it has connected
    has_a_native_runtime: bool = False  # Its sessions are not watched.
    idle_sessions: bool = False  # None ran in the timed calls.
    finished: str = ""  # what a call returned with its work still to do


@dataclass
class Usage(Command[Used]):
    """What the user's code has used so far."""


NOT_REACHED = "the test did not get to its measurement"
NOT_IMPORTED = "its file cannot be imported"


@dataclass(frozen=True)
class Site:
    """One step on the way to a cost."""

    # It is a "line" of the project, the "import" of a library, or a child "process".
    # The others end a path: "run" and "create" of a model, other "threads", and "gc".
    kind: str
    name: str  # of the file, the model, the library or the process
    number: int = 0  # of the line. A process has its id here until it gets a name, or 0 if it is not known which.


@dataclass
class Sample:
    """What was spent at one place."""

    path: list[Site]  # outermost first. It is empty for what was spent outside the project's code.
    amounts: list[float]  # MB, or ms: for a call, its mean in each round
    count: float = 0  # of a model's runs or sessions, for one call


@dataclass
class Costs:
    """Time, or else memory at its peak."""

    startup: list[Sample]
    call: list[Sample]
    kept: list[Sample] = field(default_factory=list)  # the memory that a call leaves behind
    feeds: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # by model and input: shapes in the calls


@dataclass
class ProfileCalls(Command[None]):
    calls: int


@dataclass
class Breakdown(Command[Costs]):
    pass


@dataclass
class Frame:
    """One worker in a browser."""

    number: int
    browser: str
    switches: list[str]
    runtime: str  # the folder of an onnxruntime-web package
    runs_alone: bool  # Its memory is then that of the page's whole process.


@dataclass
class InFrame(Command[Reply]):
    frame: Frame
    request: Command[Any] | None  # None closes the frame
