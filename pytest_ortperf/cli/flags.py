"""The settings as flags, in groups."""

import argparse

from ..metrics import LIMITS
from ..settings import DECLARED, command_line_flags

_GROUPS = {
    "inputs": "dims shapes inputs past seed",
    "the way of calling": "generate feedback callers rate",
    "the runtime": "providers threads options run_options io_binding static_shapes allow_fallback python",
    "in a browser": "browser web_runtime web_bundle browser_args",
    "limits": " ".join([*LIMITS, "min_cosine", "min_top1", "validate"]),
    "accuracy": "score max_score_drop",
    "how long it measures": "warmup min_runs min_time max_time timeout memory",
}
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
    groups: dict[str, argparse._ArgumentGroup] = {}  # by setting
    for title, names in _GROUPS.items():
        groups |= dict.fromkeys(names.split(), parser.add_argument_group(title))
    the_rest = parser.add_argument_group("comparing")

    for name, (holds, *spellings) in _REPEATABLE.items():
        about = f"{DECLARED[name].help} Repeatable."
        groups[name].add_argument(_flag(name), *spellings, action="append", metavar=holds, help=about)
    for name in _NUMBERS:
        groups[name].add_argument(_flag(name), metavar="N", help=DECLARED[name].help)
    groups["score"].add_argument("--score", metavar="MODULE:FUNCTION", help=DECLARED["score"].help)
    for flag, keywords in command_line_flags("").items():
        groups.get(keywords["dest"], the_rest).add_argument(flag, **keywords)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
