"""Starting a worker's interpreter."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import OrtPerfError

_SCRIPT = Path(__file__).parents[1] / "worker" / "boot.py"


@dataclass(frozen=True)
class Launch:
    """Until their first request, all workers of one Launch are alike."""

    python: str
    arguments: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)

    forked: bool = False  # from a warm process, where that is safe

    def spawn(self, line: int | None = None, more: Mapping[str, str] = {}) -> "subprocess.Popen[bytes]":
        """With `line`, a socket, it gets that in place of pipes."""
        command = [self.python, str(_SCRIPT), *self.arguments]
        pipe = subprocess.PIPE if line is None else subprocess.DEVNULL
        environment = {**child_environment(), **self.environment, **more}
        try:
            return subprocess.Popen(command, stdin=line or pipe, stdout=pipe, stderr=pipe, env=environment)
        except OSError as error:
            raise OrtPerfError(f"cannot start the interpreter {self.python}: {error.strerror}.") from None


def interpreter(given: str | None, folders: tuple[Path, ...]) -> str:
    if given is None:
        return sys.executable
    given = os.path.expanduser(given)
    places = [str(folder / given) for folder in folders] if os.path.dirname(given) else []
    for place in (*places, given):
        if found := shutil.which(place):
            return os.path.abspath(found)  # not resolved: a virtual environment's python is a link
    raise OrtPerfError(f"the interpreter {given} was not found, or is not executable. Give the path of a python.")


def child_environment() -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("COVERAGE_", "COV_CORE_"))}
    # numpy's BLAS pool does no work in a worker, but its threads spin at start-up.
    return {"OPENBLAS_NUM_THREADS": "1", **kept, "ORT_DISABLE_TELEMETRY": "1"}
