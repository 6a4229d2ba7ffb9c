"""Where tests run: builds the fixture, fails tests, and puts what was measured on their reports."""

import contextlib
import inspect
import unittest
import warnings
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import pytest

from .. import settings
from ..errors import LeftOut, OrtPerfError
from ..judge.verdict import failing_flag, is_red
from ..metrics import COLUMNS
from ..report.text import message, plain, told_once
from ..request import Outcome
from ..results import Result
from ..service.client import Gate
from ..service.tasks import begin
from ..worker.code.event_loop import EventLoop, around
from . import handover
from .auto import ModelWatch
from .collected import CollectedTests, key_of
from .fixture import OrtPerf
from .line import TIMER, Line, template_of
from .marks import closest, is_marked, own_markers, takes
from .options import Options

_JUNIT = ("verdict", "reference", *COLUMNS.values())


@dataclass
class _Attempt:
    """One run of one test. A rerun gets another."""

    line: Line | None = None  # unless nothing of it can be gated
    layers: list[dict[str, Any]] = field(default_factory=list)
    pending: list[Outcome] = field(default_factory=list)
    judged: list[Outcome] = field(default_factory=list)  # and not yet on a report
    fixture: OrtPerf | None = None  # once the test has asked for it
    left_out: str = ""


_ATTEMPT = pytest.StashKey[_Attempt]()


