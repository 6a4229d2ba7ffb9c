"""What a test gets on a side in place of the ortperf and benchmark fixtures."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .. import messages as m
from ..clocks import untimed
from .commands import Command
from .event_loop import EventLoop


def name_of_a_call(function: Any) -> str:
    name: str = getattr(function, "__name__", "<>")
    return "call" if name.startswith("<") else name


class OrtPerfStandIn:
    """The test's other measurements are not taken again. Each returns what it did in the user's run."""

    def __init__(
        self, target: m.PartOfATest, results: list[dict[str, Any]], measure: Callable[[Any], NoReturn], folder: str
    ) -> None:
        self._wanted = (target.form, target.name)
        self._results = iter(results)
        self._measure = measure
        self._folder = folder

    def call(self, function: Callable[[], Any], *, name: str | None = None, **settings: Any) -> Any:
        if ("call", name or name_of_a_call(function)) == self._wanted:
            self._measure(function)
        return self._earlier_result(EventLoop().wait_for(function()))

    def command(
        self,
        words: Sequence[Any],
        *,
        cwd: Any = None,
        env: Any = None,
        stdin: Any = None,
        name: str | None = None,
        against: Sequence[Any] | None = None,
        **settings: Any,
    ) -> Any:
        if ("rival command", name or "command") == self._wanted and against:
            self._measure(Command(against, cwd, env, stdin, self._folder))
        command = Command(words, cwd, env, stdin, self._folder)
        if ("command", name or "command") == self._wanted:
            self._measure(command)
        command.run()
        return self._earlier_result(command.output)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._earlier_result(None)

    pipeline = scaling = __call__

    def _earlier_result(self, value: Any) -> Any:
        fields = next(self._results, {})
        return types.SimpleNamespace(**{**fields, "value": value})


class BenchmarkStandIn:
    """Without `measure`, the function is only called, since another part of the test is measured."""

    disabled = True  # Tests look at this before they read the statistics.
    enabled = False
    stats = None

    def __init__(self, name: str, measure: Callable[[Any], NoReturn] | None) -> None:
        self.name = name
        self.group = None
        self.extra_info: dict[str, Any] = {}
        self._measure = measure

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
        if self._measure:
            self._measure(call)
        return call()
