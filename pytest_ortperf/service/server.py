"""The gate's process. It serves one pytest run, with all the xdist workers of its host, one task at a time."""

import contextlib
import functools
import gc
import os
import pickle
import queue
import signal
import threading
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection, Listener
from typing import TYPE_CHECKING, Any

from ..errors import LeftOut, OrtPerfError
from ..worker.system import SYSTEM
from .messages import CLOSE, INTERRUPT, Callback, Task, TaskResult

if TYPE_CHECKING:
    from ..request import Request


def main(parent: str) -> None:
    """`parent` is the pid of a process whose first environment is the user's, or empty if this one has that."""
    key = os.urandom(16)
    address = SYSTEM.address_to_listen_at(f"ortperf-{os.urandom(8).hex()}")
    with Listener(address, backlog=64, authkey=key) as listener:
        print(os.fsencode(listener.address).hex(), key.hex(), flush=True)
        server = GateServer(listener)
        if parent:
            _take_the_environment_of(int(parent))
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads would spin beside the workers.
        gc.disable()  # Imports make many objects and no garbage.
        # These are imported now, while pytest collects.
        from ..engine import gate  # noqa: F401
        from ..report import wording  # noqa: F401
        from ..subjects.model import subject  # noqa: F401

        gc.freeze()
        gc.enable()
        server.serve()
    os._exit(0)  # Its threads still wait for their connections.


def _take_the_environment_of(pid: int) -> None:
    """The system keeps it as it was at the start, before any plugin could change it."""
    import psutil

    with contextlib.suppress(psutil.Error):
        if variables := psutil.Process(pid).environ():
            os.environ.clear()
            os.environ.update(variables)


class _Client:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # to callbacks
        self.template: Request | None = None
        self.is_waiting = False  # for a task of its own
        self.is_interrupted = False


class GateServer:
    def __init__(self, listener: Listener) -> None:
        self._tasks: queue.SimpleQueue[tuple[_Client, bytes] | None] = queue.SimpleQueue()
        self._current: _Client | None = None
        self._is_closing = False
        signal.signal(signal.SIGINT, self._on_signal)
        Callback.ask = self._call_back
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        # On Windows a library such as numpy's cannot load while a thread waits on the standard input.
        from_pytest = os.dup(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        threading.Thread(target=self._wait_for_the_end, args=(from_pytest,), daemon=True).start()

    def serve(self) -> None:
        from ..host.workspace import workspace
        from ..report.progress import Progress

        self._progress = Progress(2)
        with contextlib.ExitStack() as stack:
            self._of_the_run = functools.cache(lambda: stack.enter_context(workspace()))
            while (waiting := self._tasks.get()) and not self._is_closing:
                client, data = waiting
                answer = self._answer(client, data)
                client.is_waiting = client.is_interrupted = False
                with contextlib.suppress(OSError):  # It has gone.
                    client.connection.send_bytes(pickle.dumps(answer))

    def _answer(self, client: _Client, data: bytes) -> TaskResult:
        try:
            self._current = client
            try:
                if client.is_interrupted:
                    raise KeyboardInterrupt
                return TaskResult(self._carry_out(client, data))
            finally:
                self._current = None
        except (KeyboardInterrupt, LeftOut) as reason:
            return TaskResult(error=reason)
        except OrtPerfError as error:
            return TaskResult(error=OrtPerfError(str(error)))
        except Exception:
            return TaskResult(error=RuntimeError(f"a fault in pytest-ortperf:\n{traceback.format_exc()}"))

    def _carry_out(self, client: _Client, data: bytes) -> Any:
        try:
            task: Task = pickle.loads(data)
        except (ImportError, AttributeError) as error:
            raise OrtPerfError(f"it was given an object of the test's own ({error}). Pass plain values.") from None
        client.template = task.changes.pop("template", client.template)
        assert client.template
        request = replace(client.template, **task.changes)
        with self._progress.showing(request.name) as progress:
            return task.function(replace(request, progress=progress, lasting=self._of_the_run), *task.arguments)

    def _call_back(self, callback: Callback, arguments: tuple[Any, ...]) -> Any:
        client = self._current
        assert client
        client.connection.send_bytes(pickle.dumps((callback, arguments)))
        while True:
            with contextlib.suppress(queue.Empty):  # Windows interrupts no wait without an end.
                return pickle.loads(client.answers.get(timeout=1)).get()

    def _accept(self, listener: Listener) -> None:
        while True:
            with contextlib.suppress(Exception):  # Whoever it was did not have the key.
                client = _Client(listener.accept())
                threading.Thread(target=self._listen_to, args=(client,), daemon=True).start()

    def _listen_to(self, client: _Client) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                data = client.connection.recv_bytes()
                if data == INTERRUPT:
                    self._interrupt(client)
                elif client.is_waiting:
                    client.answers.put(data)
                else:
                    client.is_waiting = True
                    self._tasks.put((client, data))
        self._interrupt(client)

    def _wait_for_the_end(self, from_pytest: int) -> None:
        """pytest says so, or else it has died."""
        os.read(from_pytest, len(CLOSE))
        self._is_closing = True
        self._tasks.put(None)
        if client := self._current:
            self._interrupt(client)

    def _interrupt(self, client: _Client) -> None:
        """Only once, so that clearing up is not cut short."""
        if client.is_interrupted or not client.is_waiting:
            return
        client.is_interrupted = True
        if self._current is client:
            SYSTEM.interrupt_the_main_thread()

    def _on_signal(self, *_: object) -> None:
        if self._current and self._current.is_interrupted:
            raise KeyboardInterrupt
