"""Following each thread through the project's lines, so that a meter can charge what is spent to the right one.

cProfile cannot do this: it knows no lines, and from Python 3.12 it sees all threads on one stack.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Protocol

from ..messages import Site

# A hot loop would run twenty times slower under the tracer, so only this many lines of one frame are followed.
_MOST_LINES = 1000
_MOST_DEPTH = 100
_WRAPPERS = ("watched", "created")  # These are ours, around the runtime's sessions.
_NOTABLE_NAMES = {"<module>", *_WRAPPERS}
WRAPPER = Site("wrapper", "")


class Node:
    """A path through the project's lines, with what was spent at its end."""

    __slots__ = ("children", "count", "cpu_ns", "helped_ns", "path", "steps", "waited_ns")

    def __init__(self, path: tuple[Site, ...] = ()) -> None:
        self.path = path
        self.children: dict[tuple[str, str, int], Node] = {}
        self.clear()

    def clear(self) -> None:
        self.cpu_ns = 0
        self.waited_ns = 0
        self.helped_ns = 0  # by other threads, while it ran a model
        self.count = 0
        self.steps = 0.0  # that the tracer took here

    def child(self, kind: str, name: str, line: int = 0) -> Node:
        key = (kind, name, line)
        if key not in self.children:
            self.children[key] = Node((*self.path, Site(kind, name, line)))
        return self.children[key]

    def descendants(self) -> list[Node]:
        """Itself too. Another thread may be adding to them."""
        found = [self]
        for node in found:
            found += list(node.children.values())
        return found


class Meter(Protocol):
    def charge(self, node: Node, library_calls: int) -> None:
        """Give the node what was spent since the last charge. The tracer saw that many calls in libraries meanwhile."""


class Tracer:
    """`name_of` gives a file's name within the project, or None. `new_meter` is called once in each thread."""

    def __init__(self, name_of: Callable[[str], str | None], new_meter: Callable[[], Meter]) -> None:
        self.root = Node()
        self.names: dict[str, str | None] = {}  # of every file that has run
        self.name_of = name_of
        self._new_meter = new_meter
        self._local = threading.local()

    def start(self) -> None:
        """Follow this thread, and those that start from now on."""
        threading.settrace(lambda *event: self.follow_this_thread().on_call(*event))
        self.follow_this_thread()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=stop_tracing)

    def follow_this_thread(self) -> ThreadTracer:
        thread = self._local.thread = ThreadTracer(self, self._new_meter())
        sys.settrace(thread.on_call)
        return thread

    def current_path(self) -> tuple[Site, ...]:
        thread: ThreadTracer = self._local.thread
        return thread.node.path

    def flush(self) -> None:
        """Charge what this thread has spent since its last event."""
        if thread := getattr(self._local, "thread", None):
            thread.move_to(thread.node)

    @contextlib.contextmanager
    def within(self, kind: str, name: str) -> Iterator[Node]:
        """What this thread spends meanwhile goes to a site of its own, beneath the current line."""
        thread = getattr(self._local, "thread", None) or self.follow_this_thread()
        outer = thread.node
        thread.move_to(thread.calling_line().child(kind, name))
        try:
            yield thread.node
        finally:
            thread.move_to(outer)


def stop_tracing() -> None:
    threading.settrace(None)
    sys.settrace(None)


class _Entered:
    """A frame that is being followed. One that is not the project's has no `file`."""

    __slots__ = ("caller", "file", "frame", "lines", "resume")

    def __init__(self, frame: FrameType, file: str, caller: Node, resume: Node) -> None:
        self.frame = frame
        self.file = file
        self.caller = caller
        self.resume = resume  # where the thread goes on when it returns
        self.lines = 0


class ThreadTracer:
    def __init__(self, tracer: Tracer, meter: Meter) -> None:
        self.node = tracer.root
        self._tracer = tracer
        self._names = tracer.names
        self._meter = meter
        self._stack: list[_Entered] = []
        self._library_calls = 0

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        try:
            file = self._names[code.co_filename]
        except KeyError:
            file = self._names[code.co_filename] = self._tracer.name_of(code.co_filename)
        if file and len(self._stack) < _MOST_DEPTH:
            caller = self._enter(frame, file)
            self.move_to(caller.child("line", file, frame.f_lineno or code.co_firstlineno))
            return self._on_event
        if code.co_name in _NOTABLE_NAMES:
            return self._enter_a_library(frame)
        self._library_calls += 1
        return None

    def move_to(self, node: Node) -> None:
        self._meter.charge(self.node, self._library_calls)
        self._library_calls = 0
        self.node = node

    def calling_line(self) -> Node:
        """A frame whose lines are no longer followed still knows from which one it calls."""
        if self._stack and self._stack[-1].lines >= _MOST_LINES:
            top = self._stack[-1]
            return top.caller.child("line", top.file, top.frame.f_lineno or 0)
        return self.node

    def _enter(self, frame: FrameType, file: str) -> Node:
        caller = self.calling_line()
        self._stack.append(_Entered(frame, file, caller, resume=self.node))
        return caller

    def _enter_a_library(self, frame: FrameType) -> Any:
        """Only imports and our wrappers get a site. The first import stands for those that it brings about."""
        module = frame.f_globals.get("__name__", "__main__")
        if frame.f_code.co_name in _WRAPPERS:
            site = WRAPPER if module == f"{__package__}.sessions" else None
        else:
            is_imported = module != "__main__" and frame.f_globals.get("__file__") == frame.f_code.co_filename
            is_first = not self._stack or self._stack[-1].file
            site = Site("import", module.partition(".")[0]) if is_imported and is_first else None
        if site is None:
            return None
        frame.f_trace_lines = False
        self.move_to(self._enter(frame, "").child(site.kind, site.name))
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not self._stack or self._stack[-1].frame is not frame:  # A greenlet has switched stacks under us.
            return None
        top = self._stack[-1]
        if event == "line":
            top.lines += 1
            frame.f_trace_lines = top.lines < _MOST_LINES
            self.move_to(top.caller.child("line" if frame.f_trace_lines else "near", top.file, frame.f_lineno or 0))
        elif event == "return":
            frame.f_trace_lines = True  # It may be a generator, and go on later.
            self.move_to(self._stack.pop().resume)
        return self._on_event
