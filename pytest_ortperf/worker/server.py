"""Answers the parent's requests. The worker idles between them, which is when the parent reads its memory."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import os
import signal
import sys
from typing import IO, Any

from . import messages as m

try:
    import numpy as np

    from . import calls, channel, runtime
    from .drivers import LoopDriver, driver_for
    from .model import ModelProgram
except ImportError as error:
    sys.exit(f"{sys.executable} cannot import the runtime: {error}. Install numpy and onnxruntime there.")

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_PR_SET_CHILD_SUBREAPER = 36


class Server:
    """A request is answered by the method of its name, here or in the program that was loaded."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._requests = requests
        self._replies = replies
        self._program: Any = None
        self._paced_driver: Any = None
        self._held: dict[int, m.Feed] = {}
        self._is_answering = False
        self._is_inside_a_test = False
        signal.signal(signal.SIGINT, self._interrupt)

    def answer(self) -> None:
        request = channel.receive(self._requests)
        try:
            self._is_answering = True
            answer = self._carry_out(request)
            self._is_answering = False
        except BaseException as error:  # A user's code may call sys.exit.
            self._is_answering = False
            self._reply(None, self._program.complaint(error) if self._program else repr(error))
        else:
            self._reply(answer)

    def _carry_out(self, request: m.Command[Any]) -> Any:
        if isinstance(request, m.Run):
            return self._run(request)
        handler = self if hasattr(self, request.method) else self._program
        return getattr(handler, request.method)(**vars(request))

    def _run(self, request: m.Run) -> m.Ran:
        if not request.paced or self._pace == m.Pace():
            return LoopDriver(self._program.calls).run(request)
        if self._paced_driver is None:
            self._paced_driver = driver_for(self._program.calls, self._pace)
        ran: m.Ran = self._paced_driver.run(request)
        return ran

    def _interrupt(self, *_: object) -> None:
        """The parent passes Ctrl-C on, so that a user's code unwinds as it would in a script."""
        if self._is_answering:
            raise KeyboardInterrupt

    def _reply(self, answer: Any, error: str | None = None) -> None:
        channel.send(self._replies, m.Reply(answer, error))

    def greet(self, providers: list[str], threads: int, web_bundle: None) -> m.Hello:
        if log := os.environ.get("ORTPERF_WORKER_LOG"):  # The parent keeps only its last words.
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

        self._pace = spec.pace
        if isinstance(spec, m.CodeSpec):
            _call_glibc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # A daemon then stays ours, and can be found.
            self._program = self._code_program(spec)
        else:
            self._program = ModelProgram(spec, self._held)
        compiled = self._program.load(pause)
        if compiled is None:  # It has served from inside a test, whose fixtures are now torn down.
            self.leave()
        return compiled

    def _code_program(self, spec: m.CodeSpec) -> Any:
        if isinstance(spec.target, m.Factory):
            from .code.factory import FactoryProgram

            return FactoryProgram(spec)
        from .code.tests import TestProgram

        return TestProgram(spec, self._serve_from_inside_a_test)

    def _serve_from_inside_a_test(self, compiled: m.Compiled) -> None:
        """Answers Compile and all that follows. It returns when the worker is to leave."""
        self._is_answering = False
        self._is_inside_a_test = True
        self._reply(compiled)
        while self._is_inside_a_test:
            self.answer()

    def rewrite(self, tool: str, spec: m.ModelSpec, target: str, feeds: list[m.Feed], keywords: dict[str, Any]) -> None:
        from . import rewrites

        os.chdir(os.path.dirname(target))  # Some tools leave files where they run.
        getattr(rewrites, tool)(spec, target, feeds, **keywords)

    def recreate(self) -> None:
        self._paced_driver = None
        self._program.recreate()

    def release(self) -> None:
        self._program = self._paced_driver = None
        gc.collect()

    def leave(self) -> None:
        self._paced_driver = None
        if self._is_inside_a_test:
            self._is_inside_a_test = False
            return
        try:
            self._program.leave()
        finally:
            os._exit(0)

    def release_free_memory(self) -> None:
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
        score.write("1000")  # If memory runs out, this process should go rather than pytest.
    # This pages in our own use of numpy, which is not the model's memory.
    calls.is_finite(np.diff(np.ones(4096, np.float32)))
    preloaded = os.environ.get("ORTPERF_PRELOAD", "").split()  # Nor are these the subject's time or memory.
    for name in preloaded:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    if preloaded:  # Had one of them to be compiled, what that freed would later serve the subject unseen.
        _call_glibc("malloc_trim", 0)
    gc.freeze()


def answer_all(requests: IO[bytes], replies: IO[bytes]) -> None:
    server = Server(requests, replies)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            server.answer()


def _call_glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # It is another C library.
            getattr(ctypes.CDLL(None), function)(*arguments)
