"""What a user asks of the tuner."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import OrtPerfError
from ..files import require_writable
from . import values

GOALS = ("time", "ram", "cpu", "startup")
# Keywords for argparse, by name.
FLAGS: dict[str, dict[str, Any]] = {
    "goal": {"choices": GOALS, "help": "What to make smaller. Default: time."},
    "lossy": {"action": "store_true", "help": "Also try remedies that change the outputs."},
    "skip": {"action": "append", "metavar": "NAME", "help": "Leave that remedy out. Repeatable."},
    "budget": {"metavar": "SECONDS", "help": "How long to go on trying. Default: 120."},
    "write": {"metavar": "DIR", "help": "Keep a rewritten model there."},
}


@dataclass(frozen=True)
class Wishes:
    goal: str = "time"
    lossy: bool = False
    skip: tuple[str, ...] = ()
    budget: float = 120
    write: Path | None = None
    prefix: str = "--"  # of the flags, for messages


def wishes_from(given: Any, prefix: str, here: Path) -> Wishes:
    """`given` is what argparse made of FLAGS."""
    found = {name: getattr(given, f"{prefix}{name}".lstrip("-").replace("-", "_")) for name in FLAGS}
    try:
        budget = Wishes.budget if found["budget"] is None else values.positive(found["budget"])
    except ValueError as error:
        raise OrtPerfError(f"{prefix}budget {found['budget']} is not valid: {error}") from None
    if folder := found["write"] and here / Path(found["write"]).expanduser():
        require_writable(folder, "folder for rewritten models", folder=True)
    return Wishes(found["goal"] or "time", found["lossy"], tuple(found["skip"] or ()), budget, folder or None, prefix)
