"""What `ortperf bisect` says as it goes."""

from collections.abc import Sequence

from ..results import Check
from .text import with_its_floor


def comparing(good: str, bad: str) -> str:
    return f"comparing {bad} with {good}"


def trying(release: str) -> str:
    return f"trying {release}"


def skipped(release: str, error: Exception) -> str:
    return f"skipped {release}: {str(error).splitlines()[0]}"


def outcome(release: str, check: Check, is_bad: bool) -> str:
    return f"{release} is {'bad' if is_bad else 'good'}: it {with_its_floor(check)}"


def first_bad(release: str, skipped_before_it: Sequence[str]) -> str:
    if skipped_before_it:
        return f"{release} (or one that was skipped: {', '.join(skipped_before_it)})"
    return release
