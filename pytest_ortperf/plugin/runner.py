"""Where tests run: builds the fixture, fails tests, and puts what was measured on their reports."""

import contextlib
import functools
import glob
import unittest
import warnings
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import pytest

from .. import settings
from ..errors import OrtPerfError
from ..host.workspace import workspace
from ..judge.verdict import failing_flag, is_red
from ..metrics import COLUMNS
from ..report.progress import Progress
from ..report.text import message, plain
from ..request import Outcome, Request
from . import handover
from .collected import CollectedTests, key_of, no_longer_exists
from .fixture import OrtPerf
from .marks import measures, own_markers, takes
from .options import Options
from .rerun import update_command

_JUNIT = ("verdict", "reference", *COLUMNS.values())


@dataclass
class _Attempt:
    """One run of one test. A rerun gets another."""

    layers: list[dict[str, Any]] = field(default_factory=list)
    pending: list[Outcome] = field(default_factory=list)
    judged: list[Outcome] = field(default_factory=list)  # and not yet on a report
    fixture: OrtPerf | None = None  # once the test has asked for it


_ATTEMPT = pytest.StashKey[_Attempt]()


class Runner:
    def __init__(self, config: pytest.Config, options: Options, briefing: handover.Briefing) -> None:
        self._config = config
        self._options = options
        self._briefing = briefing
        on_worker = hasattr(config, "workerinput")
        self._progress = Progress(1, wanted=not on_worker and config.pluginmanager.has_plugin("terminal"))
        config.add_cleanup(self._progress.close)
        kept = contextlib.ExitStack()
        config.add_cleanup(kept.close)
        self._lasting = functools.cache(lambda: kept.enter_context(workspace()))
        self._collected = CollectedTests(config, briefing.home)
        config.pluginmanager.register(self._collected, CollectedTests.NAME)
        self._isolation = None
        if on_worker:
            from .isolation import Isolation

            self._isolation = Isolation(briefing.lock_folder, config.workerinput["workerid"])  # type: ignore[attr-defined]
            config.pluginmanager.register(self._isolation, "ortperf-isolation")

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if self._options.benchmarks and takes(item, "benchmark") and not own_markers(item):
            item.add_marker("ortperf")

    def fixture_for(self, item: pytest.Item) -> OrtPerf:
        fixture = item.stash[_ATTEMPT].fixture = self._new_fixture(item)
        return fixture

    def _new_fixture(self, item: pytest.Item) -> OrtPerf:
        attempt = item.stash[_ATTEMPT]
        if self._isolation:  # a test can ask for the fixture by name, unseen until now
            self._isolation.be_alone()
        options = self._options
        template = Request(
            id=key_of(item, self._config.rootpath) if "@" in item.nodeid else item.nodeid,
            name="",
            settings=settings.Settings(),
            folders=(item.path.parent, self._config.rootpath),
            test=key_of(item, self._briefing.home),
            baseline=None if options.tuning else self._briefing.baseline,
            baseline_path=self._briefing.home / options.baseline.name,
            base=options.base,
            test_files=("conftest.py", glob.escape(item.path.name), *self._config.getini("python_files")),
            test_file=str(item.path),
            outputs=(*options.reports, *filter(None, [options.profiles])),
            verbose=self._config.getoption("verbose", 0) > 0,
            accept=update_command(self._config, options.baseline, item),
            is_gone=lambda test: no_longer_exists(test, self._briefing.home, self._collected.children),
            lasting=self._lasting,
            update=options.update,
            reference_python=options.reference_python,
            fetch=options.fetch,
            keep_trace=options.profiles is not None,
            tuning=options.tuning,
        )
        return OrtPerf(item, template, attempt.layers, self._progress, attempt.pending)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        attempt = item.stash[_ATTEMPT] = _Attempt([self._options.suite])
        item.user_properties[:] = [pair for pair in item.user_properties if not str(pair[0]).startswith("ortperf.")]
        refusal = None
        try:
            for marker in (mark for node in item.listchain() for mark in own_markers(node)):
                if marker.args:
                    raise OrtPerfError("@pytest.mark.ortperf takes keywords only, such as p95_ms=50.")
                attempt.layers.append(settings.parse(marker.kwargs, "@pytest.mark.ortperf"))
        except OrtPerfError as error:
            refusal = plain(str(error))
        if refusal:
            pytest.fail(refusal, pytrace=False)
        with self._despite_a_skip(item):
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        attempt = item.stash[_ATTEMPT]
        try:
            with self._despite_a_skip(item):
                yield
                self._measure_the_test_itself(item)
        finally:
            outcomes = self._collect(item)
        self._judge(item, outcomes)
        if attempt.fixture and not outcomes:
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
        if has_failed or not measures(item):
            return
        assert isinstance(item, pytest.Function)
        if takes(item, "benchmark") and (self._options.benchmarks or not attempt.fixture):
            if _was_called(item.funcargs.get("benchmark")):
                self._new_fixture(item)._measure("benchmark", item.originalname)
            elif not self._options.benchmarks:
                pytest.fail("this test has the marker, but did not call its benchmark fixture.", pytrace=False)
        elif not attempt.fixture:
            self._new_fixture(item)._measure("body", item.originalname)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            with self._despite_a_skip(item):
                yield
        finally:
            outcomes = self._collect(item)
        self._judge(item, outcomes)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "setup" and not report.passed:
            self._collect(item)
        attempt = item.stash.get(_ATTEMPT, None)
        if attempt and attempt.judged:
            report.ortperf = handover.pack_outcomes(key_of(item, self._briefing.home), attempt.judged)  # type: ignore[attr-defined]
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

    def _collect(self, item: pytest.Item) -> list[Outcome]:
        attempt = item.stash.get(_ATTEMPT, _Attempt())
        outcomes = list(map(self._under_the_flags, attempt.pending))
        attempt.pending.clear()
        attempt.judged += outcomes
        for result in (outcome.result for outcome in outcomes):
            figures = {name: getattr(result, name) for name in _JUNIT}
            figures |= {f"{c.metric}_ratio": c.ratio for c in reversed(result.checks) if c.tolerance is not None}
            figures["unchecked"] = plain("; ".join(result.unchecked)) or None
            figures["exponent"] = result.scaling.exponent if result.scaling else None
            name = plain(result.name)
            item.user_properties += [(f"ortperf.{name}.{key}", v) for key, v in figures.items() if v is not None]
        return outcomes

    def _under_the_flags(self, outcome: Outcome) -> Outcome:
        options = self._options
        if options.update or not (flag := failing_flag(outcome.result, options.strict, options.fail_unchecked)):
            return outcome
        return replace(outcome, result=msgspec.structs.replace(outcome.result, failed_by=flag))

    def _judge(self, item: pytest.Item, outcomes: list[Outcome]) -> None:
        results = [outcome.result for outcome in outcomes]
        verbose = self._config.getoption("verbose", 0) > 0
        for result in results:
            if result.tuning and result.tuning.interrupted:  # the test ends first, so that what is known is shown
                item.session.shouldstop = "tuning was interrupted"
        if texts := [message(result, verbose) for result in results if is_red(result)]:
            pytest.fail("\n\n".join(texts), pytrace=False)
        for result in results:
            if result.verdict == "inconclusive":
                # Recorded, not raised: with -W error, a noisy machine would otherwise fail the test.
                warning = UserWarning(f"ortperf is inconclusive on {plain(result.name)}. Its summary says why.")
                record = warnings.WarningMessage(warning, UserWarning, str(item.path), (item.location[1] or 0) + 1)
                recorded = {"warning_message": record, "when": "runtest", "nodeid": item.nodeid, "location": None}
                item.ihook.pytest_warning_recorded.call_historic(kwargs=recorded)


def _was_called(benchmark: Any) -> bool:
    """pytest-benchmark's fixture tells. Another plugin's is taken to have been, and a side finds out otherwise."""
    return bool(getattr(benchmark, "_mode", True)) and not getattr(benchmark, "has_error", False)
