"""A temporary folder and the workers that use it. Neither outlives this process."""

import contextlib
import functools
import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import OrtPerfError
from .fork_server import Forked, ForkServer
from .reaper import end_family
from .spawn import Launch

if TYPE_CHECKING:
    from .machine import Machine

_MOST_FORK_SERVERS = 4


class Workspace:
    """`lasting` is a workspace that outlives this one, and keeps warm processes for a whole suite."""

    def __init__(
        self,
        folder: Path,
        reaper: "subprocess.Popen[bytes]",
        progress: Callable[[str], None],
        lasting: "Workspace | None",
    ) -> None:
        self.folder, self.progress, self.lasting = folder, progress, lasting or self
        self._fork_servers: list[tuple[object, ForkServer]] = []
        self._lock = threading.Lock()
        self.cleanup = contextlib.ExitStack()
        self.kept: dict[object, Any] = {}  # what is shared between its workers
        self._reaper = reaper
        self._numbers = itertools.count()
        self._spares: list[tuple[Launch, subprocess.Popen[bytes]]] = []

    @functools.cached_property
    def machine(self) -> "Machine":
        from .machine import Machine  # not before the first worker has been started

        return Machine()

    def new_folder(self) -> Path:
        folder = self.folder / str(next(self._numbers))
        folder.mkdir()
        return folder

    def start_ahead(self, launch: Launch) -> None:
        """Have a worker import the runtime now, for a later start()."""
        if launch.forked:
            self.lasting._fork_server(launch)
        else:
            self._spares.append((launch, self._spawn(launch)))

    def start(self, launch: Launch) -> "subprocess.Popen[bytes] | Forked":
        if launch.forked and (fork_server := self.lasting._fork_server(launch)) and (child := fork_server.fork()):
            self.adopt(child.pid)
            return child
        with self._lock:
            for index, (spare, _) in enumerate(self._spares):
                if spare == launch:
                    return self._spares.pop(index)[1]
        return self._spawn(launch)

    def end(self) -> None:
        self.cleanup.close()
        while self._fork_servers:
            self._end_fork_server()
        while self._spares:
            with self._spares.pop()[1] as process:
                if sys.platform != "win32":
                    end_family(process.pid)
                process.kill()
            self.release(process.pid)

    def adopt(self, pid: int) -> None:
        """Until its release, the reaper ends it if this process goes."""
        self._tell(f"+{pid}")

    def release(self, pid: int) -> None:
        self._tell(f"-{pid}")

    def _fork_server(self, launch: Launch) -> ForkServer | None:
        if socket.socket.__module__ != "socket":  # the suite forbids sockets, and a fork_server is reached by one
            return None
        # A test may have changed what a new process would inherit.
        inherited = {key: value for key, value in os.environ.items() if key != "PYTEST_CURRENT_TEST"}
        wanted = (launch, inherited, os.getcwd())
        with self._lock:
            self._fork_servers.sort(key=lambda kept: kept[0] == wanted)  # the least recently used comes first
            if self._fork_servers and self._fork_servers[-1][0] == wanted:
                return self._fork_servers[-1][1]
            if len(self._fork_servers) >= _MOST_FORK_SERVERS:
                self._end_fork_server()
            try:
                self._fork_servers.append((wanted, ForkServer(launch)))
            except Exception:  # another guard, which may raise anything. A fresh interpreter names any real fault
                return None
            self.adopt(self._fork_servers[-1][1].pid)
            return self._fork_servers[-1][1]

    def _end_fork_server(self) -> None:
        _, oldest = self._fork_servers.pop(0)
        self.release(oldest.pid)
        oldest.close()

    def _spawn(self, launch: Launch) -> "subprocess.Popen[bytes]":
        process = launch.spawn()
        self.adopt(process.pid)
        return process

    def _tell(self, line: str) -> None:
        assert self._reaper.stdin
        with contextlib.suppress(OSError, ValueError):
            self._reaper.stdin.write(f"{line}\n".encode())


def reaper_for(folder: str | Path) -> "subprocess.Popen[bytes]":
    """Leaving it as a context, or dying, has the folder removed."""
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py")), str(folder)]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, bufsize=0, start_new_session=True
    )


@contextlib.contextmanager
def workspace(
    progress: Callable[[str], None] = lambda text: None, lasting: Workspace | None = None
) -> Iterator[Workspace]:
    """A system error inside, such as a full disk, comes out as an OrtPerfError."""
    try:
        folder = tempfile.mkdtemp(prefix="ortperf-")
        with reaper_for(folder) as reaper:
            space = Workspace(Path(folder), reaper, progress, lasting)
            try:
                yield space
            finally:
                space.end()
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise OrtPerfError(f"{error}. Check the file's permissions, and the space in the temporary folder.") from None
