"""The ways into the gate. What they return has been put into words, and a fault is a result whose verdict is `error`.

pytest's own process imports this module only to name its functions, so each imports what it needs.
"""

from collections.abc import Callable
from typing import Any

from .errors import OrtPerfError
from .request import Outcome, Request
from .results import Result
from .subjects import Given


def assess(request: Request, given: Given) -> Outcome:
    """Judge it, or tune it if the request asks for that."""
    from .report.wording import say, worded_outcome

    if request.tuning:
        from .tuning.tuner import run_tuner as engine
    else:
        from .engine.gate import run_gate as engine
    try:
        with request.workspace() as space:
            return worded_outcome(engine(given.open(request, space), request, space))
    except OrtPerfError as error:
        return request.failure(say(error))


def scale(request: Request, *arguments: Any) -> Outcome:
    from .growth.scaling import assess_scaling
    from .report.wording import worded_outcome

    return worded_outcome(assess_scaling(request, *arguments))


def bisect(given: Given, good: str, bad: str, request: Request, show: Callable[[str], None]) -> tuple[Result, str]:
    """The comparison across the step that was found, and its release. That is empty if `bad` is not worse."""
    from .engine.bisect import find_the_release
    from .report.wording import say, worded

    result, release = find_the_release(given, good, bad, request, lambda note: show(say(note)))
    return worded(result), say(release)
