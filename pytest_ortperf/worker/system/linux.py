"""Linux, which tells about each process and thread in /proc."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import re
import time

from .portable import Portable

_PR_SET_TIMERSLACK = 29
_PR_SET_CHILD_SUBREAPER = 36
_MADV_POPULATE_READ = 22
_NOT_RANDOMISED = 0x40000
_ONLY_ASKING = -1
_MOST_OPEN_STATES = 64
_SIZE_FIELD = re.compile(rb"Vm(HWM|RSS):\s*(\d+)")


class Linux(Portable):
    pins = True
    forks = True
    adopts_orphans = True
    # A sandbox or a small kernel may lack either.
    lists_children = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
    sees_threads = os.path.exists("/proc/self/schedstat")

    def __init__(self) -> None:
        self._open_states: dict[int, int] = {}  # descriptors by thread, the oldest first

    def become_a_parent_to_orphans(self) -> None:
        self.call_glibc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def go_first_if_memory_runs_out(self) -> None:
        _write("/proc/self/oom_score_adj", "1000")

    def fix_addresses(self, are_fixed: bool) -> bool:
        """A container may refuse, and a new process then finds that out for itself."""
        flags = max(0, self.call_glibc("personality", _ONLY_ASKING))
        self.call_glibc("personality", flags | _NOT_RANDOMISED if are_fixed else flags & ~_NOT_RANDOMISED)
        return bool(flags & _NOT_RANDOMISED)

    def sharpen_waits(self) -> None:
        """Each would last 50 µs longer."""
        self.call_glibc("prctl", _PR_SET_TIMERSLACK, 1, 0, 0, 0)

    def call_glibc(self, function: str, *arguments: int) -> int:
        with contextlib.suppress(AttributeError):
            return int(getattr(ctypes.CDLL(None), function)(*map(ctypes.c_long, arguments)))
        return 0

    def address_to_listen_at(self, name: str) -> str:
        """A name that begins with NUL needs no file, whose path could be too long."""
        return f"\0{name}"

    def own_memory(self) -> tuple[int, int]:
        kilobytes = dict(_SIZE_FIELD.findall(os.pread(_open_status(os.getpid()), 2**13, 0)))
        return int(kilobytes[b"RSS"]) * 1024, int(kilobytes.get(b"HWM", 0)) * 1024

    def reset_peak(self, pid: int) -> bool:
        return _write(f"/proc/{pid}/clear_refs", "5")

    def mapped_files(self, pid: int, word: bytes) -> set[bytes]:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
            return {line.split(maxsplit=5)[-1].rstrip() for line in maps if word in line}
        return set()

    def descendants_of(self, pid: int) -> list[int]:
        found = [pid]
        for parent in found:
            for thread in self.threads_of(parent):
                with contextlib.suppress(OSError):
                    found += map(int, _read(f"/proc/{parent}/task/{thread}/children").split())
        return found[1:]

    def threads_of(self, pid: int) -> list[int]:
        try:
            return list(map(int, os.listdir(f"/proc/{pid}/task")))
        except OSError:  # It has ended.
            return []

    def running_threads(self, pid: int) -> dict[int, int]:
        found = {}
        for thread in self.threads_of(pid):
            with contextlib.suppress(OSError):
                fields = _fields_of(f"/proc/{pid}/task/{thread}/stat")
                if fields[0] == b"R":
                    found[thread] = int(fields[36])
        return found

    def schedule_of(self, pid: int, thread: int) -> tuple[int, int]:
        ran, queued, _ = _read(f"/proc/{pid}/task/{thread}/schedstat").split()
        return int(ran), int(queued)

    def cpu_ns_of(self, pid: int) -> int:
        try:
            own = time.clock_gettime_ns(~pid << 3 | 2)  # This is the clock that clock_getcpuclockid names.
            fields = _fields_of(f"/proc/{pid}/stat")
        except OSError:
            return 0
        ticks_of_children = int(fields[13]) + int(fields[14])
        return own + ticks_of_children * 10**9 // os.sysconf("SC_CLK_TCK")

    def cpu_ns_of_thread(self, thread: int) -> int:
        """This is the clock that pthread_getcpuclockid names. That function can crash on a thread that has ended."""
        return time.clock_gettime_ns(~thread << 3 | 6)

    def is_asleep(self, thread: int) -> bool:
        """The files stay open, since each system call lets a thread run on from where it was seen."""
        states = self._open_states
        if len(states) > _MOST_OPEN_STATES:
            os.close(states.pop(next(iter(states))))
        with contextlib.suppress(OSError):  # It has just ended.
            if thread not in states:
                states[thread] = os.open(f"/proc/self/task/{thread}/stat", os.O_RDONLY)
            return b") R " not in os.pread(states[thread], 64, 0)
        return False

    def resident_code(self) -> list[tuple[int, int]]:
        runs = []
        with (
            contextlib.suppress(OSError),
            open("/proc/self/maps") as maps,
            open("/proc/self/pagemap", "rb", 0) as pages,
        ):
            for line in maps:
                if "/" not in line or line.split()[1][:2] != "r-":
                    continue
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                entries = os.pread(pages.fileno(), (end - start) // mmap.PAGESIZE * 8, start // mmap.PAGESIZE * 8)
                # The highest bit of an entry's eight bytes says that its page is there.
                for run in re.finditer(rb"[\x80-\xff]+", entries[7::8]):
                    runs.append((start + run.start() * mmap.PAGESIZE, len(run[0]) * mmap.PAGESIZE))
        return runs

    def page_in(self, runs: list[tuple[int, int]]) -> None:
        madvise = ctypes.CDLL(None).madvise
        for address, length in runs:
            madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), _MADV_POPULATE_READ)


@functools.cache
def _open_status(pid: int) -> int:
    """A forked process has another number, and so opens its own."""
    return os.open("/proc/self/status", os.O_RDONLY)


def _fields_of(stat_file: str) -> list[bytes]:
    """Those after the name, which may hold spaces."""
    return _read(stat_file).rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    """This runs around every turn, and open() would take three times as long."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 2**16)
    finally:
        os.close(descriptor)


def _write(path: str, text: str) -> bool:
    """Some sandboxes forbid it."""
    try:
        with open(path, "w") as stream:
            stream.write(text)
    except OSError:
        return False
    return True
