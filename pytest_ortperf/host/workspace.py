"""A temporary folder and the workers that use it. Neither outlives this process."""

import contextlib
import functools
import itertools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from ..errors import OrtPerfError
from ..worker.family import Family, NotOurs
from .fork_server import Forked, ForkServer
from .machine import Machine
from .spawn import Launch

_MOST_FORK_SERVERS = 4

Kept = TypeVar("Kept")


class Workspace:
    """The temporary folder and the processes of one measurement.

    `of_the_run` is the workspace of the whole pytest run, which keeps warm processes from one test to the next. A
    workspace that is given none is its own. Its workers get the environment `variables`.
    """

    def __init__(
        self,
        folder: Path,
        reaper: "subprocess.Popen[bytes]",
        progress: Callable[[str], None],
        of_the_run: "Workspace | None",
        variables: Mapping[str, str],
    ) -> None:
        self.folder = folder
        self.progress = progress
        self.of_the_run = of_the_run or self
        self.cleanup = contextlib.ExitStack()  # It is closed when the workspace ends.
        self.kept: dict[object, Any] = {}  # Any module may keep here what is to live as long as the workspace.
        self._reaper = reaper
        self._variables = variables
        self._folder_numbers = itertools.count()
        self._adopted: dict[int, tuple[Family, set[str]]] = {}  # by pid, with the members that the reaper knows
        self._fork_servers: dict[str, ForkServer] = {}  # by their launch. The least recently used comes first.

    @functools.cached_property
    def machine(self) -> Machine:
        return Machine()

    def new_folder(self) -> Path:
        folder = self.folder / f"{next(self._folder_numbers):03}"
        folder.mkdir()
        return folder

    def once(self, key: object, make: Callable[[], Kept]) -> Kept:
        """What `make` gave when this workspace was first asked for that key."""
        if key not in self.kept:
            self.kept[key] = make()
        found: Kept = self.kept[key]
        return found

    def start(self, launch: Launch) -> "subprocess.Popen[bytes] | Forked":
        """Return a worker: a forked one if that is allowed and works, and else a new interpreter."""
        launch = replace(launch, environment={**self._variables, **launch.environment})
        child = self.of_the_run._fork_server_for(launch).fork() if launch.forked else None
        return child or launch.spawn()

    def end(self) -> None:
        self.cleanup.close()
        while self._fork_servers:
            self._end_oldest_fork_server()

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

    def _fork_server_for(self, launch: Launch) -> ForkServer:
        server = self._fork_servers.pop(repr(launch), None)
        if server is None:
            server = ForkServer(launch)
            self.adopt(server.pid)
        self._fork_servers[repr(launch)] = server
        if len(self._fork_servers) > _MOST_FORK_SERVERS:
            self._end_oldest_fork_server()
        return server

    def _end_oldest_fork_server(self) -> None:
        oldest = self._fork_servers.pop(next(iter(self._fork_servers)))
        self.kill(oldest.pid)
        oldest.close()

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
    progress: Callable[[str], None] = lambda text: None,
    of_the_run: Workspace | None = None,
    variables: Mapping[str, str] = {},
) -> Iterator[Workspace]:
    """Open a workspace. A system error inside it, such as a full disk, comes out as an OrtPerfError."""
    try:
        with contextlib.ExitStack() as stack:
            folder = tempfile.mkdtemp(prefix="ortperf-", dir=of_the_run.folder if of_the_run else None)
            reaper = of_the_run._reaper if of_the_run else stack.enter_context(reaper_for(folder))
            space = Workspace(Path(folder).resolve(), reaper, progress, of_the_run, variables)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            stack.callback(space.end)
            yield space
    except OSError as error:
        raise OrtPerfError(f"{error}. Check the file's permissions, and the space in the temporary folder.") from None
