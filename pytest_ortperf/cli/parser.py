"""The commands and their flags."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .. import graphs, settings
from ..settings import tuning
from . import measuring, others
from .flags import add_settings
from .shared import Output

# `--validate` is a switch, and argparse knows no switch that may have a value. So a value goes to this hidden flag.
_TOLERANCES = "--tolerances-of-validate"


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    given, rest = parser.parse_known_args(_with_values_attached(arguments))
    if given.command == "compare":  # argparse leaves over the models that follow a flag.
        given.new += [word for word in rest if not word.startswith("-")]
        rest = [word for word in rest if word.startswith("-")]
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return given


def _with_values_attached(arguments: Sequence[str]) -> list[str]:
    """argparse would take the value of `--try` for a flag, and the tolerances after `--validate` for a model."""
    words: list[str] = []
    for word in arguments:
        previous = words[-1] if words else None
        if previous == "--try" or (previous == "--validate" and word.startswith(("rtol=", "atol="))):
            word = f"{words.pop()}={word}"
        words.append(re.sub("^--validate=", f"{_TOLERANCES}=", word))
    return words


def _parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="ortperf", description="Measure and compare ONNX Runtime models.")
    commands = root.add_subparsers(dest="command", required=True)

    parser = _command(commands, measuring.run, "Measure one model.", "MODEL ")
    parser.add_argument("model")
    _add_measuring_flags(parser)

    about = "Compare candidates with a model. Exits with 1 on a regression."
    parser = _command(commands, measuring.compare, about, "OLD [NEW ...] ")
    parser.add_argument("old")
    parser.add_argument("new", nargs="*")
    parser.add_argument(
        "--try",
        dest="tries",
        action="append",
        default=[],
        metavar="FLAGS",
        help='Also compare the old model with itself under these flags, such as "--threads 2". Repeatable.',
    )
    parser.add_argument("--reference-python", metavar="PATH", help="Run the old model under this interpreter.")
    parser.add_argument(
        "--fail-unchecked",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="Whether to exit with 1 if something was not compared.",
    )
    _add_measuring_flags(parser)

    parser = _command(commands, measuring.tune, "Find what makes a model faster or smaller.", "MODEL ")
    parser.add_argument("model")
    search = parser.add_argument_group("the search")
    for name, keywords in tuning.FLAGS.items():
        search.add_argument(f"--{name}", **keywords)
    _add_measuring_flags(parser)

    parser = _command(commands, others.report, "Show a JSON report, or convert it.", "RESULTS ")
    parser.add_argument("results", type=Path)
    _add_output_flags(parser)

    about = "Find the first release of the runtime that made a model worse."
    parser = _command(commands, others.bisect, about, "MODEL --good VERSION --bad VERSION ")
    parser.add_argument("model")
    parser.add_argument("--good", required=True, metavar="VERSION")
    parser.add_argument("--bad", required=True, metavar="VERSION")
    _add_measuring_flags(parser)

    about = "Show what the updates of a baseline have accepted, from git."
    parser = _command(commands, others.history, about, "[BASELINE] ")
    parser.add_argument("baseline", type=Path, nargs="?", default=Path("ortperf-baseline.json"))
    _add_output_flags(parser)

    parser = _command(commands, others.audit, "Find the stages of building a session that grow faster than the graph.")
    parser.add_argument("--sizes", default="1000,5000,10000,20000", help="Node counts. Default: %(default)s.")
    parser.add_argument("--graph", action="append", choices=graphs.__all__, help="Repeatable. Default: all.")
    parser.add_argument("--repeats", type=int, default=3, help="Timings of each size, if they are quick. Default: 3.")
    parser.add_argument("--csv", type=Path, metavar="PATH", help="Write the figures.")
    for name in ("python", "providers", "timeout"):
        parser.add_argument(f"--{name}", help=settings.DECLARED[name].help)
    return root


def _command(
    commands: Any, run: Callable[[argparse.Namespace], Output], about: str, operands: str = ""
) -> argparse.ArgumentParser:
    """The command is named like its function."""
    parser: argparse.ArgumentParser = commands.add_parser(
        run.__name__, help=about, description=about, usage=f"%(prog)s {operands}[options]"
    )
    parser.set_defaults(run=run, report=[], profile=None, reference_python=None, fail_unchecked=True)
    return parser


def _add_output_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", "-o", action="append", type=Path, help="Write .json, .csv, .md or .html.")
    parser.add_argument("--verbose", "-v", action="store_true", help="Say more.")


def _add_measuring_flags(parser: argparse.ArgumentParser) -> None:
    _add_output_flags(parser)
    parser.add_argument("--profile", nargs="?", const="", metavar="DIR", help="Show a profile, and write it to DIR.")
    add_settings(parser)
    parser.add_argument(_TOLERANCES, dest="validate", help=argparse.SUPPRESS)
