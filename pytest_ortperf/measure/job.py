"""Everything that decides what a worker runs. Each kind of subject has its own kind of job."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ..backends.protocol import Backend
from ..host.workspace import Workspace
from ..results import InputInfo
from ..samples import Part
from ..settings import Settings
from ..settings.setup import Setup
from ..worker.messages import Feed, Load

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
    environment: Mapping[str, str] = field(default_factory=dict)

    def tuned(self: SomeJob, options: Mapping[str, Any], environment: Mapping[str, str]) -> SomeJob:
        return replace(self, extra_options=options, environment=environment)

    def parts(self) -> list[Part]:
        return [Part()]

    def largest_feed(self) -> int:
        return 0

    def only(self: SomeJob, feeds: Sequence[int]) -> SomeJob:
        """The same, on some of its feeds."""
        return self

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
