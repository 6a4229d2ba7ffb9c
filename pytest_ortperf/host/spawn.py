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
    """How to start a worker. All workers of one Launch are alike until their first request."""

    python: str
    arguments: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    forked: bool = False  # It may be forked from a process that has imported the runtime already.

    def spawn(self, socket: int | None = None, more_environment: Mapping[str, str] = {}) -> "subprocess.Popen[bytes]":
        """Start a new interpreter. It gets three pipes, or else the descriptor `socket` as its input and no output."""
        command = [self.python, str(_SCRIPT), *self.arguments]
        environment = {**child_environment(), **self.environment, **more_environment}
        stdin = subprocess.PIPE if socket is None else socket
        output = subprocess.PIPE if socket is None else subprocess.DEVNULL
        try:
            return subprocess.Popen(command, stdin=stdin, stdout=output, stderr=output, env=environment)
        except OSError as error:
            raise OrtPerfError(f"cannot start the interpreter {self.python}: {error.strerror}.") from None


def interpreter(given: str | None, folders: tuple[Path, ...]) -> str:
    """Return the absolute path of the interpreter that the user named, or of this one.

    A relative path is looked for in each of `folders`, and a bare name on PATH.
    """
    if given is None:
        return sys.executable
    given = os.path.expanduser(given)
    in_folders = [str(folder / given) for folder in folders] if os.path.dirname(given) else []
    for candidate in (*in_folders, given):
        if found := shutil.which(candidate):
            return os.path.abspath(found)  # Links are not resolved, since a virtual environment's python is one.
    raise OrtPerfError(f"the interpreter {given} was not found, or is not executable. Give the path of a python.")


def child_environment() -> dict[str, str]:
    """Return this process's environment for a worker. Coverage is left out, since it would slow what is measured."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("COVERAGE_", "COV_CORE_"))}
    # numpy's BLAS pool does no work in a worker, but its threads spin at start-up. The user's own setting wins.
    return {"OPENBLAS_NUM_THREADS": "1", **inherited, "ORT_DISABLE_TELEMETRY": "1"}
