"""Answering the parent's requests. A worker idles between them, which is when the parent reads its memory."""

from __future__ import annotations

import contextlib
import gc
import signal
from typing import IO, Any

from . import channel
from . import messages as m
from .drivers import LoopDriver, driver_for
from .system import SYSTEM

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


class Server:
    """A request is answered by the method of its name, here or in the program that was loaded."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._requests = requests
        self._replies = replies
        self.program: Any = None
        self.pace = m.Pace()
        self.paced_driver: Any = None
        self._is_idle = True
        signal.signal(signal.SIGINT, self._interrupt)
        SYSTEM.go_first_if_memory_runs_out()

    def answer_until(self, *kinds: type) -> Any:
        """Returns the first request of those kinds, unanswered, or Leave if the parent has gone."""
        while True:
            try:
                request = channel.receive(self._requests)
            except EOFError:
                return m.Leave()
            self._is_idle = False
            if isinstance(request, (m.Leave, *kinds)):
                return request
            try:
                answer = self._carry_out(request)
            except BaseException as error:  # A user's code may call sys.exit.
                self.reply(None, self.describe_error(error))
            else:
                self.reply(answer)

    def reply(self, answer: Any, error: str | None = None) -> None:
        self._is_idle = True
        with contextlib.suppress(BrokenPipeError):
            channel.send(self._replies, m.Reply(answer, error))

    def describe_error(self, error: BaseException) -> str:
        """The runtime's errors speak for themselves. That of a tool which rewrites a model needs its type."""
        return str(error) if self.program and str(error) else repr(error)

    def run(self, **fields: Any) -> m.Ran:
        request = m.Run(**fields)
        if not request.paced or self.pace == m.Pace():
            return LoopDriver(self.program.calls).run(request)
        if self.paced_driver is None:
            self.paced_driver = driver_for(self.program.calls, self.pace)
        ran: m.Ran = self.paced_driver.run(request)
        return ran

    def release_free_memory(self) -> None:
        gc.collect()
        SYSTEM.call_glibc("malloc_trim", 0)

    def relax_allocator(self, spare_mb: float) -> None:
        """Freed memory is kept for the next call. What a page fault costs is the machine's whim, by up to ten times."""
        SYSTEM.call_glibc("mallopt", _M_MMAP_MAX, 0)
        SYSTEM.call_glibc("mallopt", _M_TRIM_THRESHOLD, 2**31 - 1)
        _ = b"x" * int(spare_mb * 2**20)  # The heap grows now, and not in a timed call.

    def _carry_out(self, request: m.Command[Any]) -> Any:
        handler = self if hasattr(self, request.method) else self.program
        return getattr(handler, request.method)(**vars(request))

    def _interrupt(self, *_: object) -> None:
        """The parent passes Ctrl-C on, so that a user's code unwinds as it would in a script."""
        if not self._is_idle:
            raise KeyboardInterrupt