class Runner:
    """`path` is sys.path as it was before any conftest.py."""

    def __init__(
        self, config: pytest.Config, options: Options, run: handover.RunFacts, gate: Gate, path: Sequence[str]
    ) -> None:
        self._config = config
        self._options = options
        self._run = run
        self._gate = gate
        self._path = path
        self._told: dict[str, str] = {}
        self._collected = CollectedTests(config, run.home)
        config.pluginmanager.register(self._collected, CollectedTests.NAME)
        self._watch = ModelWatch(gate.pid) if options.auto else None
        self._be_alone = lambda: None
        if hasattr(config, "workerinput"):
            from .isolation import Isolation

            isolation = Isolation(run.lock_folder, config.workerinput["workerid"], options.auto)
            config.pluginmanager.register(isolation, "ortperf-isolation")
            self._be_alone = isolation.be_alone

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if self._options.benchmarks and takes(item, "benchmark") and not closest(item):
            item.add_marker("ortperf")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        files = list(dict.fromkeys(str(item.path) for item in session.items if self._may_be_gated(item)))
        is_gone = self._gate.callback(self._collected.no_longer_exists)
        template = template_of(self._config, self._options, self._run, files, self._path, is_gone)
        self._gate.ask(begin, bool(files), template=template)

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> None:
        item.stash[TIMER] = settings

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_cancel_timer(self, item: pytest.Item) -> None:
        item.stash[TIMER] = None

    def fixture_for(self, item: pytest.Item) -> OrtPerf:
        fixture = item.stash[_ATTEMPT].fixture = self._new_fixture(item)
        return fixture

    def _may_be_gated(self, item: pytest.Item) -> bool:
        is_found_by_itself = self._options.auto and isinstance(item, pytest.Function) and not closest(item)
        return is_marked(item) or is_found_by_itself

    def _new_line(self, item: pytest.Item) -> Line:
        return Line(self._gate, item, self._options, self._run.home, self._be_alone)

    def _new_fixture(self, item: pytest.Item) -> OrtPerf:
        attempt = item.stash[_ATTEMPT]
        attempt.line = attempt.line or self._new_line(item)  # A test can ask for the fixture by name, unseen until now.
        return OrtPerf(item, attempt.line, attempt.layers, attempt.pending)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        recorded = self._run.recorded_tests
        needs_a_line = self._may_be_gated(item) or (recorded and key_of(item, self._run.home) in recorded)
        attempt = item.stash[_ATTEMPT] = _Attempt(self._new_line(item) if needs_a_line else None, [self._options.suite])
        item.user_properties[:] = [pair for pair in item.user_properties if not str(pair[0]).startswith("ortperf.")]
        if self._watch:
            self._watch.begin_a_test()
        try:
            for marker in (mark for node in item.listchain() for mark in own_markers(node)):
                if marker.args:
                    raise OrtPerfError("@pytest.mark.ortperf takes keywords only, such as p95_ms=50.")
                attempt.layers.append(settings.parse(marker.kwargs, "@pytest.mark.ortperf"))
        except OrtPerfError as error:
            raise pytest.fail.Exception(plain(str(error)), pytrace=False) from None
        with self._despite_a_skip(item):
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        attempt = item.stash[_ATTEMPT]
        try:
            with self._despite_a_skip(item):
                with _able_to_await(item):
                    yield
                self._measure_the_test_itself(item)
        finally:
            results = self._collect(item)
        self._judge(item, results)
        if attempt.fixture and not results:
            pytest.fail("this test takes the ortperf fixture but measured nothing. Call ortperf(model) in it.", False)

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        """pytest-codspeed runs a test's body several times."""
        fixture = pyfuncitem.stash.get(_ATTEMPT, _Attempt()).fixture
        try:
            return (yield)
        finally:
            if fixture:
                fixture._end_the_body()

    def _measure_the_test_itself(self, item: pytest.Item) -> None:
        """It has just passed in this process."""
        attempt = item.stash[_ATTEMPT]
        has_failed = bool(getattr(item, "_excinfo", None))  # unittest's failures and skips are not raised.
        if has_failed or not self._may_be_gated(item):
            return
        assert isinstance(item, pytest.Function)
        form = "benchmark" if takes(item, "benchmark") else "body"
        if attempt.fixture and not (form == "benchmark" and self._options.benchmarks):
            return
        fixture = self._new_fixture(item)
        if form == "benchmark" and not _was_called(item.funcargs.get("benchmark")):
            if own_markers(item) and not self._options.benchmarks:
                pytest.fail("this test has the marker, but did not call its benchmark fixture.", pytrace=False)
        elif is_marked(item):
            fixture._measure(fixture._target(form, item.originalname))
        elif self._watch and (self._watch.has_seen_a_run or self._watch.may_have_missed_a_run()):
            is_unsure = not self._watch.has_seen_a_run
            try:
                fixture._measure(fixture._target(form, item.originalname, is_auto=True, may_run_no_model=is_unsure))
            except LeftOut as reason:
                attempt.left_out = str(reason)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            with self._despite_a_skip(item):
                yield
        finally:
            results = self._collect(item)
        self._judge(item, results)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "setup" and not report.passed:
            self._collect(item)
        attempt = item.stash.get(_ATTEMPT, None)
        if attempt and attempt.line:
            test = attempt.line.test
            news = handover.TestNews(test["test"], test["id"], attempt.judged, is_marked(item), attempt.left_out)
            report.ortperf = handover.pack_news(news)  # type: ignore[attr-defined]
            attempt.judged.clear()
        return report

    @contextlib.contextmanager
    def _despite_a_skip(self, item: pytest.Item) -> Iterator[None]:
        """What was measured before a skip is judged all the same."""
        try:
            yield
        except (pytest.skip.Exception, unittest.SkipTest):
            try:
                self._judge(item, self._collect(item))
            except pytest.fail.Exception as failure:
                raise failure from None
            raise

    def _collect(self, item: pytest.Item) -> list[Result]:
        attempt = item.stash.get(_ATTEMPT, _Attempt())
        outcomes = list(map(self._under_the_flags, attempt.pending))
        attempt.pending.clear()
        attempt.judged += outcomes
        if any(outcome.was_interrupted for outcome in outcomes):  # The test ends first, so that what is known is shown.
            item.session.shouldstop = "tuning was interrupted"
        results = [outcome.result for outcome in outcomes]
        for result in results:
            figures = {name: getattr(result, name) for name in _JUNIT}
            figures |= {f"{c.metric}_ratio": c.ratio for c in reversed(result.checks) if c.tolerance is not None}
            figures["unchecked"] = plain("; ".join(result.unchecked)) or None
            figures["exponent"] = result.scaling.exponent if result.scaling else None
            name = plain(result.name)
            item.user_properties += [(f"ortperf.{name}.{key}", v) for key, v in figures.items() if v is not None]
        return results

    def _under_the_flags(self, outcome: Outcome) -> Outcome:
        options = self._options
        # What the base does not have cannot have got slower.
        fail_unchecked = options.fail_unchecked and not (options.base and outcome.result.verdict == "new")
        if options.update or not (flag := failing_flag(outcome.result, options.strict, fail_unchecked)):
            return outcome
        return replace(outcome, result=msgspec.structs.replace(outcome.result, failed_by=flag))

    def _judge(self, item: pytest.Item, results: list[Result]) -> None:
        verbose = self._config.getoption("verbose", 0) > 0
        if texts := [message(told_once(result, self._told), verbose) for result in results if is_red(result)]:
            pytest.fail("\n\n".join(texts), pytrace=False)
        for result in results:
            if result.verdict == "inconclusive":
                # Recorded, not raised: with -W error, a noisy machine would otherwise fail the test.
                warning = UserWarning(f"ortperf is inconclusive on {plain(result.name)}. Its summary says why.")
                record = warnings.WarningMessage(warning, UserWarning, str(item.path), (item.location[1] or 0) + 1)
                recorded = {"warning_message": record, "when": "runtest", "nodeid": item.nodeid, "location": None}
                item.ihook.pytest_warning_recorded.call_historic(kwargs=recorded)


@contextlib.contextmanager
def _able_to_await(item: Any) -> Iterator[None]:
    """ortperf.call is a plain method, and may be given a coroutine function inside an async test."""
    body = item.obj if takes(item, "ortperf") else None
    if not (body and inspect.iscoroutinefunction(body)):
        yield
        return
    item.obj = around(body, lambda run: EventLoop().wait_for(run()))
    try:
        yield
    finally:
        item.obj = body


def _was_called(benchmark: Any) -> bool:
    """pytest-benchmark's fixture tells. Another plugin's is taken to have been, and a side finds out otherwise."""
    return bool(getattr(benchmark, "_mode", True)) and not getattr(benchmark, "has_error", False)
