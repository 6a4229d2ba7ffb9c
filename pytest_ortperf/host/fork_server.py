"""Workers that are forked from a warm process, in milliseconds rather than the time that an interpreter takes."""

import os
import signal
import socket
from typing import IO

from .spawn import Launch

_PATIENCE = 60  # seconds


class ForkServer:
    def __init__(self, launch: Launch) -> None:
        self._line, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._line.settimeout(_PATIENCE)
        with theirs:
            self._process = launch.spawn(theirs.fileno(), {"ORTPERF_SERVER": "fork_server"})
        self.pid = self._process.pid
        self._fit = True

    def fork(self) -> "Forked | None":
        """None if it cannot. A fresh interpreter then does the work, or says what is wrong."""
        their_input, our_input = os.pipe()
        our_replies, their_replies = os.pipe()
        our_output, their_output = os.pipe()
        theirs = [their_input, their_replies, their_output]
        ours = [our_input, our_replies, our_output]
        pid = self._ask(b"fork", theirs)
        for pipe in theirs:
            os.close(pipe)
        if pid:
            return Forked(pid, ours, self)
        for pipe in ours:
            os.close(pipe)
        return None

    def reap(self, pid: int) -> int:
        code = self._ask(b"%d" % pid, [])
        return -signal.SIGKILL if code is None else code

    def close(self) -> None:
        """Its process has been killed."""
        self._fit = False
        self._line.close()
        self._process.wait()

    def _ask(self, message: bytes, pipes: list[int]) -> int | None:
        """After a request that it has not answered, it is asked no more: a late answer would be taken for the next."""
        if not self._fit:
            return None
        self._fit = False
        try:
            socket.send_fds(self._line, [message], pipes)
            answer = int(self._line.recv(64))
        except (OSError, ValueError):  # It has ended, as it does if it has threads, or it hangs.
            return None
        self._fit = True
        return answer


class Forked:
    """As much of a Popen as a worker needs."""

    def __init__(self, pid: int, pipes: list[int], fork_server: ForkServer) -> None:
        self.pid = pid
        self._fork_server = fork_server
        self.returncode: int | None = None
        self.stdin: IO[bytes] = os.fdopen(pipes[0], "wb")
        self.stdout: IO[bytes] = os.fdopen(pipes[1], "rb")
        self.stderr: IO[bytes] = os.fdopen(pipes[2], "rb")

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = self._fork_server.reap(self.pid)
        return self.returncode
