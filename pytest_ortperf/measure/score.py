"""Calling the user's `score` function on the answers that a worker gives."""

import math
from typing import Any

from ..errors import OrtPerfError, RaisedByTheUser
from ..host.workspace import Workspace
from ..worker import messages as m
from .job import Job
from .workers import fetch_outputs, started

_DIGITS = 6
_LARGEST = 1e30  # that a baseline can hold


def measure_score(job: Job, space: Workspace) -> float:
    function = job.settings.score
    assert function
    space.progress("score")
    answers = _answers(job, space)
    name = getattr(function, "__name__", "the function")
    try:
        returned = function(answers)
    except Exception as error:  # The user's function may raise anything.
        raised = error if isinstance(error, RaisedByTheUser) else RaisedByTheUser.of(name, error)
        gets = "a list, with a dict of outputs by name for each set of inputs"
        raise OrtPerfError(f"score: {raised}\nIt gets {gets if job.feeds() else 'what the call returned'}.") from None
    try:
        score = math.nan if isinstance(returned, str | bytes) else float(returned)
    except (TypeError, ValueError, OverflowError):
        score = math.nan
    if not abs(score) <= _LARGEST:
        raise OrtPerfError(f"score: {name} returned {str(returned)[:80]}. It must return one finite number.")
    return float(f"{score:.{_DIGITS}g}")


def _answers(job: Job, space: Workspace) -> Any:
    """For a model, a dict of outputs for each set of inputs. For a user's code, what it returned."""
    count = job.answer_count()
    if not count:
        raise OrtPerfError("score= needs outputs, and this kind of measurement has none.")
    if count < len(job.feeds()) and not job.settings.generate:
        if job.settings.feedback:
            raise OrtPerfError(
                "with feedback=, only the first call gives its outputs. Use score= in a call without it."
            )
        # A browser's page gives only those of its first inputs.
        return [fetch_outputs(job.only([feed]), space) for feed in range(len(job.feeds()))]
    with started(job.for_comparing({}), space) as (worker,):
        answers = [worker.ask(m.Outputs(feed), "outputs") for feed in range(count)]
    if job.feeds():
        return answers
    (value,) = answers[0].values()
    return value
