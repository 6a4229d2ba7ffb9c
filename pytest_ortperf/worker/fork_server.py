"""A process that has imported the runtime, from which the sides of pairs are forked. Linux only.

It never makes a session, since a session that is inherited through fork hangs when it is destroyed.
"""

from __future__ import annotations

import ctypes
import os
import random
import socket
from typing import IO

from . import server
from .system import SYSTEM


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Each message is "fork" with the child's three pipes, or the number of a child whose exit code is wanted."""
    server.prepare()
    line = socket.socket(fileno=requests.fileno())
    resident = SYSTEM.resident_code()
    if len(SYSTEM.threads_of(os.getpid())) > 1:  # Something that was imported has started some.
        return  # They would not survive a fork.
    while True:
        message, pipes, _, _ = socket.recv_fds(line, 64, 3)
        if not message:
            return
        if not pipes:
            _, status = os.waitpid(int(message), 0)
            line.send(b"%d" % os.waitstatus_to_exitcode(status))
        elif pid := os.fork():
            line.send(b"%d" % pid)
            for pipe in pipes:
                os.close(pipe)
        else:
            try:
                line.close()
                _become_a_worker(pipes, resident)
            finally:
                os._exit(0)


def _become_a_worker(pipes: list[int], resident: list[tuple[int, int]]) -> None:
    requests, replies, output = pipes
    SYSTEM.lead_family()
    for pipe in pipes:
        os.set_inheritable(pipe, False)
    os.dup2(output, 1)
    os.dup2(output, 2)
    # A child starts without its parent's pages of code. Touching them later would count as the model's memory.
    SYSTEM.page_in(resident)
    # Children share one layout of the heap, whose luck would favour the same side in every pair.
    libc = ctypes.CDLL(None)
    dice = random.Random()
    sizes = [dice.randrange(16, 1024) for _ in range(dice.randrange(600))]
    for size in [*sizes, dice.randrange(2**16), dice.randrange(2**18, 2**22)]:
        libc.malloc(size)
    server.ModelServer(os.fdopen(requests, "rb"), os.fdopen(replies, "wb")).answer_until()
