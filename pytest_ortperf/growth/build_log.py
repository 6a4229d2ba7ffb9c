"""Times inside the building of a session, from the timestamps of the runtime's log at level INFO."""

import re
from collections import defaultdict
from collections.abc import Iterator

# This names the last span of a build, which creates the kernels and, if asked, writes the optimised model.
AFTER_WEIGHTS = "after weights"

_LINE = re.compile(r"(\d\d):(\d\d):(\d\d\.\d+) \[I:[^\]]*\] (.*)")
_END_OF_A_PASS = re.compile(r"GraphTransformer (?P<name>\w+) modified: (?P<modified>\d)")
_DAY_MS = 86_400_000


def spans(log: str) -> dict[str, float]:
    """Return the wall time in ms of each optimiser pass, and of AFTER_WEIGHTS.

    A pass logs when it ends, but before the graph that it changed is resolved again. That time would be booked to the
    next pass, which is therefore left out. So is the first pass, whose start is not logged.
    """
    times: dict[str, float] = defaultdict(float)
    left_out = set()
    next_pass_starts_at = None
    weights_saved_at = None
    for now, text in _lines(log):
        if ended := _END_OF_A_PASS.match(text):
            if next_pass_starts_at is None:
                left_out.add(ended["name"])
            else:
                times[ended["name"]] += _ms_between(next_pass_starts_at, now)
            next_pass_starts_at = now if ended["modified"] == "0" else None
        elif text.startswith("Done saving initialized tensors"):
            weights_saved_at = now
        elif text.startswith("Session successfully initialized") and weights_saved_at is not None:
            times[AFTER_WEIGHTS] = _ms_between(weights_saved_at, now)
    return {name: ms for name, ms in times.items() if name not in left_out}


def _lines(log: str) -> Iterator[tuple[float, str]]:
    """Yield each line's time of day in ms, and its text."""
    narrow = log.replace("\0", "")  # On Windows the runtime logs wide characters.
    for hours, minutes, seconds, text in _LINE.findall(narrow):
        yield ((int(hours) * 60 + int(minutes)) * 60 + float(seconds)) * 1e3, text


def _ms_between(start: float, end: float) -> float:
    """A build may run past midnight."""
    return (end - start) % _DAY_MS
