"""The way into the tuner."""

from ..errors import OrtPerfError
from ..request import Outcome, Request
from ..subjects import Given


def tune(request: Request, given: Given) -> Outcome:
    """A fault comes back as a result whose verdict is `error`."""
    from .tuner import run_tuner  # which imports numpy

    try:
        with request.workspace() as space:
            return run_tuner(given.open(request, space), request, space)
    except OrtPerfError as error:
        return request.failure(error)
