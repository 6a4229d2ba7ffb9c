"""Times inside the building of a session, from the timestamps of the runtime's log at level INFO."""

import re
from collections import defaultdict
from collections.abc import Iterator

AFTER_WEIGHTS = "after weights"  # creating kernels and, if asked, writing the optimised model

_LINE = re.compile(r"(\d\d):(\d\d):(\d\d\.\d+) \[I:[^\]]*\] (.*)")
_PASS = re.compile(r"GraphTransformer (\w+) modified: (\d)")
_DAY_MS = 86_400_000


def spans(log: str) -> dict[str, float]:
    """Wall ms by optimiser pass, and for AFTER_WEIGHTS.

    A pass logs when it ends, but before the graph that it changed is resolved again. That would be booked to the
    next pass, which is therefore left out.
    """
    times: dict[str, float] = defaultdict(float)
    unclear = set()
    pass_ended, changed, weights_saved = None, False, None
    for ms, text in _lines(log):
        if found := _PASS.match(text):
            if pass_ended is None or changed:
                unclear.add(found[1])
            else:
                times[found[1]] += (ms - pass_ended) % _DAY_MS
            pass_ended, changed = ms, found[2] != "0"
        elif text.startswith("Done saving initialized tensors"):
            weights_saved = ms
        elif text.startswith("Session successfully initialized") and weights_saved is not None:
            times[AFTER_WEIGHTS] = (ms - weights_saved) % _DAY_MS
    return {name: ms for name, ms in times.items() if name not in unclear}


def _lines(log: str) -> Iterator[tuple[float, str]]:
    for hours, minutes, seconds, text in _LINE.findall(log.replace("\0", "")):  # Windows logs wide characters
        yield ((int(hours) * 60 + int(minutes)) * 60 + float(seconds)) * 1e3, text
