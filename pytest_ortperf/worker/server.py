"""Answers the parent's requests. The worker idles between them, which is when the parent reads its memory."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import os
import re
import sys
from typing import IO, Any

from . import messages as m
from .clocks import Stopwatch

try:
    import numpy as np

    from . import calls, channel, runtime
    from .loop import Loop
except ImportError as error:
    sys.exit(f"{sys.executable} cannot import the runtime: {error}. Install numpy and onnxruntime there.")


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Server:
    """A method for each request, of the same name and with its fields as arguments."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._requests, self._replies = requests, replies
        self._session: Any = None
        self._caller: Any = None
        self._driver: Any = None
        self._feeds: dict[int, m.Feed] = {}

    def reply(self, answer: Any, error: str | None = None) -> None:
        channel.send(self._replies, m.Reply(answer, error, _lifetime_peak()))

    def greet(self) -> m.Hello:
        if log := os.environ.get("ORTPERF_WORKER_LOG"):  # more than the last words that the parent keeps
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 2)
        return runtime.describe()

    def load(self, spec: m.ModelSpec) -> m.Compiled:
        """Answers Load from inside the runtime's constructor, and returns the answer to Compile."""

        def pause(taken: m.Taken | None) -> None:
            self.reply(taken)
            channel.receive(self._requests)

        self._spec = spec
        self._session, taken = runtime.create(spec, pause)
        return m.Compiled(taken, self._session.get_providers(), runtime.nodes_by_provider(self._session))

    def signature(self) -> list[Any]:
        sides = (self._session.get_inputs(), self._session.get_outputs())
        return [[(port.name, port.type, port.shape) for port in side] for side in sides]

    def hold(self, feeds: dict[int, m.Feed]) -> None:
        self._feeds.update(feeds)

    def first_run(self, feeds: dict[int, m.Feed]) -> m.FirstRan:
        self._feeds.update(feeds)
        ordered = [self._feeds[index] for index in sorted(self._feeds)]
        self._caller = calls.Caller(self._session, ordered, self._spec.io_binding)
        self._driver = Loop([functools.partial(self._caller.run, None, feed) for feed in self._caller.feeds])
        watch = Stopwatch()
        returned = self._caller.run(None, self._caller.feeds[0])
        taken = watch.read()
        outputs = self._caller.named(returned, self._caller.feeds[0])
        self._shapes = _shapes(outputs)
        return m.FirstRan(taken, self._shapes, [name for name, value in outputs.items() if not calls.is_finite(value)])

    def warm_up(self, feeds: list[int]) -> bool:
        varies = 0 in feeds and _shapes(self.outputs()) != self._shapes
        for feed in filter(None, feeds):
            self._driver.calls[feed]()
        return bool(varies)

    def outputs(self) -> Any:
        feed = self._caller.feeds[0]
        return self._caller.named(self._caller.run(None, feed), feed)

    def time(self, most: int, seconds: float) -> Any:
        return self._driver.time(most, seconds)

    def turn(self, parts: list[list[int]], seconds: float, calls: int) -> Any:
        return self._driver.turn(parts, seconds, calls)

    def recreate(self) -> None:
        self._session = self._caller = self._driver = None
        gc.collect()
        self._session, _ = runtime.create(self._spec, lambda taken: None)
        self.first_run(self._feeds)

    def trim(self) -> None:
        gc.collect()
        _call_glibc("malloc_trim", 0)

    def relax_allocator(self) -> None:
        _call_glibc("mallopt", _M_MMAP_THRESHOLD, 32 * 2**20)
        _call_glibc("mallopt", _M_TRIM_THRESHOLD, 64 * 2**20)

    def end_profile(self) -> str:
        return str(self._session.end_profiling())


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # if memory runs out, this process should go rather than pytest
    calls.is_finite(np.ones(4096, np.float32))  # pages in our own use of numpy, which is not the model's memory
    server = Server(requests, replies)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            request = channel.receive(requests)
            method = getattr(server, re.sub(r"\B(?=[A-Z])", "_", type(request).__name__).lower())
            try:
                answer = method(**vars(request))
            except Exception as error:
                server.reply(None, str(error) or type(error).__name__)
            else:
                server.reply(answer)


def _call_glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # another C library
            getattr(ctypes.CDLL(None), function)(*arguments)


def _shapes(outputs: dict[str, Any]) -> dict[str, Any]:
    return {name: calls.shape_of(value) for name, value in outputs.items()}


def _lifetime_peak() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
