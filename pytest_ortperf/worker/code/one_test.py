"""The pytest plugin of a side. It runs one test up to the call that is measured, and hands that call over."""

from __future__ import annotations

import functools
import inspect
import os
import unittest
from collections.abc import Callable, Generator
from typing import Any, NoReturn

import pytest

from .. import messages as m
from .stand_ins import BenchmarkStandIn, OrtPerfStandIn

# Other options of pytest and of installed plugins stay at their defaults, so that a side writes no report.
_OPTIONS_THAT_STEER_TESTS = ("asyncio_mode", "anyio_mode", "base_url", "pythonwarnings", "hypothesis_seed")


def names_within_its_file(item: pytest.Item) -> list[str]:
    """Of a test's classes, and then its own. By these a side finds the test again."""
    chain = item.listchain()
    file = max(index for index, node in enumerate(chain) if isinstance(node, pytest.File))
    return [node.name for node in chain[file + 1 :]]


class OneTest:
    """`options` are those of the user's run, and `results` are of the test's earlier measurements."""

    def __init__(
        self,
        spec: m.CodeSpec,
        target: m.PartOfATest,
        options: dict[str, Any],
        results: list[dict[str, Any]],
        measure: Callable[[Any], NoReturn],
        folder: str,
    ) -> None:
        self.__name__ = "ortperf-runner"  # Under this name, the installed plugin asks it for the ortperf fixture.
        self._spec = spec
        self._target = target
        self._options = options
        self._measure = measure
        self._fixture = OrtPerfStandIn(target, results, measure, folder)
        self._copied_options = set(_OPTIONS_THAT_STEER_TESTS)
        self.error: BaseException | None = None
        self.why_not_reached = ""
        # pytest-benchmark runs git as it is loaded, which takes time only on the side that has a repository.
        os.environ["GIT_DIR"] = os.devnull

    def fixture_for(self, item: pytest.Item) -> OrtPerfStandIn:
        return self._fixture

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_load_initial_conftests(self, parser: pytest.Parser) -> Generator[None, None, None]:
        """The options that the project's conftest.py adds are given the user's values."""
        os.environ.pop("GIT_DIR", None)
        before = vars(parser.parse_known_args([]))
        try:
            yield
        except Exception as error:
            self.error = error.__cause__ or error
            raise
        self._copied_options |= vars(parser.parse_known_args([])).keys() - before.keys()

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        for name in self._copied_options & self._options.keys():
            setattr(config.option, name, self._options[name])
        config.pluginmanager.register(_Benchmark(self._measure if self._target.form == "benchmark" else None))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        """The test is picked after other plugins have marked it, and even if they would leave it out."""
        collected = list(items)
        yield
        items[:] = [item for item in collected if self._names_of(item) == self._target.names][:1]
        if not items:
            self.why_not_reached = f": {'::'.join(self._target.names)} was not collected"

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        """pytest-timeout's limit is for one call, and a side makes many."""
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if self._target.form == "body":
            self._take_over_the_body(item)
        yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        fixtures = item.funcargs
        item.funcargs = {}  # pytest-benchmark would refuse a benchmark fixture that is not its own.
        report = yield
        item.funcargs = fixtures
        if report.skipped:
            self.why_not_reached = ": it was skipped"
        elif call.excinfo:
            self.error = self.error or call.excinfo.value
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """A side ends by an interrupt. In its own style, pytest would search all modules to show the traceback."""
        excinfo.getrepr = functools.partial(excinfo.getrepr, style="native")  # type: ignore[method-assign]

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo:  # pytest wraps the error of a module that cannot be imported.
            error = call.excinfo.value
            self.error = self.error or error.__cause__ or error

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.error = self.error or excinfo.value

    def _names_of(self, item: pytest.Item) -> list[str]:
        """A parameter's name may hold a path into the tree."""
        return [name.replace(self._spec.tree, self._spec.root) for name in names_within_its_file(item)]

    def _take_over_the_body(self, item: Any) -> None:
        instance = getattr(item, "instance", None)
        if isinstance(instance, unittest.TestCase):
            # unittest calls this between setUp and tearDown, for plain and async tests alike.
            call_method = instance._callTestMethod  # type: ignore[attr-defined]
            instance._callTestMethod = lambda method: self._measure(lambda: call_method(method))  # type: ignore[attr-defined]
        elif inspect.iscoroutinefunction(inspect.unwrap(item.obj)):
            # The plugin that runs async tests owns the event loop, on which their fixtures run too.
            item.runtest = functools.partial(self._measure, item.runtest)
        else:
            body = item.obj
            item.obj = functools.wraps(body)(lambda **fixtures: self._measure(functools.partial(body, **fixtures)))


class _Benchmark:
    """It is registered last, so that its fixture takes the place of pytest-benchmark's or pytest-codspeed's."""

    def __init__(self, measure: Callable[[Any], NoReturn] | None) -> None:
        self._measure = measure

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> BenchmarkStandIn:
        return BenchmarkStandIn(request.node.name, self._measure)
