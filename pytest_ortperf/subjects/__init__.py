"""What is measured. A subject says what identifies it, what changed, what can stand for its old self, and why."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..backends import backend_for
from ..backends.protocol import Start
from ..baseline.schema import ModelEntry
from ..files import locate, sha256_of
from ..host.workspace import Workspace
from ..measure.allocator import environment_for_comparing
from ..request import Request

if TYPE_CHECKING:
    from .pipeline.targets import Target
    from .protocol import Subject

_MOST_BYTES_TO_GUESS = 2**25


@dataclass(frozen=True)
class Opener:
    """Opening a subject imports its code, which takes a while. So its first worker is started before that."""

    start_ahead: Callable[[Request, Workspace], None]
    open: Callable[[Request, Workspace], "Subject"]


def model_subject(source: Any, against: Any = None) -> Opener:
    def start_ahead(request: Request, space: Workspace) -> None:
        backend = backend_for(request.settings, request.folders)
        is_paired = True if against is not None or request.base else _has_changed(source, request)
        if is_paired is not False:
            backend.start_ahead(Start(environment_for_comparing(spins=False), forked=True), space)
        # Most models that are paired need no run alone.
        if not is_paired or request.settings.limits or request.settings.threads != 1:
            backend.start_ahead(Start(), space)

    def opened(request: Request, space: Workspace) -> "Subject":
        from .model.subject import ModelSubject

        return ModelSubject(source, against, request, space)

    return Opener(start_ahead, opened)


def _has_changed(source: Any, request: Request) -> bool | None:
    """A guess that needs no heavy import, or None if it would take too long. A wrong one costs a worker's start."""
    entries = request.baseline.entries if request.baseline else {}
    own = [entry for key, entry in entries.items() if key[:2] == (request.test, request.name)]
    if not (own and isinstance(source, str | os.PathLike)):
        return False
    path = locate(source, request.folders, "model")
    if path.stat().st_size > _MOST_BYTES_TO_GUESS:
        return None
    return sha256_of(path) not in [entry.model.sha256 for entry in own if isinstance(entry, ModelEntry)]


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
