"""Holding the user's own score, such as an accuracy, against an earlier one."""

from ..notes import Note
from ..results import Check, Verdict

SCORE = "score"


def score_verdict(before: float, now: float, max_drop: float) -> Verdict:
    # Rounding keeps a fall from 0.95 to 0.94 within a limit of 0.01, which it is not in binary.
    fall = round(before - now, 9)
    if fall > max_drop:
        return "regressed"
    return "improved" if -fall > max_drop else "pass"


def score_check(before: float, now: float, max_drop: float, than: str) -> Check:
    note = Note("score", than=than, rise=now - before, max_drop=max_drop)
    return Check(SCORE, score_verdict(before, now, max_drop), value=now, against=before, note=note)
