"""What the rest of the package may ask of a back end and of its workers."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ..errors import OrtPerfError
from ..host.workspace import Workspace
from ..settings.setup import Setup
from ..worker.messages import Answer, Hello, Request


class Refusal(OrtPerfError):
    """What was to be measured raised an error; the worker itself is sound."""


class Worker(Protocol):
    lifetime_peak: int  # bytes, as of the last answer

    def send(self, request: Request[Any]) -> None: ...

    def receive(self, request: Request[Answer], phase: str, tick: Callable[[], None], interval: float) -> Answer:
        """Wait for the answer to `request`, calling `tick` every `interval` seconds."""

    def suspend(self) -> None:
        """Until resume(), none of its threads runs."""

    def resume(self) -> None: ...

    def last_words(self) -> str: ...

    def kill(self) -> None: ...

    def close(self) -> None: ...


class Backend(Protocol):
    def start(self, environment: Mapping[str, str], timeout: float, space: Workspace) -> Worker: ...

    def start_ahead(self, environment: Mapping[str, str], space: Workspace) -> None:
        """Prepare a worker now, for a later start()."""

    def missing_providers(self, setup: Setup, hello: Hello) -> dict[str, str]:
        """For each provider that the runtime lacks, how to get it."""

    def under_interpreter(self, python: str) -> "Backend": ...

    def under_runtime(self, package: str, version: str, today: Hello) -> "Backend":
        """The same, with that release of the runtime, which is fetched if need be."""
