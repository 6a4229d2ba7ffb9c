"""The ortperf command: the same engine and settings, without pytest."""

import argparse
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import graphs, settings
from ..errors import OrtPerfError
from ..files import require_writable
from ..judge.verdict import fails, is_red
from ..report import spreadsheets, terminal, writing
from ..report.progress import Progress
from ..report.text import message, plain
from ..settings import tuning
from ..subjects import model_subject
from . import measuring
from .flags import add_settings
from .shared import BAD_INPUT, INTERRUPTED, OK, WORSE, numbers_in, request_from, summary

_TOLERANCES = "--tolerances-of-validate"


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parse(sys.argv[1:] if arguments is None else arguments)
    progress = Progress(2)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with progress.showing(given.command) as given.progress:
            code, lines = given.run(given)
    except OrtPerfError as error:
        print(f"ortperf: {plain(str(error), keep=chr(10))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        progress.close()
    print("\n".join(lines))
    return int(code)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    """argparse knows no value that looks like a flag, and no flag that takes only some words as its value."""
    words: list[str] = []
    for word in arguments:
        if words[-1:] == ["--try"] or (words[-1:] == ["--validate"] and word.startswith(("rtol=", "atol="))):
            word = f"{words.pop()}={word}"
        words.append(re.sub("^--validate=", f"{_TOLERANCES}=", word))
    parser = _parser()
    given, rest = parser.parse_known_args(words)
    if given.command == "compare":  # nor a list of models that a flag interrupts
        given.new += [word for word in rest if not word.startswith("-")]
        rest = [word for word in rest if word.startswith("-")]
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return given


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ortperf", description="Measure and compare ONNX Runtime models.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(
        name: str, run: Callable[[Any], tuple[int, list[str]]], text: str, operands: str = ""
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text, usage=f"%(prog)s {operands}[options]")
        sub.set_defaults(run=run, reference_python=None, fail_unchecked=True)
        return sub

    run = command("run", measuring.run, "Measure one model.", "MODEL ")
    run.add_argument("model")
    about = "Compare candidates with a model. Exits with 1 on a regression."
    compare = command("compare", measuring.compare, about, "OLD [NEW ...] ")
    compare.add_argument("old")
    compare.add_argument("new", nargs="*")
    try_help = 'Also compare the old model with itself under these flags, such as "--threads 2". Repeatable.'
    compare.add_argument("--try", dest="tries", action="append", default=[], metavar="FLAGS", help=try_help)
    compare.add_argument("--reference-python", metavar="PATH", help="Run the old model under this interpreter.")
    unchecked_help = "Whether to exit with 1 if something was not compared."
    compare.add_argument("--fail-unchecked", action=argparse.BooleanOptionalAction, default=True, help=unchecked_help)
    tune = command("tune", measuring.tune, "Find what makes a model faster or smaller.", "MODEL ")
    tune.add_argument("model")
    search = tune.add_argument_group("the search")
    for name, keywords in tuning.FLAGS.items():
        search.add_argument(f"--{name}", **keywords)
    report = command("report", _report, "Show a JSON report, or convert it.", "RESULTS ")
    report.add_argument("results", type=Path)
    about = "Find the first release of the runtime that made a model worse."
    bisect = command("bisect", _bisect, about, "MODEL --good VERSION --bad VERSION ")
    bisect.add_argument("model")
    bisect.add_argument("--good", required=True, metavar="VERSION")
    bisect.add_argument("--bad", required=True, metavar="VERSION")
    history = command(
        "history", _history, "Show what the updates of a baseline have accepted, from git.", "[BASELINE] "
    )
    history.add_argument("baseline", type=Path, nargs="?", default=Path("ortperf-baseline.json"))
    for sub in (run, compare, tune, bisect, report, history):
        sub.add_argument(
            "--report", "-o", action="append", type=Path, default=[], help="Write .json, .csv, .md or .html."
        )
        sub.add_argument("--verbose", "-v", action="store_true", help="Say more.")
    for sub in (run, compare, tune, bisect):
        sub.add_argument("--profile", nargs="?", const="", metavar="DIR", help="Show a profile, and write it to DIR.")
        add_settings(sub)
        sub.add_argument(_TOLERANCES, dest="validate", help=argparse.SUPPRESS)

    audit = command("audit", _audit, "Find the stages of building a session that grow faster than the graph.")
    audit.add_argument("--sizes", default="1000,5000,10000,20000", help="Node counts. Default: %(default)s.")
    audit.add_argument("--graph", action="append", choices=graphs.__all__, help="Repeatable. Default: all.")
    audit.add_argument("--repeats", type=int, default=3, help="Timings of each size, if they are quick. Default: 3.")
    audit.add_argument("--csv", type=Path, metavar="PATH", help="Write the figures.")
    for name in ("python", "providers", "timeout"):
        audit.add_argument(f"--{name}", help=settings.DECLARED[name].help)
    return parser


def _bisect(given: argparse.Namespace) -> tuple[int, list[str]]:
    from ..engine.bisect import bisect

    def say(line: str) -> None:
        print(plain(line), flush=True)

    writing.check_targets(given.report, None)
    request = replace(request_from(given, Path(given.model).stem), always_explain=True)
    result, release = bisect(model_subject(given.model), given.good, given.bad, request, say)
    for path in given.report:
        writing.write_report(path, [result])
    last = f"first bad release: {release}" if release else f"{given.bad} is not worse than {given.good}"
    return OK if release else WORSE, ["", message(result, given.verbose, every_check=not fails(result)), last]


def _history(given: argparse.Namespace) -> tuple[int, list[str]]:
    from ..baseline.history import read_history
    from ..report import history

    writing.check_targets(given.report, None)
    if given.baseline.resolve() in [path.resolve() for path in given.report]:
        raise OrtPerfError(f"the report {given.baseline} would overwrite the baseline. Choose another path.")
    found = read_history(given.baseline)
    for path in given.report:
        writing.write_report(path, found, history.WRITERS)
    return OK, history.summary(found, shutil.get_terminal_size().columns)


def _report(given: argparse.Namespace) -> tuple[int, list[str]]:
    writing.check_targets(given.report, None)
    results = writing.read_report(given.results)
    for path in given.report:
        writing.write_report(path, results)
    failures = [f"\n{message(result, given.verbose)}" for result in results if is_red(result)]
    return OK, summary(results, given.verbose) + failures if results else ["Nothing was measured."]


def _audit(given: argparse.Namespace) -> tuple[int, list[str]]:
    from ..growth.audit import audit

    sizes = numbers_in(given.sizes)
    if not all(size.isdecimal() and int(size) >= 2 for size in sizes) or len(set(map(int, sizes))) < 3:
        raise OrtPerfError(f"--sizes {given.sizes}: expected three or more node counts, such as 1000,2000,4000.")
    if given.csv:
        require_writable(given.csv, "CSV file")
    rows = audit(
        sorted(set(map(int, sizes))), given.graph or graphs.__all__, given.repeats, request_from(given, "audit")
    )
    if given.csv:
        writing.write(given.csv, spreadsheets.audit_csv(rows).encode())
    return OK, terminal.audit_summary(rows, shutil.get_terminal_size().columns)
