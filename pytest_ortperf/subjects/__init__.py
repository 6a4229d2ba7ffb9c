"""What is measured. A subject says what identifies it, what changed, what can stand for its old self, and why."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..request import Request
from ..worker.messages import Target

if TYPE_CHECKING:
    from ..host.workspace import Workspace
    from .protocol import Subject


@dataclass(frozen=True)
class GivenModel:
    """A path or bytes, and the same for `against=`."""

    source: Any
    against: Any = None

    def open(self, request: Request, space: "Workspace") -> "Subject":
        from .model.subject import ModelSubject

        return ModelSubject(self.source, self.against, request, space)


@dataclass(frozen=True)
class GivenCode:
    target: Target
    against: Target | None = None

    def open(self, request: Request, space: "Workspace") -> "Subject":
        from .code.subject import CodeSubject

        return CodeSubject(self.target, self.against, request, space)


Given = GivenModel | GivenCode
