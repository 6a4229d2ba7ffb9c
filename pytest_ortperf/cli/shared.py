"""What the commands share: settings from flags, the summary, and exit codes."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import settings
from ..errors import OrtPerfError
from ..report import terminal
from ..request import Request
from ..results import Result

OK, WORSE, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def request_from(given: argparse.Namespace, name: str) -> Request:
    chosen = {key: value for key, value in vars(given).items() if key in settings.DECLARED and value is not None}
    for key in chosen.keys() & {"dims", "shapes", "options", "run_options", "feedback"}:
        if wrong := [text for text in chosen[key] if "=" not in text]:
            raise OrtPerfError(f"--{key} {wrong[0]}: expected NAME=VALUE.")
        chosen[key] = dict(text.split("=", 1) if "options" in key else text.rsplit("=", 1) for text in chosen[key])
    if "shapes" in chosen:
        chosen["shapes"] = {name: numbers_in(text) for name, text in chosen["shapes"].items()}
    if "profile" in chosen:
        chosen["profile"] = True
    parsed = settings.resolve(settings.parse(chosen, "the command line"))
    return Request(name, name, parsed, (Path.cwd(),), reference_python=given.reference_python, progress=given.progress)


def numbers_in(text: str) -> list[str]:
    return text.strip("()[]").replace("x", " ").replace(",", " ").split()


def summary(results: Sequence[Result], verbose: bool, remarks: bool = True) -> list[str]:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    width = shutil.get_terminal_size().columns
    return terminal.summary(results, width, colour, verbose, remarks)
