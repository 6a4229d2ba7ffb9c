"""The one place that signals, suspends or pins another process.

It acts only on a process that this one started, and on the descendants of that. A number alone proves nothing: a mock
may have made it up, and the system gives it away again once its process has gone.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterable

import psutil

from .system import SYSTEM

_FREEING_SECONDS = 2
# The system's clock may have been adjusted between two readings of when a process started.
_SAME_START_SECONDS = 1


class NotOurs(Exception):
    """The number is not that of a process which this one started."""


class Family:
    """A process and its descendants. psutil knows each by its number and its start, and so spares a successor."""

    def __init__(self, head: psutil.Process) -> None:
        self._head = head
        self._known: list[psutil.Process] = []
        self._suspended: list[psutil.Process] = []
        self._cpus_before: dict[int, list[int]] = {}  # by thread
        self.pid = head.pid

    @staticmethod
    def of(pid: int) -> Family:
        with contextlib.suppress(psutil.Error):
            if type(pid) is int and pid > 1:
                head = psutil.Process(pid)
                if any(parent.pid == os.getpid() for parent in head.parents()):
                    return Family(head)
        raise NotOurs(f"{pid!r} is no process that this one started")

    @staticmethod
    def of_an_orphan(identity: str) -> Family:
        """`identity` is from `identities` of the process that started it."""
        pid, started = identity.split()
        with contextlib.suppress(psutil.Error):
            head = psutil.Process(int(pid))
            if abs(head.create_time() - float(started)) < _SAME_START_SECONDS:
                return Family(head)
        raise NotOurs(f"{pid} has ended")

    def members(self) -> list[psutil.Process]:
        """Those that were seen before are remembered, since an orphan is no longer found under its parent."""
        found = family_of(self.pid) if self._head.is_running() else []
        found += [member for member in self._known if member not in found and member.is_running()]
        self._known = found
        return found

    def identities(self) -> set[str]:
        """Of the head, and of the members that have been seen."""
        return {f"{member.pid} {member.create_time()}" for member in (self._head, *self._known)}

    def interrupt(self) -> None:
        _each([self._head], lambda head: head.send_signal(signal.SIGINT))

    def suspend(self) -> None:
        self._suspended = self.members()
        _each(self._suspended, psutil.Process.suspend)

    def resume(self) -> None:
        _each(reversed(self._suspended), psutil.Process.resume)
        self._suspended = []

    def kill(self) -> None:
        members = self.members()
        trackers = list(filter(_frees_shared_memory, members))
        _each([member for member in reversed(members) if member not in trackers], psutil.Process.kill)
        _each(trackers, psutil.Process.resume)
        wait_for(trackers, _FREEING_SECONDS)
        _each(trackers, psutil.Process.kill)
        # Until the head has been waited for, no other process can have its number, nor a group of that number.
        if SYSTEM.is_posix and self._head.is_running():
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

    def wait(self, seconds: float) -> bool:
        """Whether the head has ended by then. It is not reaped."""
        return wait_for([self._head], seconds)

    def pin(self, cpu: int, several_threads: bool = False) -> None:
        """Confine every thread to one CPU."""
        if not SYSTEM.pins:
            return
        for thread in self._threads():
            with contextlib.suppress(psutil.Error, ValueError, OSError):
                task = psutil.Process(thread)
                self._cpus_before.setdefault(thread, task.cpu_affinity())
                task.cpu_affinity([cpu])
                if several_threads and SYSTEM.is_posix:
                    # A thread that is woken then waits for its turn. Otherwise it would interrupt its waker, and
                    # the runtime's threads would spin while they wait for one that was interrupted.
                    os.sched_setscheduler(thread, os.SCHED_BATCH, os.sched_param(0))

    def allow_its_main_thread(self, cpus: Iterable[int]) -> None:
        _each([self._head], lambda head: head.cpu_affinity(sorted(cpus)))

    def unpin(self) -> None:
        """A thread that has started meanwhile gets the CPUs that the head had."""
        before = self._cpus_before
        self._cpus_before = {}
        for thread in self._threads() if self.pid in before else ():
            with contextlib.suppress(psutil.Error, ValueError, OSError):
                psutil.Process(thread).cpu_affinity(before.get(thread, before[self.pid]))
                if SYSTEM.is_posix:
                    os.sched_setscheduler(thread, os.SCHED_OTHER, os.sched_param(0))

    def _threads(self) -> list[int]:
        return [thread for pid in self._pids() for thread in SYSTEM.threads_of(pid)]

    def _pids(self) -> list[int]:
        return [self.pid, *descendants_of(self.pid)] if self._head.is_running() else []


def rotate(families: Iterable[Family], cpus: list[int]) -> None:
    """Move each running thread on to the next of `cpus`, and leave it free to go anywhere.

    One core can be half as fast as the next for seconds. Pinning would even that out too, but libraries size their
    pools by the CPUs that they may use.
    """
    next_cpus = {}
    for pid in (pid for family in families for pid in family._pids()):
        for thread, cpu in SYSTEM.running_threads(pid).items():
            with contextlib.suppress(OSError, ValueError):
                if os.sched_getaffinity(thread) == set(cpus):  # A thread that has been pinned is left where it is.
                    next_cpus[thread] = cpus[(cpus.index(cpu) + 1) % len(cpus)]
    # All are moved before any is set free, so that they change places.
    steps = [(thread, [cpu]) for thread, cpu in next_cpus.items()] + [(thread, cpus) for thread in next_cpus]
    for thread, allowed in steps:
        with contextlib.suppress(OSError):  # The thread may have ended.
            os.sched_setaffinity(thread, allowed)


def descendants_of(pid: int) -> list[int]:
    if SYSTEM.lists_children:  # psutil would read every process on the machine.
        return SYSTEM.descendants_of(pid)
    with contextlib.suppress(psutil.Error):
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    return []


def family_of(pid: int) -> list[psutil.Process]:
    """The process and its descendants, as far as they are alive."""
    found = []
    for member in (pid, *descendants_of(pid)):
        with contextlib.suppress(psutil.Error):
            found.append(psutil.Process(member))
    return found


def wait_for(members: list[psutil.Process], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not all(map(_has_ended, members)):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.002)
    return True


def _has_ended(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def _each(members: Iterable[psutil.Process], action: Callable[[psutil.Process], object]) -> None:
    for member in members:
        with contextlib.suppress(psutil.Error):  # It has ended meanwhile.
            if member.is_running():
                action(member)


def _frees_shared_memory(process: psutil.Process) -> bool:
    """Python's resource tracker does, and then ends, once the processes that use it have gone."""
    with contextlib.suppress(psutil.Error):
        return any("multiprocessing.resource_tracker" in word for word in process.cmdline())
    return False
