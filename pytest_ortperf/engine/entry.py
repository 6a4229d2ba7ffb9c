"""The way into the gate. It imports nothing heavy, so that the first worker starts while the rest is imported."""

from typing import Any

from ..errors import OrtPerfError
from ..measure.launch import Launch, interpreter
from ..measure.workspace import workspace
from .request import Outcome, Request


def assess(model: Any, against: Any, request: Request) -> Outcome:
    """A fault comes back as a result whose verdict is `error`."""
    try:
        with workspace(request.progress) as space:
            space.start_ahead(Launch(interpreter(request.settings.python, request.folders)))
            from .gate import run_gate

            return run_gate(model, against, request, space)
    except OrtPerfError as error:
        return request.failure(error)
