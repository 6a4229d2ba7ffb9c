"""The way into the tuner."""

from ..errors import OrtPerfError
from ..host.workspace import workspace
from ..request import Outcome, Request
from ..subjects import Opener


def tune(subject: Opener, request: Request) -> Outcome:
    """A fault comes back as a result whose verdict is `error`."""
    from .tuner import run_tuner  # which imports numpy

    try:
        with workspace(request.progress, request.lasting()) as space:
            return run_tuner(subject.open(request, space), request, space)
    except OrtPerfError as error:
        return request.failure(error)
