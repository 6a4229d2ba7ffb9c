"""What the engine is asked, and what it answers."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from .baseline.file import Baseline
from .baseline.schema import Entry, Update
from .errors import OrtPerfError
from .redaction import without_secrets
from .results import Result
from .settings import Settings
from .settings.tuning import TuneOptions
from .worker.messages import Invocation

if TYPE_CHECKING:
    from .host.workspace import Workspace


def _is_never_gone(test: str) -> bool:
    return False


def _nothing(*_: object) -> None:
    """Unlike a lambda, it can be sent to another process."""


@dataclass(frozen=True)
class Request:
    id: str
    name: str
    settings: Settings
    folders: tuple[Path, ...]  # where relative paths are looked up
    test: str = ""  # the baseline's name for the test
    baseline: Baseline | None = None
    baseline_path: Path = Path("ortperf-baseline.json")
    base: str | None = None  # a git ref to compare with, in place of the baseline
    test_files: tuple[str, ...] = ("conftest.py",)  # patterns
    test_file: str = ""
    invocation: Invocation | None = None  # of pytest
    variables: Mapping[str, str] = field(default_factory=dict)  # that the test has set, for a model's workers
    outputs: tuple[Path, ...] = ()  # reports and profiles that this run writes
    verbose: bool = False
    accept: str | None = None  # the command that records this measurement
    is_gone: Callable[[str], bool] = _is_never_gone
    update: bool = False
    reference_python: str | None = None
    fetch: bool = False
    keep_trace: bool = False
    always_explain: bool = False
    against_settings: Settings | None = None  # of what it is held against, where those are not its own
    tuning: TuneOptions | None = None  # it is to be tuned, not judged against anything
    # A workspace for what is kept warm from one measurement to the next.
    lasting: Callable[[], "Workspace | None"] = _nothing
    progress: Callable[[str], None] = _nothing
    # A changed copy is a new request, so this is set anew for each.
    began: float = field(default_factory=time.monotonic, init=False, compare=False)

    def workspace(self) -> AbstractContextManager["Workspace"]:
        from .host.workspace import workspace  # pytest's own process has no need of it.

        return workspace(self.progress, self.lasting(), self.variables)

    def entry(self, provider: str) -> Entry | None:
        return self.baseline.entries.get((self.test, self.name, provider)) if self.baseline else None

    def failure(self, error: OrtPerfError | str) -> "Outcome":
        return failure(self.id, self.name, str(error))


@dataclass(frozen=True)
class Outcome:
    result: Result
    update: Update | None = None
    trace: bytes | None = None  # zlib-compressed

    @property
    def was_interrupted(self) -> bool:
        return bool(self.result.tuning and self.result.tuning.interrupted)


def failure(test_id: str, name: str, why: str) -> Outcome:
    return Outcome(Result(id=test_id, name=name, verdict="error", error=without_secrets(why)))
