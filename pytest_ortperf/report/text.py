"""A result in sentences."""

import unicodedata

from ..judge.verdict import FAILING
from ..results import Check, Result, Verdict


def plain(text: str, keep: str = "") -> str:
    """Names come from tests and models: their control characters are spelt out, never obeyed."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if char not in keep and unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp") else char
        for char in text
    )


def findings(result: Result, every_check: bool = False) -> list[str]:
    """Why the verdict is not a plain pass."""
    if result.error:
        return _lines(f"{plain(result.name)}: {result.error}")
    verdicts: tuple[Verdict, ...] = FAILING if result.verdict in FAILING else (result.verdict,)
    checks = [
        check for check in result.checks if every_check or (check.verdict in verdicts and check.verdict != "pass")
    ]
    lines = [line for check in checks for line in _lines(_sentence(result, check))]
    lines += [f"{plain(result.name)} was not fully compared: {plain(sentence)}" for sentence in result.unchecked]
    if result.verdict == "new" and result.accept:
        lines.append(f"{plain(result.name)} has no baseline yet")
    return lines


def next_step(result: Result) -> list[str]:
    verdicts = {result.verdict, *(check.verdict for check in result.checks)}
    leads = {"regressed": "If this is intended", "stale": "To record it", "new": "To record it"}
    if result.verdict == "improved":
        leads["improved"] = "To protect the gain"
    if result.verdict == "inconclusive" and result.reference == "stored":
        leads["inconclusive"] = "To record figures here"
    if result.unchecked and result.verdict not in FAILING:
        leads["inconclusive"] = "To accept it as it is"
    lead = next((lead for verdict, lead in leads.items() if verdict in verdicts), None)
    return [f"{lead}: {plain(result.accept)}"] if lead and result.accept else []


def message(result: Result, verbose: bool = False, every_check: bool = False) -> str:
    below = list(result.explanation)
    if verbose and result.details:
        below += ["in full:", *result.details]
    below += [f"note: {note}" for note in result.notes]
    return "\n".join([*findings(result, every_check), *(f"  {plain(line)}" for line in below), *next_step(result)])


def _sentence(result: Result, check: Check) -> str:
    doubt = check.verdict == "inconclusive" and check.low is not None
    return f"{plain(result.name)} {check.message}" + ("; too close to call" if doubt else "")


def _lines(text: str) -> list[str]:
    return plain(text, keep="\n").split("\n")
