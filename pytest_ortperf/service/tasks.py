"""What pytest has the gate's process do, beside measuring. Each imports what it needs there."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import OrtPerfError
from ..request import Request
from ..subjects import Given


def begin(request: Request, may_gate_code: bool) -> None:
    """pytest is about to run its first test, so all that the work tree holds now is the user's own."""
    from ..sides.project import project_of

    if may_gate_code:
        with contextlib.suppress(OrtPerfError), request.workspace() as space:  # The first measurement names any fault.
            project_of(request, space)


def outputs_of(request: Request, given: Given) -> dict[str, Any]:
    """Of one run of a model."""
    from ..measure.workers import fetch_outputs

    with request.workspace() as space:
        return fetch_outputs(given.open(request, space).job(), space)


def run_a_command(request: Request, words: Sequence[Any], folder: str, variables: Mapping[str, Any], stdin: Any) -> str:
    """The one run that belongs to the test itself. Returns what it printed."""
    from ..worker.code.commands import CommandFailed, UserCommand

    with request.workspace() as space:
        command = UserCommand(words, folder, variables, stdin, str(space.folder))
        try:
            command.run(request.settings.timeout)
        except CommandFailed as error:
            raise OrtPerfError(str(error)) from None
    return command.output
