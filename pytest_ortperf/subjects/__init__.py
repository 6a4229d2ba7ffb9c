"""What is measured. A subject says what identifies it, what changed, what can stand for its old self, and why."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..backends import backend_for
from ..backends.protocol import Start
from ..host.workspace import Workspace
from ..measure.allocator import environment_for_comparing
from ..request import Request

if TYPE_CHECKING:
    from .pipeline.targets import Target
    from .protocol import Subject


@dataclass(frozen=True)
class Opener:
    """Opening a subject imports its code, which takes a while. So its first worker is started before that."""

    start_ahead: Callable[[Request, Workspace], None]
    open: Callable[[Request, Workspace], "Subject"]


def model_subject(source: Any, against: Any = None) -> Opener:
    def start_ahead(request: Request, space: Workspace) -> None:
        backend = backend_for(request.settings, request.folders)
        backend.start_ahead(Start(), space)
        may_be_paired = against is not None or request.base or (request.baseline and request.baseline.exists)
        if may_be_paired and backend.forks:  # One process serves all the pairs of a run, so little is lost if not.
            backend.start_ahead(Start(environment_for_comparing(spins=False), forked=True), space)

    def opened(request: Request, space: Workspace) -> "Subject":
        from .model.subject import ModelSubject

        return ModelSubject(source, against, request, space)

    return Opener(start_ahead, opened)


def code_subject(target: "Target", rival: "Target | None" = None) -> Opener:
    def start_ahead(request: Request, space: Workspace) -> None:
        from .pipeline.launch import launch_on, todays_side

        backend = backend_for(request.settings, request.folders)
        on_the_side, start = launch_on(todays_side(backend, request.folders[-1], space), backend, target.preload)
        on_the_side.start_ahead(start, space)

    def opened(request: Request, space: Workspace) -> "Subject":
        from .pipeline.subject import CodeSubject

        return CodeSubject(target, rival, request, space)

    return Opener(start_ahead, opened)


def pipeline_subject(factory: Any, args: Any = (), against: Any = None) -> Opener:
    from .pipeline.targets import FactoryTarget

    return code_subject(FactoryTarget(factory, args), None if against is None else FactoryTarget(against, args))
