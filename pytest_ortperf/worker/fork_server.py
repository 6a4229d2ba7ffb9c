"""A process that has imported the runtime, from which the sides of pairs are forked. Linux only.

It never makes a session, since a session that is inherited through fork hangs when it is destroyed.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import random
import socket
from typing import IO

import numpy as np

from . import server

_MADV_POPULATE_READ = 22


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Each message is "fork" with the child's three pipes, or the number of a child whose exit code is wanted."""
    server.prepare()
    line = socket.socket(fileno=requests.fileno())
    resident = _resident_code()
    # Threads would not survive a fork. Something that was imported may have started some.
    line.send(b"ready" if len(os.listdir("/proc/self/task")) == 1 else b"unfit")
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
    os.setpgid(0, 0)
    for pipe in pipes:
        os.set_inheritable(pipe, False)
    os.dup2(output, 1)
    os.dup2(output, 2)
    libc = ctypes.CDLL(None)
    # A child starts without its parent's pages of code. Touching them later would count as the model's memory.
    for address, length in resident:
        libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), _MADV_POPULATE_READ)
    # Children share one layout of the heap, whose luck would favour the same side in every pair.
    dice = random.Random()
    sizes = [dice.randrange(16, 1024) for _ in range(dice.randrange(600))]
    for size in [*sizes, dice.randrange(2**16), dice.randrange(2**18, 2**22)]:
        libc.malloc(size)
    server.ModelServer(os.fdopen(requests, "rb"), os.fdopen(replies, "wb")).answer_until()


def _resident_code() -> list[tuple[int, int]]:
    """The address and length of each run of pages that this process has in memory from a file."""
    runs = []
    with contextlib.suppress(OSError), open("/proc/self/maps") as maps, open("/proc/self/pagemap", "rb", 0) as pages:
        for line in maps:
            if "/" not in line or line.split()[1][:2] != "r-":
                continue
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            entries = os.pread(pages.fileno(), (end - start) // mmap.PAGESIZE * 8, start // mmap.PAGESIZE * 8)
            present = np.frombuffer(entries, "<i8") < 0  # The highest bit says so.
            edges = np.flatnonzero(np.diff(present, prepend=False, append=False)).tolist()
            for first, last in zip(edges[::2], edges[1::2]):
                runs.append((start + first * mmap.PAGESIZE, (last - first) * mmap.PAGESIZE))
    return runs
