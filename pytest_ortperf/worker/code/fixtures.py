"""What a test gets on a side in place of the ortperf and benchmark fixtures."""

from __future__ import annotations

import functools
import os
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .. import messages as m
from ..clocks import untimed
from .commands import UserCommand
from .process import SideProcess

Reached = Callable[[Callable[[], Any]], NoReturn]  # It is given the call that is to be timed.


def name_of_a_call(function: Any) -> str:
    name: str = getattr(function, "__name__", "<>")
    return "call" if name.startswith("<") else name


def name_of_a_factory(factory: Any) -> str:
    return getattr(factory, "__name__", "pipeline")


def call_of(factory: Any, args: Any, process: SideProcess) -> Callable[[], Any]:
    call: Callable[[], Any] = process.loop.wait_for(factory(*args))
    if not callable(call):
        raise TypeError(f"the factory must return the call to time, and it returned {type(call).__name__}")
    return call


class _EarlierResult(types.SimpleNamespace):
    def __await__(self) -> Any:
        yield from ()
        return self


class SideOrtPerf:
    """The test's other measurements are not taken again. Each returns what it did in the user's run."""

    def __init__(self, target: m.Target, reached: Reached, process: SideProcess) -> None:
        self._target = target
        self._results = iter(target.earlier)
        self._reached = reached
        self._process = process

    def call(self, function: Callable[[], Any], *, name: str | None = None, **settings: Any) -> Any:
        if self._is_wanted("call", name or name_of_a_call(function)):
            self._reached(function)
        return self._earlier_result(self._process.loop.wait_for(function()))

    def command(self, words: Sequence[Any], *, name: str | None = None, against: Any = None, **given: Any) -> Any:
        is_wanted = self._is_wanted("command", name or "command")
        words = against if is_wanted and self._target.is_against else words
        environment = {**os.environ, **(given.get("env") or {})}
        command = UserCommand(words, given.get("cwd"), environment, given.get("stdin"), self._process.spec.scratch)
        if is_wanted:
            self._reached(command)
        return self._earlier_result(command())

    def pipeline(self, factory: Any, *, args: Any = (), name: str | None = None, against: Any = None, **_: Any) -> Any:
        if self._is_wanted("factory", name or name_of_a_factory(factory)):
            self._reached(call_of(against if self._target.is_against else factory, args, self._process))
        return self._earlier_result(None)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._earlier_result(None)

    scaling = __call__

    def _is_wanted(self, form: str, name: str) -> bool:
        return (form, name) == (self._target.form, self._target.name)

    def _earlier_result(self, value: Any) -> Any:
        fields = next(self._results, {})
        return _EarlierResult(**{**fields, "value": value})


class SideBenchmark:
    """Without `reached`, the function is only called, since another part of the test is measured."""

    disabled = True  # Tests look at this before they read the statistics.
    enabled = False
    stats = None

    def __init__(self, name: str, reached: Reached | None) -> None:
        self.name = name
        self.group = None
        self.extra_info: dict[str, Any] = {}
        self._reached = reached

    def __call__(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        return self._take(functools.partial(function, *arguments, **keywords))

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Any = (),
        kwargs: Any = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        if not (setup or teardown):
            return self(target, *args, **(kwargs or {}))

        def call() -> Any:
            with untimed():
                arguments, keywords = (setup and setup()) or (args, kwargs or {})
            returned = target(*arguments, **keywords)
            if teardown:
                with untimed():
                    teardown(*arguments, **keywords)
            return returned

        return self._take(call)

    def _take(self, call: Callable[[], Any]) -> Any:
        if self._reached:
            self._reached(call)
        return call()
