"""The interface to the system, with what can be done on any POSIX one. Where that tells nothing, nothing is found."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import threading


class Portable:
    is_posix = True  # It has signals and process groups, and a file that is open can be removed.
    pins = False  # A process can be confined to some CPUs.
    forks = False  # A process that has imported the runtime can be forked.
    adopts_orphans = False  # `become_a_parent_to_orphans` works.
    lists_children = False  # `descendants_of` works.
    sees_threads = False  # `schedule_of`, `cpu_ns_of_thread` and `is_asleep` work.
    has_short_waits = True  # A wait can be shorter than a millisecond.

    def lead_family(self) -> None:
        """Tie whatever this process starts to it, so that all of it can be ended together."""
        os.setpgid(0, 0)

    def become_a_parent_to_orphans(self) -> None:
        """A daemon then stays ours, and can be found."""

    def go_first_if_memory_runs_out(self) -> None:
        """This process should be ended then, rather than pytest."""

    def fix_addresses(self, are_fixed: bool) -> bool:
        """Say whether new processes are loaded at fixed addresses. Returns whether they were until now."""
        return False

    def sharpen_waits(self) -> None:
        """Have the waits of the calling thread end on time."""

    def call_glibc(self, function: str, *arguments: int) -> int:
        """With another C library it does nothing, and returns 0."""
        return 0

    def find_openvino(self) -> None:
        """Let the runtime find the libraries of an OpenVINO that pip installed."""

    def interrupt_the_main_thread(self) -> None:
        """Only a real signal ends a wait."""
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def address_to_listen_at(self, name: str) -> str:
        import tempfile

        return os.path.join(tempfile.gettempdir(), name)

    def command_line(self, words: list[str]) -> str:
        """Quoted for the user's shell."""
        return shlex.join(words)

    def own_usage(self) -> tuple[int, int, int]:
        """How often this thread has blocked, the CPU nanoseconds of reaped children, and the process's page faults."""
        import resource

        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        own = resource.getrusage(resource.RUSAGE_SELF)
        thread = resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF))
        return thread.ru_nvcsw, int((children.ru_utime + children.ru_stime) * 1e9), own.ru_minflt

    def own_memory(self) -> tuple[int, int]:
        """The size that a verdict goes by on this system, and its high-water mark, in bytes. What is unknown is 0."""
        with contextlib.suppress(ImportError):  # Another interpreter than ours may lack it.
            import psutil

            return psutil.Process().memory_info().rss, 0
        return 0, 0

    def reset_peak(self, pid: int) -> bool:
        """Lower the process's high-water mark to its size. Returns whether that could be done."""
        return False

    def mapped_files(self, pid: int, word: bytes) -> set[bytes]:
        """The paths with that word in them, of the files that the process has in its memory."""
        return set()

    def resident_code(self) -> list[tuple[int, int]]:
        """The address and length of each run of pages that this process has in memory from a file."""
        return []

    def page_in(self, runs: list[tuple[int, int]]) -> None:
        """Bring those runs of pages into memory."""

    def descendants_of(self, pid: int) -> list[int]:
        return []

    def threads_of(self, pid: int) -> list[int]:
        """Where threads are not listed, the process stands for all of its own."""
        return [pid]

    def running_threads(self, pid: int) -> dict[int, int]:
        """For each thread that does not sleep, the CPU that it runs on or waits for."""
        return {}

    def schedule_of(self, pid: int, thread: int) -> tuple[int, int]:
        """The nanoseconds that a thread has run, and that it has waited for a CPU."""
        return 0, 0

    def cpu_ns_of(self, pid: int) -> int:
        """Of all its threads, and of the children that it has waited for."""
        return 0

    def cpu_ns_of_thread(self, thread: int) -> int:
        """Of one of this process. 0 means the calling thread."""
        return 0

    def is_asleep(self, thread: int) -> bool:
        """Of one of this process. One that only waits for the GIL is not, since the reading releases it."""
        return False
