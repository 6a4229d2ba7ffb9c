"""What is measured. A subject says what identifies it, what changed, what can stand for its old self, and why."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..host.workspace import Workspace
from ..request import Request

if TYPE_CHECKING:
    from .protocol import Subject

# Opening one imports its code, which the engine does only after it has started the first worker.
Opener = Callable[[Request, Workspace], "Subject"]


def model_subject(source: Any, against: Any = None) -> Opener:
    def opened(request: Request, space: Workspace) -> "Subject":
        from .model.subject import ModelSubject

        return ModelSubject(source, against, request, space)

    return opened
