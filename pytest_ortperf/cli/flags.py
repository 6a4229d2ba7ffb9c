"""The settings as flags, in groups."""

import argparse
from typing import Any

from .. import settings
from ..metrics import LIMITS

_GROUPS = {
    "inputs": "dims shapes inputs past seed",
    "the way of calling": "generate feedback callers rate",
    "the runtime": "providers threads options run_options io_binding static_shapes allow_fallback python",
    "in a browser": "browser web_runtime web_bundle browser_args",
    "limits": " ".join([*LIMITS, "min_cosine", "min_top1", "validate"]),
    "accuracy": "score max_score_drop",
    "how long it measures": "warmup min_runs min_time max_time timeout memory",
}
_THE_REST = "comparing"
# For each flag that can be repeated: what it holds, and its other spelling.
_REPEATABLE = {
    "dims": ("NAME=SIZE[,SIZE...]", "--dim"),
    "shapes": ("INPUT=1,3,224,224", "--shape"),
    "options": ("KEY=VALUE", "--option"),
    "run_options": ("KEY=VALUE", "--run-option"),
    "inputs": ("FILE.npz",),
    "feedback": ("OUTPUT=INPUT",),
}
_NUMBERS = ("past", "generate", "callers", "rate", "min_cosine", "min_top1", "max_score_drop", *LIMITS)


def add_settings(parser: argparse.ArgumentParser) -> None:
    groups = {title: parser.add_argument_group(title) for title in (*_GROUPS, _THE_REST)}

    def add(name: str, *flags: str, **keywords: Any) -> None:
        title = next((title for title, names in _GROUPS.items() if name in names.split()), _THE_REST)
        groups[title].add_argument(*flags, **keywords)

    for name, (holds, *spellings) in _REPEATABLE.items():
        about = f"{settings.DECLARED[name].help} Repeatable."
        add(name, _flag(name), *spellings, action="append", metavar=holds, help=about)
    for name in _NUMBERS:
        add(name, _flag(name), metavar="N", help=settings.DECLARED[name].help)
    add("score", "--score", metavar="MODULE:FUNCTION", help=settings.DECLARED["score"].help)
    for flag, keywords in settings.command_line_flags("").items():
        add(keywords["dest"], flag, **keywords)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
