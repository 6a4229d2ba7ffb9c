"""The way into the gate. A fault comes back as a result whose verdict is `error`."""

from ..errors import OrtPerfError
from ..request import Outcome, Request
from ..subjects import Given


def assess(request: Request, given: Given) -> Outcome:
    from .gate import run_gate  # pytest's own process imports this module only to name its function.

    try:
        with request.workspace() as space:
            return run_gate(given.open(request, space), request, space)
    except OrtPerfError as error:
        return request.failure(error)
