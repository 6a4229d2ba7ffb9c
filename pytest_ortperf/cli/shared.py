"""What the commands share: settings from flags, the summary, and exit codes."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .. import settings
from ..errors import OrtPerfError
from ..report import terminal
from ..request import Request
from ..results import Result

# Exit codes.
OK = 0
WORSE = 1
BAD_INPUT = 2
INTERRUPTED = 130

_DICTS = ("dims", "shapes", "options", "run_options", "feedback")  # These flags are repeated, as NAME=VALUE.


class Output(NamedTuple):
    code: int
    lines: list[str]


def request_from(given: argparse.Namespace, name: str) -> Request:
    chosen = {key: value for key, value in vars(given).items() if key in settings.DECLARED and value is not None}
    for key in _DICTS:
        if key in chosen:
            chosen[key] = dict(_name_and_value(key, text) for text in chosen[key])
    if "profile" in chosen:  # The flag's value is a folder, which is no part of the setting.
        chosen["profile"] = True
    return Request(
        id=name,
        name=name,
        settings=settings.resolve(settings.parse(chosen, "the command line")),
        folders=(Path.cwd(),),
        reference_python=given.reference_python,
        progress=given.progress,
    )


def _name_and_value(key: str, text: str) -> tuple[str, Any]:
    if "=" not in text:
        raise OrtPerfError(f"--{key} {text}: expected NAME=VALUE.")
    # An option's value may hold an equals sign, and so may the name of an input or a dimension.
    name, value = text.split("=", 1) if key.endswith("options") else text.rsplit("=", 1)
    return name, numbers_in(value) if key == "shapes" else value


def numbers_in(text: str) -> list[str]:
    return text.strip("()[]").replace("x", " ").replace(",", " ").split()


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def summary(results: Sequence[Result], verbose: bool, remarks: bool = True) -> list[str]:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return terminal.summary(results, terminal_width(), colour, verbose, remarks)
