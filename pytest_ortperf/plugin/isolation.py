"""Under xdist, no other test of the run may use the host during a measurement.

An ordinary test passes a gate and then holds its worker's seat. A measuring test keeps the gate shut, and waits
until every seat is free. The system releases a dead worker's locks.
"""

import contextlib
import shutil
from collections.abc import Generator
from pathlib import Path

import pytest
from filelock import FileLock

from .marks import is_marked

_POLL = 0.02


class Isolation:
    def __init__(self, folder: Path, worker: str, is_auto: bool) -> None:
        self._is_auto = is_auto
        self._folder = folder
        self._badge = folder / f"{worker}.present"
        self._locks: tuple[FileLock, FileLock] | None = None  # the gate, and this worker's seat

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._is_auto or any(map(is_marked, session.items)):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._badge.touch()
            self._locks = FileLock(self._folder / "gate"), FileLock(self._badge.with_suffix(".seat"))

    # Outermost, so that the wait does not count against pytest-timeout.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if self._locks is None:
            return (yield)
        gate, seat = self._locks
        try:
            if is_marked(item):
                self.be_alone()
            else:
                with gate.acquire(poll_interval=_POLL):
                    seat.acquire()
            return (yield)
        finally:
            seat.release(force=True)
            gate.release(force=True)

    def be_alone(self) -> None:
        if self._locks is None or self._locks[0].is_locked:
            return
        gate, seat = self._locks
        seat.release(force=True)
        gate.acquire(poll_interval=_POLL)
        for badge in self._folder.glob("*.present"):
            with FileLock(badge.with_suffix(".seat")).acquire(poll_interval=_POLL):
                pass

    def pytest_sessionfinish(self) -> None:
        with contextlib.suppress(OSError):
            self._badge.unlink(missing_ok=True)
            if not any(self._folder.glob("*.present")):
                shutil.rmtree(self._folder)
