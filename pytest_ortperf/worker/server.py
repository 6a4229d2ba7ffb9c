"""Answers the parent's requests. The worker idles between them, which is when the parent reads its memory."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import os
import sys
from typing import IO, Any

from . import messages as m

try:
    import numpy as np

    from . import calls, channel, runtime
    from .model import ModelProgram
except ImportError as error:
    sys.exit(f"{sys.executable} cannot import the runtime: {error}. Install numpy and onnxruntime there.")


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


_PR_SET_CHILD_SUBREAPER = 36


class Server:
    """A request is answered by the method of its name, here or in the program that was loaded."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._requests, self._replies = requests, replies
        self._program: Any = None
        self._held: dict[int, m.Feed] = {}

    def answer(self) -> None:
        request = channel.receive(self._requests)
        name = request.method
        try:
            answer = getattr(self if hasattr(self, name) else self._program, name)(**vars(request))
        except BaseException as error:  # a user's code may call sys.exit
            self._reply(None, self._program.complaint(error) if self._program else repr(error))
        else:
            self._reply(answer)

    def _reply(self, answer: Any, error: str | None = None) -> None:
        channel.send(self._replies, m.Reply(answer, error, _lifetime_peak()))

    def greet(self, providers: list[str], threads: int, web_bundle: None) -> m.Hello:
        if log := os.environ.get("ORTPERF_WORKER_LOG"):  # more than the last words that the parent keeps
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 2)
        runtime.find_libraries(providers)
        return runtime.describe()

    def hold(self, feeds: dict[int, m.Feed]) -> None:
        self._held.update(feeds)

    def load(self, spec: m.ModelSpec | m.CodeSpec) -> Any:
        """Answers Load from inside the runtime's constructor, and returns the answer to Compile."""

        def pause(taken: m.Taken | None) -> None:
            self._reply(taken)
            channel.receive(self._requests)

        if isinstance(spec, m.CodeSpec):
            from .code.program import CodeProgram

            _call_glibc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a daemon stays ours, and can be found
            self._program = CodeProgram(spec)
        else:
            self._program = ModelProgram(spec, self._held)
        return self._program.load(pause)

    def time(self, most: int, seconds: float) -> Any:
        return self._program.driver.time(most, seconds)

    def turn(self, parts: list[list[int]], seconds: float, calls: int) -> Any:
        return self._program.driver.turn(parts, seconds, calls)

    def rewrite(self, tool: str, spec: m.ModelSpec, target: str, feeds: list[m.Feed]) -> None:
        from . import rewrites

        os.chdir(os.path.dirname(target))  # some tools leave files where they run
        getattr(rewrites, tool)(spec, target, feeds)

    def release(self) -> None:
        self._program = None
        gc.collect()

    def trim(self) -> None:
        gc.collect()
        _call_glibc("malloc_trim", 0)

    def relax_allocator(self) -> None:
        _call_glibc("mallopt", _M_MMAP_THRESHOLD, 32 * 2**20)
        _call_glibc("mallopt", _M_TRIM_THRESHOLD, 64 * 2**20)


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    prepare()
    answer_all(requests, replies)


def prepare() -> None:
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # if memory runs out, this process should go rather than pytest
    calls.is_finite(np.ones(4096, np.float32))  # pages in our own use of numpy, which is not the model's memory
    for name in os.environ.get("ORTPERF_PRELOAD", "").split():  # not the subject's time or memory either
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


def answer_all(requests: IO[bytes], replies: IO[bytes]) -> None:
    server = Server(requests, replies)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            server.answer()


def _call_glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # another C library
            getattr(ctypes.CDLL(None), function)(*arguments)


def _lifetime_peak() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
