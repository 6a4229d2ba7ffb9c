"""The ortperf command: the same engine and settings, without pytest."""

import argparse
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import graphs, settings
from .errors import OrtPerfError
from .files import require_writable
from .judge.verdict import fails
from .metrics import LIMITS
from .report import spreadsheets, table, terminal, writing
from .report.progress import Progress
from .report.text import message, plain
from .request import Request
from .results import Result
from .subjects import model_subject

_OK, _WORSE, _BAD_INPUT, _INTERRUPTED = 0, 1, 2, 130
_PROFILE_ROWS = 10


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    progress = Progress(2)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with progress.showing(given.command) as given.progress:
            code, lines = given.run(given)
    except OrtPerfError as error:
        print(f"ortperf: {plain(str(error), keep=chr(10))}", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        progress.close()
    print("\n".join(lines))
    return int(code)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ortperf", description="Measure and compare ONNX Runtime models.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, run: Callable[[Any], tuple[int, list[str]]], text: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text)
        sub.set_defaults(run=run, old=None, reference_python=None, fail_unchecked=False)
        return sub

    run = command("run", _measure, "Measure one model.")
    run.add_argument("model")
    compare = command("compare", _measure, "Compare two models in pairs. Exits with 1 on a regression.")
    compare.add_argument("old")
    compare.add_argument("model", metavar="new")
    compare.add_argument("--reference-python", metavar="PATH", help="Run the old model under this interpreter.")
    compare.add_argument("--fail-unchecked", action="store_true", help="Exit with 1 if something was not compared.")
    report = command("report", _report, "Show a JSON report, or convert it.")
    report.add_argument("results", type=Path)
    bisect = command("bisect", _bisect, "Find the first release of the runtime that made a model worse.")
    bisect.add_argument("model")
    bisect.add_argument("--good", required=True, metavar="VERSION")
    bisect.add_argument("--bad", required=True, metavar="VERSION")
    history = command("history", _history, "Show what the updates of a baseline have accepted, from git.")
    history.add_argument("baseline", type=Path, nargs="?", default=Path("ortperf-baseline.json"))
    for sub in (run, compare, bisect, report, history):
        sub.add_argument(
            "--report", "-o", action="append", type=Path, default=[], help="Write .json, .csv, .md or .html."
        )
        sub.add_argument("--verbose", "-v", action="store_true")
    for sub in (run, compare, bisect):
        sub.add_argument("--profile", nargs="?", const="", metavar="DIR", help="Show a profile, and write it to DIR.")
        sub.add_argument("--dims", "--dim", action="append", metavar="NAME=SIZE[,SIZE...]", help="Repeatable.")
        sub.add_argument("--shapes", "--shape", action="append", metavar="INPUT=1,3,224,224", help="Repeatable.")
        sub.add_argument("--options", "--option", action="append", metavar="KEY=VALUE", help="Repeatable.")
        sub.add_argument("--inputs", action="append", metavar="FILE.npz", help="Repeatable; used in turn.")
        sub.add_argument("--run-options", "--run-option", action="append", metavar="KEY=VALUE", help="Repeatable.")
        sub.add_argument("--feedback", action="append", metavar="OUTPUT=INPUT", help="Repeatable.")
        for name in ("past", "generate", "callers", "rate", *LIMITS):
            sub.add_argument(f"--{name.replace('_', '-')}", metavar="N", help=settings.DECLARED[name].help)
        for flag, keywords in settings.command_line_flags("").items():
            sub.add_argument(flag, **keywords)

    audit = command("audit", _audit, "Find the stages of building a session that grow faster than the graph.")
    audit.add_argument("--sizes", default="1000,5000,10000,20000", help="Node counts. Default: %(default)s.")
    audit.add_argument("--graph", action="append", choices=graphs.__all__, help="Repeatable. Default: all.")
    audit.add_argument("--repeats", type=int, default=3, help="Timings of each size, if they are quick. Default: 3.")
    audit.add_argument("--csv", type=Path, metavar="PATH", help="Write the figures.")
    for name in ("python", "providers", "timeout"):
        audit.add_argument(f"--{name}", help=settings.DECLARED[name].help)
    return parser


