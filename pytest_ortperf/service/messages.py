"""What passes between pytest and the gate's process. Both are ours, so it is pickled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar


@dataclass(frozen=True)
class Task:
    """Call `function(request, *arguments)`. The request is the last one that was sent, with `changes` made to it."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    changes: dict[str, Any]


@dataclass(frozen=True)
class TaskResult:
    value: Any = None
    error: BaseException | None = None

    def get(self) -> Any:
        if self.error:
            raise self.error
        return self.value


@dataclass(frozen=True)
class Callback:
    """A function that stays in pytest's process, such as a closure of the test's. Calling it asks that process."""

    number: int
    __name__: str

    ask: ClassVar[Callable[["Callback", tuple[Any, ...]], Any]]  # The gate's process sets this.

    def __call__(self, *arguments: Any) -> Any:
        return Callback.ask(self, arguments)


INTERRUPT = b"interrupt"
CLOSE = b"close"
