"""The commands bisect, history, report and audit. Each imports what only it needs, so that the others start quickly."""

import argparse
from dataclasses import replace

from .. import graphs
from ..errors import OrtPerfError
from ..files import default_name, require_writable
from ..judge.verdict import fails, is_red
from ..report import spreadsheets, table, terminal, writing
from ..report.text import message, plain
from ..subjects import GivenModel
from .shared import OK, WORSE, Output, numbers_in, request_from, summary, terminal_width


def bisect(given: argparse.Namespace) -> Output:
    from .. import entry as engine

    def say(line: str) -> None:
        print(plain(line), flush=True)

    request = replace(request_from(given, default_name(given.model)), always_explain=True)
    result, release = engine.bisect(GivenModel(given.model), given.good, given.bad, request, say)
    for path in given.report:
        writing.write_results(path, [result])
    lines = ["", message(result, given.verbose, every_check=not fails(result))]
    if release:
        return Output(OK, [*lines, f"first bad release: {release}"])
    return Output(WORSE, [*lines, f"{given.bad} is not worse than {given.good}"])


def history(given: argparse.Namespace) -> Output:
    from ..baseline.history import read_history
    from ..report import history as formats

    if given.baseline.resolve() in [path.resolve() for path in given.report]:
        raise OrtPerfError(f"the report {given.baseline} would overwrite the baseline. Choose another path.")
    found = read_history(given.baseline)
    for path in given.report:
        writing.write_report(path, formats.WRITERS, found)
    return Output(OK, formats.summary(found, terminal_width()))


def report(given: argparse.Namespace) -> Output:
    results, not_gated = writing.read_report(given.results)
    for path in given.report:
        writing.write_results(path, results, not_gated)
    lines = summary(results, given.verbose) if results else ["Nothing was measured."]
    failures = [f"\n{message(result, given.verbose)}" for result in results if is_red(result)]
    return Output(OK, lines + table.not_gated(not_gated) + failures)


def audit(given: argparse.Namespace) -> Output:
    from ..growth import audit as engine

    sizes = _node_counts(given.sizes)
    if given.csv:
        require_writable(given.csv, "CSV file")
    rows = engine.audit(sizes, given.graph or graphs.__all__, given.repeats, request_from(given, "audit"))
    if given.csv:
        writing.write(given.csv, spreadsheets.audit_csv(rows).encode())
    return Output(OK, terminal.audit_summary(rows, terminal_width()))


def _node_counts(text: str) -> list[int]:
    counts = {int(word) if word.isdecimal() else 0 for word in numbers_in(text)}
    if len(counts) < 3 or min(counts) < 2:
        raise OrtPerfError(f"--sizes {text}: expected three or more node counts, such as 1000,2000,4000.")
    return sorted(counts)
