"""Noticing, in the user's own run, the tests in which a model runs or may run."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from ..worker.code.sessions import RUN_METHODS
from ..worker.code.usage import native_runtimes
from ..worker.code.watch import on_import

_STARTING = ("subprocess.Popen", "os.fork", "os.posix_spawn", "os.system", "os.spawn", "_winapi.CreateProcess")


class ModelWatch:
    """`gate` is the pid of our own child, if this process has one."""

    def __init__(self, gate: int | None) -> None:
        self._gate = gate
        self.has_seen_a_run = False
        self._has_started_a_process = False
        self._has_ever_started_one = False
        self._may_have_a_runtime = False
        on_import("onnxruntime", self._watch)
        sys.addaudithook(self._audit)

    def begin_a_test(self) -> None:
        self.has_seen_a_run = self._has_started_a_process = False
        if self._has_ever_started_one:  # A server may be waiting for the test.
            from ..worker.family import descendants_of

            ours = {self._gate, *descendants_of(self._gate)} if self._gate else set()
            self._has_started_a_process = not ours.issuperset(descendants_of(os.getpid()))

    def may_have_missed_a_run(self) -> bool:
        """Only a side sees into other processes."""
        if self._may_have_a_runtime:
            self._may_have_a_runtime = any(b"/onnxruntime/capi/" not in path for path in native_runtimes([os.getpid()]))
        return self._has_started_a_process or self._may_have_a_runtime

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _STARTING:
            self._has_started_a_process = self._has_ever_started_one = True
        elif event == "ctypes.dlopen" or (event == "import" and arguments[1]):  # Native code has been loaded.
            self._may_have_a_runtime = True

    def _watch(self, ort: Any, execute: Callable[[Any], None]) -> None:
        execute(ort)
        for name in RUN_METHODS:
            if hasattr(ort.InferenceSession, name):
                setattr(ort.InferenceSession, name, self._noticed(getattr(ort.InferenceSession, name)))

    def _noticed(self, run: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(run)
        def noticed(*arguments: Any, **keywords: Any) -> Any:
            self.has_seen_a_run = True
            return run(*arguments, **keywords)

        return noticed
