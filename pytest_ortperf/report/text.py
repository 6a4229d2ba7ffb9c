"""A result in sentences."""

import re
import unicodedata
from collections.abc import Sequence

from ..judge.verdict import FAILING
from ..metrics import QUANTITIES
from ..results import Check, Result, Verdict
from ..units import with_unit

# A check's sentence up to its two figures, and how they were found.
_FINDING_AND_METHOD = re.compile(r"(?P<finding>.* \([\d.]+ to [\d.]+ \S+); (?P<method>.*)\)", re.DOTALL)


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
    for check in _checks_to_tell(result, every_check):
        lines += _lines(f"{name} {_finding(check, brief)}")
    lines += [f"{name} was not fully compared: {plain(sentence)}" for sentence in result.unchecked]
    if result.verdict == "new" and result.accept:
        lines.append(f"{name} has no baseline yet. To record one: {plain(result.accept)}")
    return lines


def next_step(result: Result) -> list[str]:
    reason = _reason_to_update(result)
    if not (reason and result.accept):
        return []
    is_fetchable = any("--ortperf-fetch" in sentence for sentence in result.unchecked)
    fetch = "To compare it: add --ortperf-fetch. " if is_fetchable else ""
    return [f"{fetch}{reason}: {plain(result.accept)}"]


def message(result: Result, verbose: bool = False, every_check: bool = False) -> str:
    """By how much, why, how sure that is, and what to do."""
    indented = list(result.explanation)
    if verbose and result.details:
        indented += ["in full:", *result.details]
    indented += _how_it_was_measured(_checks_to_tell(result, every_check))
    indented += [f"note: {note}" for note in result.notes]

    lines = findings(result, every_check, brief=True)
    lines += [f"  {plain(line)}" for line in indented]
    if result.failed_by == "strict" and result.verdict == "inconclusive" and not result.unchecked:
        lines.append("It fails because --ortperf-strict does not allow a result that is too close to call.")
    return "\n".join(lines + next_step(result))


def with_its_floor(check: Check) -> str:
    """The check's sentence. If a change beyond the tolerance may pass for being small, that is said too."""
    quantity = QUANTITIES.get(check.metric)
    if quantity is None or check.tolerance is None or check.against is None:
        return check.message
    is_beyond_the_tolerance = (check.high or check.ratio or 0) > 1 + check.tolerance
    if check.verdict == "regressed" or not is_beyond_the_tolerance or quantity.floor <= check.tolerance * check.against:
        return check.message
    tolerance = f"tolerance {check.tolerance * 100:g}%"
    floor = with_unit(quantity.floor, quantity.unit)
    return check.message.replace(tolerance, f"{tolerance} or {floor}, whichever is more")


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


def _checks_to_tell(result: Result, every_check: bool) -> list[Check]:
    if every_check:
        return result.checks
    if result.verdict == "pass":
        return []
    verdicts: tuple[Verdict, ...] = FAILING if result.verdict in FAILING else (result.verdict,)
    return [check for check in result.checks if check.verdict in verdicts]


def _finding(check: Check, brief: bool) -> str:
    sentence = with_its_floor(check)
    if brief and (parts := _FINDING_AND_METHOD.fullmatch(sentence)):
        sentence = f"{parts['finding']})"
    if check.verdict == "inconclusive" and check.low is not None:
        sentence += "; too close to call"
    return sentence


def _how_it_was_measured(checks: Sequence[Check]) -> list[str]:
    methods = []
    for check in checks:
        if parts := _FINDING_AND_METHOD.fullmatch(with_its_floor(check)):
            methods.append((check, parts["method"]))
    if len(methods) == 1:
        return [f"measured: {method}" for _, method in methods]
    return [f"measured ({_what_is_checked(check)}): {method}" for check, method in methods]


def _what_is_checked(check: Check) -> str:
    label = QUANTITIES[check.metric].label if check.metric in QUANTITIES else check.metric
    label = label or "time"
    return f"{label}, {check.part}" if check.part else label


def _lines(text: str) -> list[str]:
    return plain(text, keep="\n").split("\n")
