"""Faults that end in a short message rather than a traceback."""

import difflib
import traceback
from collections.abc import Iterable


class OrtPerfError(Exception):
    """The message names the cause and the next step."""


class OutOfTime(OrtPerfError):
    """A job's deadline has passed."""


class LeftOut(Exception):
    """A test that nobody has marked is not gated after all. The message says why, unless it has run no model."""


class StartOver(Exception):
    """A run has shown that the sides must be made or run otherwise, and the subject now knows how."""


class RaisedByTheUser(OrtPerfError):
    """A function that the test gave us has raised."""

    @staticmethod
    def of(name: str, error: Exception) -> "RaisedByTheUser":
        frames = traceback.extract_tb(error.__traceback__)[1:]
        where = f" at {frames[0].filename}:{frames[0].lineno}" if frames else ""
        return RaisedByTheUser(f"{name} raised {type(error).__name__}{where}: {error}")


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
