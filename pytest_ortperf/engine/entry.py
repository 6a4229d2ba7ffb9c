"""The way into the gate. It imports nothing heavy, so that the first worker starts while the rest is imported."""

from ..errors import OrtPerfError
from ..host.workspace import workspace
from ..request import Outcome, Request
from ..subjects import Opener


def assess(subject: Opener, request: Request) -> Outcome:
    """A fault comes back as a result whose verdict is `error`."""
    try:
        with workspace(request.progress, request.lasting()) as space:
            subject.start_ahead(request, space)
            from .gate import run_gate

            return run_gate(subject.open(request, space), request, space)
    except OrtPerfError as error:
        return request.failure(error)
