"""pytest's end of the line to the gate.

It is used inside tests, so it needs no clock, file or process there: only a connection that was opened before them.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from io import BytesIO
from multiprocessing.connection import Client
from pickle import Pickler, dumps, loads
from typing import Any

from ..errors import OrtPerfError, RaisedByTheUser
from .messages import CLOSE, INTERRUPT, Callback, Task, TaskResult

ADDRESS_VARIABLE = "ORTPERF_GATE"
# The project's folder goes last, so that no module of it stands in for one of ours.
_START = (
    "import sys; sys.path[:] = dict.fromkeys([*filter(None, sys.path), *sys.argv[2:]]); "
    "from pytest_ortperf.service.server import main; main(sys.argv[1])"
)


class Gate:
    """With the `address` of a running gate it joins that one, and else it starts its own."""

    def __init__(self, address: str | None, is_pytest_s_own_process: bool) -> None:
        self._process = None
        if address is None:
            self._process = _start(is_pytest_s_own_process)
            assert self._process.stdout
            address = self._process.stdout.readline().decode()
            self._process.stdout.close()
        try:
            place, key = map(bytes.fromhex, address.split())
            self._connection = Client(os.fsdecode(place), authkey=key)
        except (ValueError, OSError) as error:
            raise OrtPerfError(f"the process that measures could not be started or reached ({error}).") from None
        self.address = address
        self.variables = dict(os.environ)  # before any conftest.py
        self.pid = self._process.pid if self._process else None
        self._functions: list[Callable[..., Any]] = []

    def callback(self, function: Callable[..., Any]) -> Callback:
        self._functions.append(function)
        return Callback(len(self._functions) - 1, getattr(function, "__name__", "the function"))

    def ask(self, function: Callable[..., Any], *arguments: Any, **changes: Any) -> Any:
        """Have the gate call `function(request, *arguments)`. `changes` are made to the request `template`."""
        try:
            self._connection.send_bytes(_packed(Task(function, arguments, changes)))
            answer = self._serve_callbacks()
        except (EOFError, OSError):
            raise OrtPerfError("the process that measures has ended, most likely for want of memory.") from None
        return answer.get()

    def close(self) -> None:
        self._connection.close()
        if self._process and self._process.stdin:
            with contextlib.suppress(OSError), self._process.stdin as stream:
                stream.write(CLOSE)  # A process that a test has forked would keep the pipe open.
            self._process.wait()

    def _serve_callbacks(self) -> TaskResult:
        """Ctrl-C is passed on. The gate may still answer, as the tuner does with what it has found so far."""
        interruption: BaseException | None = None
        while True:
            try:
                message = loads(self._connection.recv_bytes())
                if isinstance(message, TaskResult):
                    break
                if interruption is None:
                    self._connection.send_bytes(self._called(*message))
            except (EOFError, OSError):
                raise
            except BaseException as error:
                if interruption:
                    self._connection.close()
                    raise
                interruption = error
                self._connection.send_bytes(INTERRUPT)
        was_cut_short = isinstance(interruption, KeyboardInterrupt) and getattr(message.value, "was_interrupted", False)
        if interruption and not was_cut_short:
            raise interruption
        return message

    def _called(self, callback: Callback, arguments: tuple[Any, ...]) -> bytes:
        try:
            return _packed(TaskResult(self._functions[callback.number](*arguments)))
        except Exception as error:  # The user's function may raise anything.
            return dumps(TaskResult(error=RaisedByTheUser.of(callback.__name__, error)))


def _start(is_pytest_s_own_process: bool) -> "subprocess.Popen[bytes]":
    """A script that calls pytest may have set variables for it, so only pytest's own process is asked for its first."""
    parent = str(os.getpid()) if is_pytest_s_own_process else ""
    search_path = [os.path.abspath(entry) for entry in sys.path]
    return subprocess.Popen(
        [sys.executable, "-c", _START, parent, *search_path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=1 if os.isatty(1) else None,  # It draws its progress there.
        bufsize=0,
        start_new_session=True,
    )


def _packed(message: Any) -> bytes:
    stream = BytesIO()
    try:
        _PlainPickler(stream).dump(message)
    except Exception as error:  # An object may refuse in any way.
        raise OrtPerfError(f"a value cannot be passed to another process ({error}). Pass plain values.") from None
    return stream.getvalue()


class _PlainPickler(Pickler):
    """The gate's process need not be able to import the classes of a test's values."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, type) or kind.__module__.partition(".")[0] in ("pytest_ortperf", "numpy", "pathlib"):
            return NotImplemented
        if hasattr(kind, "SerializeToString") and hasattr(value, "graph"):
            return bytes, (_serialised(value),)
        if isinstance(value, Mapping):
            return dict, (dict(value),)
        if isinstance(value, os.PathLike):
            return str, (os.fspath(value),)
        if hasattr(kind, "__array__"):
            return value.__array__().__reduce__()
        return NotImplemented


def _serialised(model: Any) -> bytes:
    try:
        return bytes(model.SerializeToString())
    except Exception:  # Each version of protobuf has its own error for that.
        raise ValueError("the model is over 2 GB: save it with external data, and pass its path") from None
