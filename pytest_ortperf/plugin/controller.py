"""The one process that gathers results, prints the summary and writes files."""

import contextlib
import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import msgspec
import pytest

from ..baseline.file import read_baseline, twins_folder
from ..baseline.merge import store
from ..baseline.schema import Key, Update
from ..errors import OrtPerfError
from ..files import require_writable
from ..report import table, terminal, writing
from ..report.text import plain
from ..results import Result
from ..service.client import ADDRESS_VARIABLE
from . import handover
from .collected import CollectedTests
from .junit import SuiteProperties
from .nearby import missing_baseline_note
from .options import Options

_PROGRESS_SECONDS = 30


@dataclass
class _TestRun:
    test: str = ""
    results: list[Result] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)
    passing: bool = True
    finished: bool = False


class Controller:
    def __init__(self, config: pytest.Config, options: Options, gate: str) -> None:
        """`gate` is the address of the gate's process."""
        self._gate = gate
        self._config = config
        self._options = options
        writing.check_targets(options.reports, options.profiles)
        if options.baseline in options.reports:
            raise OrtPerfError(f"the report {options.baseline} would overwrite the baseline. Choose another path.")
        self.run = handover.RunFacts(
            read_baseline(options.baseline, options.update), options.baseline.parent, uuid.uuid4().hex
        )
        if options.update:
            require_writable(options.baseline, "baseline")
            require_writable(twins_folder(options.baseline), "twins folder", folder=True)
        if config.getoption("xmlpath", None) and config.getini("junit_family") == "xunit2":
            config.pluginmanager.register(SuiteProperties(config))
        self._runs: dict[tuple[str, object], _TestRun] = defaultdict(_TestRun)
        self._not_gated: dict[str, str] = {}  # why, by test
        self._progress_due = monotonic() + _PROGRESS_SECONDS
        self._interrupted = False
        self._written: list[str] = []
        self._faults: list[str] = []

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        self._collected: Any = self._config.pluginmanager.get_plugin(CollectedTests.NAME)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        """Workers on this host inherit the address, and so share one pair of sides."""
        from ..host.workspace import reaper_for

        os.environ[ADDRESS_VARIABLE] = self._gate
        cleanup = contextlib.ExitStack()
        self._config.add_cleanup(cleanup.close)
        cleanup.callback(os.environ.pop, ADDRESS_VARIABLE, None)
        cleanup.enter_context(reaper_for(self.run.lock_folder))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        spec = node.gateway.spec
        remote = not spec.popen or bool(spec.via)
        node.workerinput["ortperf"] = handover.pack_run(self.run, self._config.rootpath, remote)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        for parent, keys in getattr(node, "workeroutput", {}).get(CollectedTests.NAME, {}).items():
            self._collected.children.setdefault(parent, set()).update(keys)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # With --dist each, every worker runs every test.
        key = (report.nodeid, getattr(report, "node", None) if self._config.getoption("dist", "") == "each" else None)
        if report.when == "setup":  # a rerun replaces the attempt before it
            self._runs.pop(key, None)
        run = self._runs[key]
        run.passing &= report.passed or (report.skipped and hasattr(report, "context"))  # a subtest may be skipped
        run.finished = report.when == "teardown"
        if packed := report.__dict__.pop("ortperf", None):
            news = handover.unpack_news(packed)
            run.test = news.test
            self._note_what_was_not_gated(news, report, was_measured=bool(run.results or news.outcomes))
            for outcome in news.outcomes:
                result = outcome.result
                if outcome.update:
                    run.updates.append(outcome.update)
                if outcome.trace and self._options.profiles:
                    with self._noting_faults():
                        writing.write_profile(self._options.profiles, result, outcome.trace)
                run.results.append(result if self._options.reports else msgspec.structs.replace(result, profile=None))
        if run.finished:
            self._show_progress()

    def _note_what_was_not_gated(self, news: handover.TestNews, report: pytest.TestReport, was_measured: bool) -> None:
        is_recorded = news.test in self.run.recorded_tests
        if was_measured:
            self._not_gated.pop(news.label, None)
        elif news.left_out:
            self._not_gated[news.label] = f"a side could not repeat it: {news.left_out}"
        elif report.skipped and (news.is_gated or is_recorded):
            self._not_gated[news.label] = "it was expected to fail" if hasattr(report, "wasxfail") else "it was skipped"
        elif report.when == "call" and report.passed and is_recorded:
            self._not_gated[news.label] = "the baseline has it, and this run does not gate it"

    def _show_progress(self) -> None:
        """A log shows nothing of a line until it is full."""
        reporter: Any = self._config.pluginmanager.get_plugin("terminalreporter")
        if monotonic() > self._progress_due and reporter and not reporter.isatty:
            self._progress_due = monotonic() + _PROGRESS_SECONDS
            if self._config.get_terminal_writer().width_of_current_line:
                reporter.write("\n")
            done = sum(run.finished for run in self._runs.values())
            reporter.write_line(
                f"ortperf: {done} of {self._session.testscollected} tests done; {table.headline(self._results())}"
            )
            reporter.flush()

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._interrupted = excinfo.type is KeyboardInterrupt  # -x under xdist raises a subclass

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._config.getoption("collectonly"):
            return
        if self._options.update:
            with self._noting_faults():
                self._update_baseline()
        elif not (self.run.baseline.exists or self._options.base):
            self._note_missing_baseline()
        for path in self._options.reports:
            with self._noting_faults():
                writing.write_results(path, self._results(), self._not_gated)
                self._written.append(f"Report: {self._shown(path)}")
        if self._options.profiles and self._options.profiles.exists():
            self._written.append(f"Profiles: {self._shown(self._options.profiles)}")
        if self._faults and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        results = self._results()
        if self._config.getoption("collectonly"):
            return
        terminalreporter.section(f"ortperf: {table.headline(results)}")
        writer = self._config.get_terminal_writer()
        verbose = self._config.getoption("verbose", 0) > 0
        if results:
            for line in terminal.summary(results, writer.fullwidth, writer.hasmarkup, verbose):
                terminalreporter.write_line(line)
        for line in [*table.not_gated(self._not_gated), *self._written]:
            terminalreporter.write_line(plain(line))
        for fault in dict.fromkeys(self._faults):
            terminalreporter.write_line(f"ERROR: {plain(fault)}", red=True)

    def _results(self) -> list[Result]:
        return sorted((result for run in self._runs.values() for result in run.results), key=lambda result: result.id)

    def _note_missing_baseline(self) -> None:
        new = [(run.test, result) for run in self._runs.values() for result in run.results if result.accept]
        if new:
            here = self._config.invocation_params.dir
            note = missing_baseline_note(self._options.baseline, {test for test, _ in new}, here)
            for _, result in new:
                result.notes.append(note)
            if any(result.failed_by for _, result in new):  # Their failures were worded before the note was known.
                self._written.append(note)

    def _update_baseline(self) -> None:
        path = self._shown(self._options.baseline)
        if self._interrupted:
            self._written.append(f"Interrupted, so {path} was left as it is.")
            return
        passed = [run for run in self._runs.values() if run.passing and run.finished]
        updates = [update for run in passed for update in run.updates]
        is_gone = self._gone_test(passed) if self._options.prune else None
        changes = []
        if updates or is_gone or self.run.baseline.exists:
            changes = store(self._options.baseline, updates, is_gone)
        self._written.append(f"Updated {path}:" if changes else f"Nothing to change in {path}.")
        self._written += [f"  {line}" for change in changes for line in plain(change, keep="\n").split("\n")]
        if failed := sum(1 for run in self._runs.values() if run.results and not (run.passing and run.finished)):
            self._written.append(f"Not recorded: the measurements of {failed} test(s) that did not pass.")

    def _gone_test(self, passed: list[_TestRun]) -> Callable[[Key], bool]:
        measured = {(run.test, result.name, result.provider) for run in passed for result in run.results}
        ran_on = {(test, provider) for test, _, provider in measured}

        def is_gone(key: Key) -> bool:
            test, _, provider = key
            renamed = (test, provider) in ran_on and key not in measured
            return renamed or self._collected.no_longer_exists(test)

        return is_gone

    def _shown(self, path: Any) -> str:
        here = self._config.invocation_params.dir
        return str(path.relative_to(here) if path.is_relative_to(here) else path)

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except OrtPerfError as error:
            self._faults.append(str(error))
