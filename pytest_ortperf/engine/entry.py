"""The way into the gate. It imports nothing heavy, so that the first worker starts while the rest is imported."""

import contextlib
import gc
from collections.abc import Iterator

from ..errors import OrtPerfError
from ..host.workspace import workspace
from ..request import Outcome, Request
from ..subjects import Opener


def assess(subject: Opener, request: Request) -> Outcome:
    """A fault comes back as a result whose verdict is `error`."""
    try:
        with workspace(request.progress, request.lasting()) as space:
            subject.start_ahead(request, space)
            with _garbage_collection_paused():
                from .gate import run_gate

                opened = subject.open(request, space)
            return run_gate(opened, request, space)
    except OrtPerfError as error:
        return request.failure(error)


@contextlib.contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """Imports make many objects and no garbage, and a third of their time would go into looking for some."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
