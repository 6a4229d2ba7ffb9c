"""Putting notes into words. Each kind has its wording in one of the tables that are joined here."""

import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from ..baseline.replay import without_folders
from ..errors import OrtPerfError
from ..judge.agreement import in_brief
from ..judge.differences import Difference
from ..judge.leaves import shape_text
from ..judge.plan import Change
from ..notes import Note, Notes
from ..redaction import without_secrets
from ..request import Outcome
from ..results import Check, Result
from ..units import listed, number, plural, size
from . import causes, checks, code_notes, explanation_notes, gate_notes, model_notes, tuning

WORDINGS = (
    gate_notes.WORDINGS
    | model_notes.WORDINGS
    | code_notes.WORDINGS
    | explanation_notes.WORDINGS
    | checks.WORDINGS
    | tuning.WORDINGS
)
_MENDED_BY_FETCHING = ("runtimes_not_paired", "versions_not_paired", "not_fetched")
_MOST_STORED_CHARACTERS = 300


def _changes(changes: Sequence[Change]) -> str:
    found = [f"the runtime changed from {change.text}" for change in changes if change.kind == "runtime"]
    found += [f"{change.text} changed" for change in changes if change.kind == "content"]
    if others := [change.text for change in changes if change.kind not in ("runtime", "content")]:
        found.append(f"changed: {', '.join(others)}")
    return "; ".join(found)


def _shapes(shapes: Mapping[str, tuple[Any, Any]]) -> str:
    return listed([f"{name!r} {shape_text(old)} to {shape_text(new)}" for name, (old, new) in shapes.items()], 2)


# A template may name one of these after a colon, beside Python's own formats and "line", an error's first.
_FORMATS: dict[str, Callable[[Any], str]] = {
    "list": listed,
    "few": lambda names: listed(names, 3),
    "all": ", ".join,
    "quoted": lambda names: ", ".join(map(repr, names)),
    "number": number,
    "size": size,
    "nodes": lambda count: plural(count, "node"),
    "agreement": in_brief,
    "changes": _changes,
    "shapes": _shapes,
}


class _Speaker(string.Formatter):
    """If it is `brief`, it leaves out remedies, and all but the first line of an error."""

    def __init__(self, brief: bool = False) -> None:
        self._brief = brief

    def say(self, fact: object) -> str:
        match fact:
            case Note():
                return "\n".join(self.lines(fact))
            case Check():
                return self.worded(fact).message
            case Difference():
                return causes.describe(fact)
            case list() | tuple():
                return " and ".join(map(self.say, fact))
            case OrtPerfError(args=[Note() as why]):
                return self.say(why)
            case Exception() if not isinstance(fact, OrtPerfError):
                return f"{type(fact).__name__}: {fact}"
        return str(fact).partition("\n")[0] if self._brief else str(fact)

    def lines(self, note: Note, **more: object) -> list[str]:
        wording = WORDINGS[note.kind]
        if callable(wording):
            said = wording(**note.facts, **more)
            return [said] if isinstance(said, str) else said
        if isinstance(wording, tuple):
            finding, remedy = wording
            wording = finding if self._brief else finding + remedy
        return [self.format(wording, **note.facts, **more)]

    def worded(self, check: Check) -> Check:
        if check.note is None:
            return check
        (said,) = self.lines(check.note, check=check)
        if check.note.kind == "method":
            return msgspec.structs.replace(check, note=None, message=checks.change_of(check, said), method=said)
        return msgspec.structs.replace(check, note=None, message=said)

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec == "line":
            return self.say(value).partition("\n")[0]
        if format_spec in _FORMATS:
            return _FORMATS[format_spec](value)
        return format(value, format_spec) if format_spec else self.say(value)


_IN_FULL = _Speaker()
say = _IN_FULL.say


def lines_of(notes: Sequence[Note]) -> list[str]:
    return [line for note in notes for line in _IN_FULL.lines(note)]


def worded(result: Result) -> Result:
    """The result as users see it: with sentences in place of its notes."""
    notes = result.unworded
    remarks = list(notes.remarks)
    try:
        explanation = lines_of(notes.explanation)
        details = lines_of(notes.details)
    except Exception as error:  # Whatever befalls an explanation, the verdict stands.
        explanation = details = []
        remarks.append(Note("not_profiled", why=error))
    found = [note.facts["difference"] for note in notes.explanation if note.kind == "cause"]
    return msgspec.structs.replace(
        result,
        unworded=Notes(),
        checks=list(map(_IN_FULL.worded, result.checks)),
        notes=list(dict.fromkeys(map(say, remarks))),
        unchecked=list(map(say, notes.unchecked)),
        explanation=explanation,
        details=details,
        cause=say([*found, *notes.unchecked][:1]),
        compared_with=say(notes.other_side),
        may_fetch=any(note.kind in _MENDED_BY_FETCHING for note in _notes_in(notes.unchecked)),
        tuning=result.tuning and msgspec.structs.replace(result.tuning, advice=lines_of(notes.advice)),
    )


def worded_outcome(outcome: Outcome) -> Outcome:
    """Its entry also gets the words for what the update did not compare. A remedy is of no use once that is done."""
    update = outcome.update
    if update and (gaps := outcome.result.unworded.gaps):
        text = without_secrets(without_folders("; ".join(map(_Speaker(brief=True).say, gaps))))
        entry = msgspec.structs.replace(update.entry, not_compared=text[:_MOST_STORED_CHARACTERS])
        update = msgspec.structs.replace(update, entry=entry)
    return replace(outcome, result=worded(outcome.result), update=update)


def _notes_in(fact: object) -> Iterator[Note]:
    match fact:
        case Note():
            yield fact
            yield from _notes_in(list(fact.facts.values()))
        case list(facts) | OrtPerfError(args=facts):
            for each in facts:
                yield from _notes_in(each)
