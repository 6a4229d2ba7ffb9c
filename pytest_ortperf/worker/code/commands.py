"""Running a command. One whole run is a call."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

from ..scheduling import wait_for_child
from ..system import SYSTEM

_SHOWN_LINES = 4
_LOOK_INTERVAL = 0.01  # seconds
# The shell starts the command and ends at once, which leaves the command to the worker.
_DETACHING = 'input=$1 pid=$2; shift 2; "$@" <"$input" & echo $! >"$pid"'


class CommandFailed(Exception):
    """The message says how."""


class UserCommand:
    """`folder` is for the files that take the place of its pipes. `env` is its whole environment."""

    def __init__(
        self,
        words: Sequence[Any],
        cwd: Any,
        env: Mapping[str, Any],
        stdin: str | bytes | None,
        folder: str,
    ) -> None:
        self._words = [os.fspath(word) for word in words]
        self._cwd = os.path.abspath(os.curdir if cwd is None else cwd)
        self._environment = {key: str(value) for key, value in env.items()}
        self._folder = tempfile.mkdtemp(dir=folder)
        self._input = os.path.join(self._folder, "input")
        self.output = ""  # what its last run printed
        with open(self._input, "wb") as stream:
            stream.write(stdin.encode() if isinstance(stdin, str) else stdin or b"")

    def __call__(self) -> str:
        self.run()
        return self.output

    def run(self, timeout: float | None = None) -> None:
        if timeout is None:
            self._run(self._words, wait_for_child)
        else:
            self._run(self._words, lambda child: self._wait_at_most(timeout, child), start_new_session=True)

    def run_and_read_its_peak(self, look: Callable[[], object]) -> int:
        """Returns the bytes of its largest process, or 0 if they cannot be told. `look` is called while it runs.

        The kernel counts the size of the process that started a program towards that program's peak, so a small
        shell starts it.
        """
        if not SYSTEM.adopts_orphans:
            self.run()
            return 0
        pid_file = os.path.join(self._folder, "pid")
        peaks = [0]

        def wait(shell: subprocess.Popen[bytes]) -> int:
            shell.wait()
            with open(pid_file, "rb") as stream:
                pid = int(stream.read())
            try:
                _, status, usage = os.wait4(pid, 0)
            except ChildProcessError:  # It ended even before the shell did.
                return 0
            peaks.append(usage.ru_maxrss * 1024)
            return os.waitstatus_to_exitcode(status)

        has_ended = threading.Event()
        looking = threading.Thread(target=_repeat, args=(look, has_ended), daemon=True)
        looking.start()
        try:
            self._run(
                ["/bin/sh", "-c", _DETACHING, "sh", self._input, pid_file, self._program(), *self._words[1:]], wait
            )
        finally:
            has_ended.set()
            looking.join()
        return peaks[-1]

    def _program(self) -> str:
        name = self._words[0]
        place = os.path.join(self._cwd, name) if os.path.dirname(name) else name
        found = shutil.which(place, path=self._environment.get("PATH"))
        if found is None:
            raise CommandFailed(f"the program {name} was not found, or is not executable")
        return found

    def _run(self, words: list[str], wait: Callable[[subprocess.Popen[bytes]], int], **keywords: Any) -> None:
        with (
            open(self._input, "rb") as given,
            tempfile.TemporaryFile(dir=self._folder) as output,
            tempfile.TemporaryFile(dir=self._folder) as errors,
        ):
            try:
                child = subprocess.Popen(
                    words, stdin=given, stdout=output, stderr=errors, cwd=self._cwd, env=self._environment, **keywords
                )
            except OSError as error:
                raise CommandFailed(f"cannot run {error.filename or words[0]}: {error.strerror}") from None
            code = wait(child)
            self.output = _text_of(output)
            if code:
                said = (_text_of(errors) or self.output).strip().splitlines()[-_SHOWN_LINES:]
                how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
                raise CommandFailed("\n  ".join([f"the command {how}, and must exit with 0", *said]))

    def _wait_at_most(self, timeout: float, child: subprocess.Popen[bytes]) -> int:
        try:
            return child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise CommandFailed(
                f"the command did not end within {timeout:g} s. If it is that slow, raise timeout. If it is a server, "
                "start it in a fixture, and measure its client"
            ) from None
        finally:
            if child.poll() is None:
                from ..family import Family  # A side has no timeout of its own, and need not have psutil.

                Family.of(child.pid).kill()
                child.wait()


def _text_of(stream: IO[bytes]) -> str:
    stream.seek(0)
    return stream.read().decode(errors="backslashreplace")


def _repeat(look: Callable[[], object], has_ended: threading.Event) -> None:
    interval = _LOOK_INTERVAL
    while not has_ended.wait(interval) and not look():
        interval *= 1.2
