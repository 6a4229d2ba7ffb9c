"""Running a test by pytest's rules, up to the call that is measured."""

from __future__ import annotations

import contextlib
import functools
import logging
import unittest
import warnings
from collections.abc import Callable, Generator
from typing import Any, NoReturn

import pytest

from .. import messages as m
from .collection import NotReached
from .commands import UserCommand
from .event_loop import around
from .fixtures import SideBenchmark, SideOrtPerf
from .process import SideProcess

AtTheCall = Callable[[Callable[[], Any]], None]
_CAPTURING = ("capsys", "capfd", "capsysbinary", "capfdbinary", "capteesys")


class Served(BaseException):
    """Ends a test whose call has been measured. A user's `except Exception` does not hold it up."""


class TestRunner:
    """It is registered last, so that its fixtures and its protocol take the place of other plugins'."""

    __test__ = False

    def __init__(self, process: SideProcess) -> None:
        self._process = process
        self._item: Any
        self._target: m.Target
        self._at_the_call: AtTheCall
        self._was_reached = False
        self._error: BaseException | None = None

    def run(self, item: pytest.Function, target: m.Target, at_the_call: AtTheCall) -> None:
        """Set the test up, give its call to `at_the_call`, and tear its own fixtures down. Wider ones are kept."""
        self._item = item
        self._target = target
        self._at_the_call = at_the_call
        self._was_reached = False
        self._error = None
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        del self._at_the_call  # It holds the call, and so all that the test has made.
        if self._error or not self._was_reached:
            raise self._error or NotReached()

    @pytest.fixture
    def ortperf(self) -> SideOrtPerf:
        return SideOrtPerf(self._target, self._reached, self._process)

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> SideBenchmark:
        return SideBenchmark(request.node.name, self._reached if self._target.form == "benchmark" else None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> bool:
        """As pytest's own, but nothing is reported or run again."""
        warnings.showwarning = lambda *_: None  # pytest would keep each warning of each call.
        item._initrequest()
        if self._step(item, "setup"):
            self._step(item, "call")
        self._step(item, "teardown", nextitem=nextitem)
        item.funcargs = None
        if item.cls and not issubclass(item.cls, unittest.TestCase):  # Each run gets a new instance of its class.
            item._obj = None
            vars(item).pop("_instance", None)
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, None, None]:
        instance = item.instance
        if isinstance(instance, unittest.TestCase):
            # unittest calls this between setUp and tearDown, for plain and async tests alike.
            call_method = instance._callTestMethod  # type: ignore[attr-defined]
            instance._callTestMethod = lambda method: self._run_the_body(functools.partial(call_method, method))  # type: ignore[attr-defined]
            return (yield)
        body = item.obj
        item.obj = around(body, self._run_the_body)
        try:
            return (yield)
        finally:
            item.obj = body

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> None:
        self._process.imports.add(getattr(fixturedef.func, "__module__", None) or "pytest")

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        """pytest-timeout's limit is for one call, and a side makes many."""
        return True

    def _step(self, item: Any, when: Any, **keywords: Any) -> bool:
        hook = getattr(item.ihook, f"pytest_runtest_{when}")
        call = pytest.CallInfo.from_call(lambda: hook(item=item, **keywords), when)
        if call.excinfo and self._was_reached and when != "teardown":  # It has only been cut short.
            call = pytest.CallInfo.from_call(lambda: None, when)
        report = self._report(item, call)
        if report.skipped and not self._was_reached:
            self._error = self._error or NotReached(": it was skipped")
        elif call.excinfo:
            self._error = self._error or call.excinfo.value
        return bool(report.passed) and not self._was_reached

    def _report(self, item: Any, call: pytest.CallInfo[None]) -> Any:
        """Fixtures may look for what a conftest.py keeps of it."""
        fixtures = item.funcargs
        item.funcargs = {name: value for name, value in fixtures.items() if name != "benchmark"}
        try:  # pytest-benchmark would refuse a benchmark fixture that is not its own.
            return item.ihook.pytest_runtest_makereport(item=item, call=call)
        finally:
            item.funcargs = fixtures

    def _run_the_body(self, body: Any) -> None:
        with contextlib.suppress(Served), pytest.MonkeyPatch.context() as patches:
            if self._target.form != "body":
                self._process.loop.wait_for(body())
            elif "monkeypatch" in body.keywords:
                self._reached(functools.partial(body, monkeypatch=patches), patches.undo)
            else:
                self._reached(body)

    def _reached(self, call: Callable[[], Any], *undo: Callable[[], object]) -> NoReturn:
        self._was_reached = True
        try:
            self._at_the_call(call if isinstance(call, UserCommand) else self._forgetful(call, list(undo)))
        except BaseException as error:  # The test's own code must not catch it.
            self._error = error
        raise Served

    def _forgetful(self, call: Callable[[], Any], forget: list[Callable[[], object]]) -> Callable[[], Any]:
        """Before each later call, what pytest keeps of the one before is dropped."""
        fixtures = self._item.funcargs
        forget += [fixtures[name].readouterr for name in _CAPTURING if name in fixtures]
        logs: list[Any] = [handler for handler in logging.root.handlers if hasattr(handler, "records")]
        is_first = True

        def forgetful() -> Any:
            nonlocal is_first
            if not is_first:
                for step in forget:
                    step()
                if logs and logs[-1].records:
                    for handler in logs:
                        handler.clear()
            is_first = False
            return call()

        return forgetful
