"""What the rest of the package may ask of a back end and of its workers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from ..errors import OrtPerfError
from ..host.machine import Machine
from ..host.resident import RamReader
from ..host.workspace import Workspace
from ..settings.setup import Setup
from ..worker.family import Family
from ..worker.messages import Answer, Command, Hello


class Refusal(OrtPerfError):
    """What was to be measured raised an error; the worker itself is sound."""

    def __init__(self, message: str, phase: str = "", worker: object = None) -> None:
        super().__init__(message)
        self.phase = phase
        self.worker = worker


@dataclass(frozen=True)
class Start:
    environment: Mapping[str, str] = field(default_factory=dict)
    # A forked worker starts sooner, but copies its parent's pages as it loads, so it serves only to compare.
    forked: bool = False


class Connection(Protocol):
    """To one worker."""

    pid: int  # of the process under which all its work is done
    timeout: float
    family: Family  # of that process

    def send(self, request: Command[Any]) -> None: ...

    def receive(self, request: Command[Answer], phase: str, tick: Callable[[], object], interval: float) -> Answer:
        """Wait for the answer to `request`, calling `tick` every `interval` seconds."""

    def ram_reader(self, machine: Machine, pid: int) -> RamReader: ...

    def suspend(self) -> None:
        """Until resume(), none of its threads runs."""

    def resume(self) -> None: ...

    def require_alive(self, phase: str) -> None:
        """Raises, with the way in which the worker ended, if it has."""

    def last_words(self) -> str: ...

    def dismiss(self) -> None:
        """Begin to end, without waiting. close() follows."""

    def close(self) -> None: ...


class Backend(Protocol):
    own_processes: ClassVar[bool]  # each worker is one, which can be pinned to a CPU
    compiles_as_it_runs: ClassVar[bool]  # its engine must settle before anything is measured
    collects_garbage: ClassVar[bool]  # a worker's size follows that, so only the runtime's heap can be compared

    def adapt(self, setup: Setup) -> Setup:
        """Raises if the setup asks for what this back end cannot do."""

    def label(self, setup: Setup) -> str:
        """What baseline entries are kept by: cpu, openvino:gpu, chromium:wasm."""

    def start(self, how: Start, timeout: float, space: Workspace) -> Connection: ...

    def missing_providers(self, setup: Setup, hello: Hello) -> dict[str, str]:
        """For each provider that the runtime lacks, how to get it."""

    def under_interpreter(self, python: str) -> "Backend": ...

    def releases(self, package: str) -> list[str]:
        """Those of the runtime that can be fetched."""

    def backend_with(self, package: str, version: str, today: Hello) -> "Backend":
        """This one with that release of the runtime, which is fetched if need be."""
