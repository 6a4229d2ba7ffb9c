"""Faults that end in a short message rather than a traceback."""

import difflib
from collections.abc import Iterable


class OrtPerfError(Exception):
    """The message names the cause and the next step."""


class OutOfTime(OrtPerfError):
    """A job's deadline has passed."""


def nearest(name: str, known: Iterable[str], cutoff: float = 0.5) -> str | None:
    by_lower = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def unknown_name(kind: str, name: object, known: Iterable[str], listed: int = 12) -> str:
    """Refuse `name`, offering the nearest valid name and the first `listed` of them all."""
    names = list(known)
    text = f"unknown {kind} {name!r}"
    match = nearest(str(name), names)
    text += f"; did you mean {match!r}?" if match else "."
    if not names:
        return f"{text} There are none."
    if listed or not match:
        shown = names[:listed] if listed else names
        more = f" and {len(names) - len(shown)} more" if len(names) > len(shown) else ""
        text += f" Valid: {', '.join(shown)}{more}."
    return text
