"""A temporary folder and the workers that use it. Neither outlives this process."""

import contextlib
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ..errors import OrtPerfError


class Workspace:
    def __init__(self, folder: Path, janitor: "subprocess.Popen[bytes]", progress: Callable[[str], None]) -> None:
        self.folder, self.progress = folder, progress
        self._janitor = janitor
        self._numbers = itertools.count()

    def new_folder(self) -> Path:
        folder = self.folder / str(next(self._numbers))
        folder.mkdir()
        return folder

    def adopt(self, pid: int) -> None:
        self._tell(f"+{pid}")

    def release(self, pid: int) -> None:
        self._tell(f"-{pid}")

    def _tell(self, line: str) -> None:
        assert self._janitor.stdin
        with contextlib.suppress(OSError):
            self._janitor.stdin.write(f"{line}\n".encode())


def child_environment() -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("COVERAGE_", "COV_CORE_"))}
    # numpy's BLAS pool does no work in a worker, but its threads spin at start-up.
    return {"OPENBLAS_NUM_THREADS": "1", **kept, "ORT_DISABLE_TELEMETRY": "1"}


def janitor_for(folder: str | Path) -> "subprocess.Popen[bytes]":
    """Leaving it as a context, or dying, has the folder removed."""
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("janitor.py")), str(folder)]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, bufsize=0, start_new_session=True
    )


@contextlib.contextmanager
def workspace(progress: Callable[[str], None] = lambda text: None) -> Iterator[Workspace]:
    """A system error inside, such as a full disk, comes out as an OrtPerfError."""
    try:
        folder = tempfile.mkdtemp(prefix="ortperf-")
        with janitor_for(folder) as janitor:
            try:
                yield Workspace(Path(folder), janitor, progress)
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise OrtPerfError(f"{error}. Check the file's permissions, and the space in the temporary folder.") from None
