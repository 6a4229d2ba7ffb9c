"""What a user asks of the tuner."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import OrtPerfError
from ..files import require_writable
from . import values

GOALS = ("time", "ram", "cpu", "startup", "throughput")
# Keywords for argparse, by name.
FLAGS: dict[str, dict[str, Any]] = {
    "goal": {"choices": GOALS, "help": "What to improve. Default: time."},
    "batch": {"metavar": "NAME", "help": "For the goal throughput: the dimension to vary, such as batch_size."},
    "lossy": {"action": "store_true", "help": "Also try remedies that change the outputs."},
    "skip": {"action": "append", "metavar": "NAME", "help": "Leave that remedy out. Repeatable."},
    "budget": {"metavar": "SECONDS", "help": "How long to go on trying. Default: 120."},
    "write": {"metavar": "DIR", "help": "Keep a rewritten model there."},
}


@dataclass(frozen=True)
class TuneOptions:
    goal: str = "time"
    batch: str | None = None
    lossy: bool = False
    skip: tuple[str, ...] = ()
    budget: float = 120
    write: Path | None = None
    prefix: str = "--"  # of the flags, for messages


def tune_options(given: Any, prefix: str, here: Path) -> TuneOptions:
    """`given` is what argparse made of FLAGS."""
    found = {name: getattr(given, f"{prefix}{name}".lstrip("-").replace("-", "_")) for name in FLAGS}
    goal = found["goal"] or "time"
    if found["batch"] and goal != "throughput":
        raise OrtPerfError(f"{prefix}batch works only with {prefix}goal throughput.")
    if found["lossy"] and goal == "throughput":
        raise OrtPerfError(
            f"the goal throughput varies only the batch, threads and callers. Run {prefix}lossy for the goal time "
            "first, and then tune the model that it writes."
        )
    budget = values.checked(f"{prefix}budget", found["budget"], values.positive) or TuneOptions.budget
    folder = None
    if found["write"]:
        folder = here / Path(found["write"]).expanduser()
        require_writable(folder, "folder for rewritten models", folder=True)
    return TuneOptions(
        goal=goal,
        batch=found["batch"],
        lossy=found["lossy"],
        skip=tuple(found["skip"] or ()),
        budget=budget,
        write=folder,
        prefix=prefix,
    )
