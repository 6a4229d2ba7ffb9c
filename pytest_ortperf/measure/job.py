"""Everything that decides what a worker runs. Each kind of subject has its own kind of job."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ..backends.protocol import Backend
from ..host.workspace import Workspace
from ..results import InputInfo
from ..settings import Settings
from ..settings.setup import Setup
from ..worker.messages import Feed, Load

SomeJob = TypeVar("SomeJob", bound="Job")


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    settings: Settings
    setup: Setup
    backend: Backend
    # What a way of measuring adds. The setup's own options win.
    extra_options: Mapping[str, Any] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)

    def tuned(self: SomeJob, options: Mapping[str, Any], environment: Mapping[str, str]) -> SomeJob:
        return replace(self, extra_options=options, environment=environment)

    @abstractmethod
    def load(self) -> Load: ...

    @abstractmethod
    def feeds(self) -> list[Feed]: ...

    @abstractmethod
    def varied_feeds(self, space: Workspace) -> list[Feed]:
        """More of the same, for the leak check."""

    @abstractmethod
    def inputs(self) -> dict[str, InputInfo]: ...

    @abstractmethod
    def file_bytes(self) -> int: ...

    @abstractmethod
    def advice(self, phase: str, complaint: str) -> str:
        """The next step, after a refusal."""

    @abstractmethod
    def check_outputs(self, shapes: Mapping[str, Any]) -> None:
        """Raises if the first run did other work than was asked for."""

    @abstractmethod
    def nodes_by_provider(self, space: Workspace) -> dict[str, int]:
        """For a runtime that does not say so while it compiles."""
