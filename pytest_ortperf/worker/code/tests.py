"""Reaching the call by running one test under pytest. Collection and fixtures are its start-up."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NoReturn

import pytest

from .. import messages as m
from ..clocks import Stopwatch
from .commands import Command, CommandFailed
from .one_test import OneTest
from .pickling import unpickled
from .program import CodeProgram


class Served(KeyboardInterrupt):
    """Ends the test once it has been measured. Neither a user's code nor a plugin takes an interrupt for a failure."""


class NotReached(Exception):
    pass


class TestProgram(CodeProgram):
    """`serve` answers the parent from inside the test."""

    def __init__(self, spec: m.CodeSpec, serve: Callable[[m.Compiled], None]) -> None:
        super().__init__(spec)
        self._serve = serve
        self._command: Command | None = None

    def _first_run(self) -> m.FirstRan:
        if self._command is None:
            return super()._first_run()
        watch = Stopwatch()
        peak = self._command.run_and_read_its_peak(self._look_for_a_native_runtime)
        self.calls = [self._command.run]
        return m.FirstRan(watch.read(), {}, [], command_peak=peak)

    def outputs(self, feed: int) -> dict[str, Any]:
        if self._command is None:
            return super().outputs(feed)
        self._command.run()
        return {"output": self._command.output}

    def complaint(self, error: BaseException) -> str:
        return str(error) if isinstance(error, (NotReached, CommandFailed)) else super().complaint(error)

    def _reach_the_call(self) -> None:
        spec = self._spec
        target = spec.target
        assert isinstance(target, m.PartOfATest)
        for name in [name for name in os.environ if name.startswith(("PYTEST_XDIST_", "PYTEST_ADDOPTS"))]:
            del os.environ[name]
        options, results = unpickled(target.values, spec)
        plugin = OneTest(spec, target, options, results, self._measure, self._folder)
        # Nothing that pytest writes may land where the user's own run keeps its files.
        settings = {"addopts": ""}
        if "no:cacheprovider" not in target.arguments:
            settings["cache_dir"] = os.path.join(spec.scratch, "cache")
        if "no:logging" not in target.arguments:
            settings["log_file"] = os.devnull
        arguments = list(map(self._moved, target.arguments))
        arguments += [f"--override-ini={key}={value}" for key, value in settings.items()]
        arguments += [f"--basetemp={os.path.join(self._folder, 'tmp')}", "--assert=plain", "--capture=no", "-qq"]
        pytest.main([*arguments, "--no-summary", self._moved(target.file)], plugins=[plugin])
        if self._call is None:
            raise plugin.error or NotReached(m.NOT_REACHED + plugin.why_not_reached)

    def _measure(self, call: Callable[[], Any] | Command) -> NoReturn:
        if isinstance(call, Command):
            self._command = call
            call = call.run
        self._serve(self._ready(call))
        raise Served
