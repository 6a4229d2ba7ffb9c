"""A result in sentences."""

import unicodedata
from collections.abc import Sequence

from msgspec.structs import replace

from ..judge.verdict import FAILING
from ..metrics import QUANTITIES
from ..results import Check, Result
from .checks import change_of, noun_of


def plain(text: str, keep: str = "") -> str:
    """Names come from tests and models, so their control characters are spelt out and never obeyed."""
    if text.isprintable():
        return text

    def shown(char: str) -> str:
        is_control = unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp")
        return ascii(char)[1:-1] if is_control and char not in keep else char

    return "".join(map(shown, text))


def findings(result: Result, every_check: bool = False, brief: bool = False) -> list[str]:
    """Why the verdict is not a plain pass."""
    name = plain(result.name)
    if result.error:
        return _lines(f"{name}: {result.error}")
    lines = []
    for check in checks_to_tell(result, every_check):
        lines += _lines(f"{name} {_finding(check, brief)}")
    lines += [f"{name} was not fully compared: {plain(sentence)}" for sentence in result.unchecked]
    if result.verdict == "new" and result.accept:
        lines.append(f"{name} has no baseline yet. To record one: {plain(result.accept)}")
    return lines


def next_step(result: Result) -> list[str]:
    reason = _reason_to_update(result)
    if not (reason and result.accept):
        return []
    fetch = "To compare it: add --ortperf-fetch. " if result.may_fetch else ""
    return [f"{fetch}{reason}: {plain(result.accept)}"]


def message(result: Result, verbose: bool = False, every_check: bool = False) -> str:
    """By how much, why, how sure that is, and what to do."""
    indented = list(result.explanation)
    if verbose and result.details:
        indented += ["in full:", *result.details]
    indented += _how_it_was_measured(checks_to_tell(result, every_check))
    indented += [f"note: {note}" for note in result.notes]

    lines = findings(result, every_check, brief=True)
    lines += [f"  {plain(line)}" for line in indented]
    if result.failed_by == "strict" and result.verdict == "inconclusive" and not result.unchecked:
        lines.append("It fails because --ortperf-strict does not allow a result that is too close to call.")
    return "\n".join(lines + next_step(result))


def told_once(result: Result, told: dict[str, str]) -> Result:
    """For a list of failures. `told` has the test under which each note stands, and later ones only point there."""
    tests = {note: told.setdefault(note, result.id) for note in result.notes}
    notes = (note if test == result.id else f"see the notes of {test}" for note, test in tests.items())
    return replace(result, notes=list(dict.fromkeys(notes)))


def _reason_to_update(result: Result) -> str | None:
    verdicts = {result.verdict, *(check.verdict for check in result.checks)}
    if "regressed" in verdicts:
        return "If this is intended"
    if "stale" in verdicts:
        return "To record it"
    if result.verdict == "improved":
        return "To protect the gain"
    if "inconclusive" in verdicts and result.unchecked and result.verdict not in FAILING:
        return "To accept it as it is"
    if result.verdict == "inconclusive" and result.reference == "stored":
        return "To record figures here"
    return None


def checks_to_tell(result: Result, every_check: bool = False) -> list[Check]:
    """Those that made its verdict other than a plain pass."""
    if every_check:
        return result.checks
    if result.verdict == "pass":
        return []
    verdicts = FAILING if result.verdict in FAILING else (result.verdict,)
    return [check for check in result.checks if check.verdict in verdicts]


def _finding(check: Check, brief: bool) -> str:
    sentence = change_of(check) if brief and _has_a_method(check) else check.message
    if check.verdict == "inconclusive" and check.low is not None:
        sentence += "; too close to call"
    return sentence


def _has_a_method(check: Check) -> bool:
    return bool(check.method) and check.metric in QUANTITIES


def _how_it_was_measured(checks: Sequence[Check]) -> list[str]:
    measured = list(filter(_has_a_method, checks))
    if len(measured) == 1:
        return [f"measured: {measured[0].method}"]
    return [f"measured ({_what_is_checked(check)}): {check.method}" for check in measured]


def _what_is_checked(check: Check) -> str:
    return f"{noun_of(check)}, {check.part}" if check.part else noun_of(check)


def _lines(text: str) -> list[str]:
    return plain(text, keep="\n").split("\n")
