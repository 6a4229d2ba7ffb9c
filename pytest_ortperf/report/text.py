"""A result in sentences."""

import re
import unicodedata

from ..judge.verdict import FAILING
from ..metrics import QUANTITIES
from ..results import Check, Result, Verdict

# A check's sentence up to its two figures, and how they were found.
_HOW = re.compile(r"(.* \([\d.]+ to [\d.]+ \S+); (.*)\)", re.DOTALL)


def plain(text: str, keep: str = "") -> str:
    """Names come from tests and models: their control characters are spelt out, never obeyed."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if char not in keep and unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp") else char
        for char in text
    )


def findings(result: Result, every_check: bool = False, brief: bool = False) -> list[str]:
    """Why the verdict is not a plain pass."""
    if result.error:
        return _lines(f"{plain(result.name)}: {result.error}")
    lines = [line for check in _to_tell(result, every_check) for line in _lines(_sentence(result, check, brief))]
    lines += [f"{plain(result.name)} was not fully compared: {plain(sentence)}" for sentence in result.unchecked]
    if result.verdict == "new" and result.accept:
        lines.append(f"{plain(result.name)} has no baseline yet. To record one: {plain(result.accept)}")
    return lines


def next_step(result: Result) -> list[str]:
    verdicts = {result.verdict, *(check.verdict for check in result.checks)}
    leads = {"regressed": "If this is intended", "stale": "To record it"}
    if result.verdict == "improved":
        leads["improved"] = "To protect the gain"
    if result.verdict == "inconclusive" and result.reference == "stored":
        leads["inconclusive"] = "To record figures here"
    if result.unchecked and result.verdict not in FAILING:
        leads["inconclusive"] = "To accept it as it is"
    lead = next((lead for verdict, lead in leads.items() if verdict in verdicts), None)
    return [f"{lead}: {plain(result.accept)}"] if lead and result.accept else []


def message(result: Result, verbose: bool = False, every_check: bool = False) -> str:
    """By how much, why, how sure that is, and what to do."""
    below = list(result.explanation)
    if verbose and result.details:
        below += ["in full:", *result.details]
    ways = [(check, found[2]) for check in _to_tell(result, every_check) if (found := _HOW.fullmatch(check.message))]
    below += [f"measured{f' ({_subject(check)})' * (len(ways) > 1)}: {how}" for check, how in ways]
    below += [f"note: {note}" for note in result.notes]
    said = [*findings(result, every_check, brief=True), *(f"  {plain(line)}" for line in below)]
    return "\n".join([*said, *_why_it_fails(result), *next_step(result)])


def _why_it_fails(result: Result) -> list[str]:
    if result.failed_by == "strict" and result.verdict == "inconclusive" and not result.unchecked:
        return ["It fails because --ortperf-strict does not allow a result that is too close to call."]
    return []


def _to_tell(result: Result, every_check: bool) -> list[Check]:
    verdicts: tuple[Verdict, ...] = FAILING if result.verdict in FAILING else (result.verdict,)
    return [check for check in result.checks if every_check or (check.verdict in verdicts and check.verdict != "pass")]


def _subject(check: Check) -> str:
    label = QUANTITIES[check.metric].label if check.metric in QUANTITIES else check.metric
    return ", ".join(filter(None, [label or "time", check.part]))


def _sentence(result: Result, check: Check, brief: bool) -> str:
    doubt = check.verdict == "inconclusive" and check.low is not None
    said = f"{found[1]})" if brief and (found := _HOW.fullmatch(check.message)) else check.message
    return f"{plain(result.name)} {said}" + ("; too close to call" if doubt else "")


def _lines(text: str) -> list[str]:
    return plain(text, keep="\n").split("\n")
