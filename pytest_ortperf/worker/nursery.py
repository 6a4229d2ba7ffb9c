"""A process that has imported the runtime and made no session, from which the sides of pairs are forked. Linux only."""

from __future__ import annotations

import ctypes
import os
import random
import socket
from typing import IO

from . import server


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Each message is "fork" with the child's three pipes, or the number of a child whose exit code is wanted."""
    server.prepare()
    line = socket.socket(fileno=requests.fileno())
    # Threads would not survive a fork. Something that was imported may have started some.
    line.send(b"ready" if len(os.listdir("/proc/self/task")) == 1 else b"unfit")
    while True:
        message, pipes, _, _ = socket.recv_fds(line, 64, 3)
        if not message:
            return
        if not pipes:
            line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(int(message), 0)[1]))
            continue
        if pid := os.fork():
            line.send(b"%d" % pid)
            for pipe in pipes:
                os.close(pipe)
            continue
        try:
            os.setpgid(0, 0)
            line.close()
            for pipe in pipes:
                os.set_inheritable(pipe, False)
            os.dup2(pipes[2], 1)
            os.dup2(pipes[2], 2)
            _shift_memory()
            server.answer_all(os.fdopen(pipes[0], "rb"), os.fdopen(pipes[1], "wb"))
        finally:
            os._exit(0)


def _shift_memory() -> None:
    """Children share one layout, whose luck would favour the same side in every pair."""
    malloc, dice = ctypes.CDLL(None).malloc, random.Random()
    sizes = [dice.randrange(16, 1024) for _ in range(dice.randrange(600))]
    for size in [*sizes, dice.randrange(2**16), dice.randrange(2**18, 2**22)]:
        malloc(size)