def _request(given: argparse.Namespace, name: str) -> Request:
    chosen = {key: value for key, value in vars(given).items() if key in settings.DECLARED and value is not None}
    for key in chosen.keys() & {"dims", "shapes", "options", "run_options", "feedback"}:
        if wrong := [text for text in chosen[key] if "=" not in text]:
            raise OrtPerfError(f"--{key} {wrong[0]}: expected NAME=VALUE.")
        chosen[key] = dict(text.split("=", 1) if "options" in key else text.rsplit("=", 1) for text in chosen[key])
    if "shapes" in chosen:
        chosen["shapes"] = {name: _listed(text) for name, text in chosen["shapes"].items()}
    if "profile" in chosen:
        chosen["profile"] = True
    parsed = settings.resolve(settings.parse(chosen, "the command line"))
    return Request(name, name, parsed, (Path.cwd(),), reference_python=given.reference_python, progress=given.progress)


def _listed(text: str) -> list[str]:
    return text.strip("()[]").replace("x", " ").replace(",", " ").split()


def _measure(given: argparse.Namespace) -> tuple[int, list[str]]:
    from .engine.entry import assess
    from .report import operators as explain

    folder = Path(given.profile) if given.profile else None
    writing.check_targets(given.report, folder)
    request = _request(given, Path(given.model).stem)
    outcome = assess(
        model_subject(given.model, given.old), replace(request, keep_trace=bool(folder), always_explain=bool(given.old))
    )
    result = outcome.result
    for path in given.report:
        writing.write_report(path, [result])
    if result.error:
        raise OrtPerfError(result.error)
    if folder and outcome.trace:
        writing.write_profile(folder, result, outcome.trace)

    lines = _summary([result], verbose=given.verbose or not given.old, remarks=False)
    if result.profile:
        lines += ["", *map(plain, explain.top_operators(result.profile.operators, _PROFILE_ROWS))]
        lines += (
            ["", *map(plain, explain.top_tensors(result.profile.peak, _PROFILE_ROWS))] if result.profile.peak else []
        )
    if said := message(result, given.verbose, every_check=bool(given.old)):
        lines += ["", said]
    return _WORSE if fails(result) or (given.fail_unchecked and result.unchecked) else _OK, lines


def _bisect(given: argparse.Namespace) -> tuple[int, list[str]]:
    from .engine.bisect import bisect

    def say(line: str) -> None:
        print(plain(line), flush=True)

    writing.check_targets(given.report, None)
    request = replace(_request(given, Path(given.model).stem), always_explain=True)
    result, release = bisect(model_subject(given.model), given.good, given.bad, request, say)
    for path in given.report:
        writing.write_report(path, [result])
    last = f"first bad release: {release}" if release else f"{given.bad} is not worse than {given.good}"
    return _OK if release else _WORSE, ["", message(result, given.verbose, every_check=not fails(result)), last]


def _history(given: argparse.Namespace) -> tuple[int, list[str]]:
    from .baseline.history import read_history
    from .report import history

    writing.check_targets(given.report, None)
    if given.baseline.resolve() in [path.resolve() for path in given.report]:
        raise OrtPerfError(f"the report {given.baseline} would overwrite the baseline. Choose another path.")
    found = read_history(given.baseline)
    for path in given.report:
        writing.write_report(path, found, history.WRITERS)
    return _OK, history.summary(found, shutil.get_terminal_size().columns)


def _report(given: argparse.Namespace) -> tuple[int, list[str]]:
    writing.check_targets(given.report, None)
    results = writing.read_report(given.results)
    for path in given.report:
        writing.write_report(path, results)
    failures = [f"\n{message(result, given.verbose)}" for result in results if fails(result)]
    return _OK, _summary(results, given.verbose) + failures if results else ["Nothing was measured."]


def _audit(given: argparse.Namespace) -> tuple[int, list[str]]:
    from .growth.audit import audit

    sizes = _listed(given.sizes)
    if not all(size.isdecimal() and int(size) >= 2 for size in sizes) or len(set(map(int, sizes))) < 3:
        raise OrtPerfError(f"--sizes {given.sizes}: expected three or more node counts, such as 1000,2000,4000.")
    if given.csv:
        require_writable(given.csv, "CSV file")
    rows = audit(sorted(set(map(int, sizes))), given.graph or graphs.__all__, given.repeats, _request(given, "audit"))
    if given.csv:
        writing.write(given.csv, spreadsheets.audit_csv(rows).encode())
    return _OK, terminal.audit_summary(rows, shutil.get_terminal_size().columns)


def _summary(results: Sequence[Result], verbose: bool, remarks: bool = True) -> list[str]:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    width = shutil.get_terminal_size().columns
    return [f"All {table.UNITS}.", *terminal.summary(results, width, colour, verbose, remarks)]
