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
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import OrtPerfError
from ..worker.family import Family, NotOurs
from .fork_server import Forked, ForkServer
from .spawn import Launch

if TYPE_CHECKING:
    from .machine import Machine

_MOST_FORK_SERVERS = 4


class _Inherited(NamedTuple):
    """All that a worker gets from its start. A fork server can only make workers that are to get the same."""

    launch: Launch
    environment: dict[str, str]
    folder: str


class Workspace:
    """The temporary folder and the processes of one measurement.

    `lasting` is the workspace of the whole pytest run, which keeps warm processes from one test to the next. A
    workspace that is given none is its own.
    """

    def __init__(
        self,
        folder: Path,
        reaper: "subprocess.Popen[bytes]",
        progress: Callable[[str], None],
        lasting: "Workspace | None",
    ) -> None:
        self.folder = folder
        self.progress = progress
        self.lasting = lasting or self
        self.cleanup = contextlib.ExitStack()  # It is closed when the workspace ends.
        self.kept: dict[object, Any] = {}  # Any module may keep here what is to live as long as the workspace.
        self._reaper = reaper
        self._folder_numbers = itertools.count()
        self._lock = threading.Lock()
        self._adopted: dict[int, tuple[Family, set[str]]] = {}  # by pid, with the members that the reaper knows
        self._started_ahead: list[tuple[Launch, subprocess.Popen[bytes]]] = []
        self._fork_servers: list[tuple[_Inherited, ForkServer]] = []  # The least recently used comes first.

    @functools.cached_property
    def machine(self) -> "Machine":
        from .machine import Machine  # It is imported late, so that the first worker can start meanwhile.

        return Machine()

    def new_folder(self) -> Path:
        folder = self.folder / str(next(self._folder_numbers))
        folder.mkdir()
        return folder

    def start_ahead(self, launch: Launch) -> None:
        """Have a process import the runtime now, so that a later start() need not wait for that."""
        if launch.forked:
            self.lasting._fork_server_for(launch)
        else:
            self._started_ahead.append((launch, self._spawn(launch)))

    def start(self, launch: Launch) -> "subprocess.Popen[bytes] | Forked":
        """Return a worker: a forked one if that is allowed and works, else one started ahead, else a new one."""
        fork_server = self.lasting._fork_server_for(launch) if launch.forked else None
        child = fork_server.fork() if fork_server else None
        if child:
            self.adopt(child.pid)
            return child
        with self._lock:
            for index, (its_launch, process) in enumerate(self._started_ahead):
                if its_launch == launch:
                    del self._started_ahead[index]
                    return process
        return self._spawn(launch)

    def end(self) -> None:
        self.cleanup.close()
        while self._fork_servers:
            self._end_oldest_fork_server()
        while self._started_ahead:
            _, process = self._started_ahead.pop()
            with process:
                self.kill(process.pid)

    def adopt(self, pid: int) -> Family:
        """Have the reaper end that process, with its descendants so far, if this one dies."""
        if pid not in self._adopted:
            try:
                self._adopted[pid] = Family.of(pid), set()
            except NotOurs as error:
                raise OrtPerfError(f"a process could not be started: {error}.") from None
        family, told = self._adopted[pid]
        identities = family.identities()
        for identity in identities - told:
            self._tell_reaper(f"+{identity}")
        told |= identities
        return family

    def kill(self, pid: int) -> None:
        """End a process that was adopted, with its descendants. It is then the caller's to wait for it."""
        if pid in self._adopted:
            family, told = self._adopted.pop(pid)
            family.kill()
            for identity in told:
                self._tell_reaper(f"-{identity}")

    def _fork_server_for(self, launch: Launch) -> ForkServer | None:
        """Find or start one, or return None if that cannot be done here."""
        # A fork server is reached through a socket, and a plugin such as pytest-socket may have forbidden those.
        if socket.socket.__module__ != "socket":
            return None
        # A test may have changed what a new process would inherit.
        environment = {key: value for key, value in os.environ.items() if key != "PYTEST_CURRENT_TEST"}
        wanted = _Inherited(launch, environment, os.getcwd())
        with self._lock:
            for index, (inherited, server) in enumerate(self._fork_servers):
                if inherited == wanted:
                    self._fork_servers.append(self._fork_servers.pop(index))
                    return server
            if len(self._fork_servers) >= _MOST_FORK_SERVERS:
                self._end_oldest_fork_server()
            try:
                server = ForkServer(launch)
                self.adopt(server.pid)
            except Exception:  # Other such plugins may raise anything. A fresh interpreter will name any real fault.
                return None
            self._fork_servers.append((wanted, server))
            return server

    def _end_oldest_fork_server(self) -> None:
        _, oldest = self._fork_servers.pop(0)
        self.kill(oldest.pid)
        oldest.close()

    def _spawn(self, launch: Launch) -> "subprocess.Popen[bytes]":
        process = launch.spawn()
        self.adopt(process.pid)
        return process

    def _tell_reaper(self, line: str) -> None:
        assert self._reaper.stdin
        with contextlib.suppress(OSError, ValueError):
            self._reaper.stdin.write(f"{line}\n".encode())


def reaper_for(folder: str | Path) -> "subprocess.Popen[bytes]":
    """Start a process that removes the folder when its input closes: as its context is left, or this process dies."""
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py")), str(folder)]
    command += [str(Path(__file__).parents[2]), *sys.path]
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )


@contextlib.contextmanager
def workspace(
    progress: Callable[[str], None] = lambda text: None, lasting: Workspace | None = None
) -> Iterator[Workspace]:
    """Open a workspace. A system error inside it, such as a full disk, comes out as an OrtPerfError."""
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
