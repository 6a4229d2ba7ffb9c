"""What is measured. A subject says what identifies it, what changed, what can stand for its old self, and why."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..host.workspace import Workspace
from ..request import Request

if TYPE_CHECKING:
    from .protocol import Subject


@dataclass(frozen=True)
class Opener:
    """Opening a subject imports its code, which the engine does only after it has started the first worker."""

    open: Callable[[Request, Workspace], "Subject"]
    environment: Mapping[str, str] = field(default_factory=dict)  # of that worker


def model_subject(source: Any, against: Any = None) -> Opener:
    def opened(request: Request, space: Workspace) -> "Subject":
        from .model.subject import ModelSubject

        return ModelSubject(source, against, request, space)

    return Opener(opened)


def pipeline_subject(factory: Any, args: Any = (), against: Any = None) -> Opener:
    # A test module imports pytest, which is no part of what users ship.
    tested = "pytest" in getattr(factory, "__globals__", ())
    environment = {"ORTPERF_PRELOAD": "ortperf_worker.code.program" + " pytest" * tested}

    def opened(request: Request, space: Workspace) -> "Subject":
        from .pipeline.subject import PipelineSubject

        return PipelineSubject((factory, against), args, environment, request, space)

    return Opener(opened, environment)
