"""One worker process: requests, replies, and the ways it can end."""

import contextlib
import queue
import re
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

from ..errors import OrtPerfError
from ..host.machine import Machine
from ..host.resident import RamReader
from ..host.spawn import Launch
from ..host.workspace import Workspace
from ..redaction import without_secrets
from ..worker import channel
from ..worker.messages import NOT_REACHED, Answer, CodeSpec, Command, Compile, FirstRun, Greet, Leave, Load, Reply
from ..worker.system import SYSTEM
from .protocol import Refusal

_KEPT_OUTPUT = 8192
_LEAST_START_SECONDS = 120
_CLEARING_UP = 2  # seconds
_TEARING_DOWN = 30  # seconds, for a user's fixtures and exit handlers, unless the run was interrupted
_WINDOWS_FAULTS = 0xC0000000  # exit codes from here up are unhandled exceptions
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class ProcessConnection:
    def __init__(self, launch: Launch, timeout: float, space: Workspace) -> None:
        self.timeout = timeout
        self._space = space
        self._replies: queue.SimpleQueue[Reply | None] = queue.SimpleQueue()
        self._output = b""
        self._runs_code = False  # A user's code must be given the time to clear up.
        self._idle = False
        self._seconds_to_leave = 0  # once it is dismissed
        self._process = space.start(launch)
        self.pid = self._process.pid
        self.family = space.adopt(self.pid)
        self._readers = [threading.Thread(target=read, daemon=True) for read in (self._read_replies, self._drain)]
        for reader in self._readers:
            reader.start()

    @property
    def has_ended(self) -> bool:
        return self.family.wait(0)

    def send(self, request: Command[Any]) -> None:
        assert self._process.stdin
        self._runs_code |= isinstance(request, Load) and isinstance(request.spec, CodeSpec)
        self._idle = False
        with contextlib.suppress(OSError):  # if it died, receive() says how
            channel.send(self._process.stdin, request)

    def receive(self, request: Command[Answer], phase: str, tick: Callable[[], object], interval: float) -> Answer:
        # Starting an interpreter is not the subject's time, and a busy machine can stretch it at will.
        timeout = max(self.timeout, _LEAST_START_SECONDS) if isinstance(request, Greet) else self.timeout
        deadline = time.monotonic() + timeout
        while True:
            try:
                reply = self._replies.get(timeout=interval)
                break
            except queue.Empty:
                tick()
                if self.has_ended:  # A child of its own may hold the pipe open.
                    self.kill()
                if time.monotonic() > deadline:
                    hang = f"the worker gave no answer for {timeout:g} s during {phase} and was ended."
                    raise OrtPerfError(f"{hang} If it is that slow, raise timeout.{self.last_words()}") from None
        if reply is None:
            self._replies.put(None)  # Whoever asks next, as the other frame of a page does, must not wait in vain.
            raise OrtPerfError(self._describe_exit(phase))
        self._idle = bool(reply.error) or not isinstance(request, Load)
        if self._runs_code and isinstance(request, Compile | FirstRun):
            self._look_for_children()
        if reply.fatal:
            raise OrtPerfError(f"during {phase}, {reply.error}")
        if reply.error == NOT_REACHED:  # Only pytest's own output tells why.
            raise Refusal(f"{reply.error}.{self.last_words()}")
        if reply.error and self._runs_code:
            raise Refusal(f"the code failed during {phase}: {without_secrets(reply.error)}")
        if reply.error:
            raise Refusal(f"the runtime failed during {phase}: {_shorten(reply.error)}")
        answer: Answer = reply.answer
        return answer

    def require_alive(self, phase: str) -> None:
        if self.family.wait(_CLEARING_UP):
            raise OrtPerfError(self._describe_exit(phase))

    def last_words(self) -> str:
        """On Windows the runtime logs in UTF-16, between Python's own lines."""
        lines = _COLOURS.sub("", self._output.replace(b"\0", b"").decode(errors="replace")).strip().splitlines()[-4:]
        return "\nIts last words:" + "".join(f"\n  {line[-300:]}" for line in lines) if lines else ""

    def ram_reader(self, machine: Machine, pid: int) -> RamReader:
        return machine.ram_reader(pid)

    def suspend(self) -> None:
        self._look_for_children()
        self.family.suspend()

    def resume(self) -> None:
        self.family.resume()

    def dismiss(self) -> None:
        """A user's code first removes its temporary files, as it would at the end of a script."""
        self.resume()
        if self._runs_code and self._process.returncode is None and (self._idle or SYSTEM.is_posix):
            self._look_for_children()
            self._seconds_to_leave = _TEARING_DOWN if self._idle else _CLEARING_UP
            if not self._idle:
                self.family.interrupt()
            self.send(Leave())
        else:
            self.kill()

    def kill(self) -> None:
        self._space.kill(self.pid)

    def _look_for_children(self) -> None:
        """The reaper is told of them, since one may have left the worker's process group."""
        self.family.members()
        if not self.has_ended:
            self._space.adopt(self.pid)

    def close(self) -> None:
        self.family.wait(self._seconds_to_leave)
        self.kill()
        self._process.wait()
        for reader, stream in zip(self._readers, (self._process.stdout, self._process.stderr)):
            reader.join(1)
            if stream and not reader.is_alive():  # else a process that the worker started still holds the pipe
                stream.close()
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def _read_replies(self) -> None:
        assert self._process.stdout
        with contextlib.suppress(EOFError, OSError, ValueError):
            while True:
                self._replies.put(channel.receive(self._process.stdout))
        self._replies.put(None)

    def _drain(self) -> None:
        stream: Any = self._process.stderr
        while chunk := stream.read1(2**16):
            self._output = (self._output + chunk)[-_KEPT_OUTPUT:]

    def _describe_exit(self, phase: str) -> str:
        self.family.wait(5)
        self.kill()
        code = self._process.wait()
        self._readers[1].join(1)
        if code == -9:
            text = f"was killed (SIGKILL) during {phase}, most likely for want of memory. Try smaller shapes."
        elif -code in list(signal.Signals):
            text = f"crashed ({signal.Signals(-code).name}) during {phase}. Try it in a plain script."
        elif code >= _WINDOWS_FAULTS:
            text = f"crashed (0x{code:X}) during {phase}. Try it in a plain script."
        else:
            text = f"exited with code {code} during {phase}."
        return f"the worker {text}{self.last_words()}"


def _shorten(error: str) -> str:
    """Drop the status prefix, source paths and C++ signatures from an error of the runtime."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed: ?", "", error)
    text = re.sub(r"\S+\.(?:cc|h|cpp):\d+ (?:[^()]*::[^()]*\(.*?\)(?: const)?(?: \[with [^\]]*\])? )?", "", text)
    text = " ".join(text.split())
    return text if len(text) <= 700 else f"{text[:350]} ... {text[-350:]}"
