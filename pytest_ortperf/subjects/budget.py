"""An explanation is a courtesy: it gets a limited time, and whatever befalls it, the verdict stands."""

import contextlib
import math
import time
from collections.abc import Iterator

from ..errors import OutOfTime
from ..host.workspace import Workspace
from ..notes import Note
from ..request import Request
from ..results import Result

_LEAST_SECONDS = 5
# Workers are stopped at this share of the budget. The rest is for ending them and reading their profiles.
_SHARE_FOR_WORKERS = 0.85


def budget_seconds(verdict_seconds: float) -> float:
    return max(_LEAST_SECONDS, verdict_seconds)


def wants_a_profile(request: Request) -> bool:
    return request.settings.profile or request.keep_trace


class TimeAllowed:
    """It starts when the verdict is known, and lasts as long as that took. A profile that was asked for lifts it."""

    def __init__(self, result: Result, request: Request, space: Workspace) -> None:
        now = time.monotonic()
        self._remarks = result.unworded.remarks
        self._seconds = budget_seconds(now - request.began)
        self.deadline = math.inf if wants_a_profile(request) else now + self._seconds * _SHARE_FOR_WORKERS
        space.progress(f"{result.verdict}; looking for the cause")

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Turn a failure of the steps inside into a note on the result."""
        try:
            yield
        except OutOfTime:
            self._remarks.append(Note("out_of_time", seconds=self._seconds))
        except Exception as error:  # Not even a fault of our own may turn a verdict into an error.
            self._remarks.append(Note("not_profiled", why=error))
