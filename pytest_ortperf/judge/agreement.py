"""What the agreement of two sides' answers means: whether they are the same, and whether they keep their limits."""

from collections.abc import Mapping
from typing import Any

from ..notes import Note
from ..results import Agreement, Check
from ..settings import Settings
from ..units import listed

Agreements = Mapping[str, Agreement]  # by output

# These are shares of an array's largest value. Another order of additions explains the first. The second is as far as
# two runs of one program may differ, as they do in half precision on a GPU.
_ROUNDING = 1e-4
_RUN_TO_RUN = 1e-2
# A part whose similarity is below this has more error than content.
_DESTROYED = 0.5


def is_same(found: Agreements) -> bool:
    return all(_is_within(each, _ROUNDING) for each in found.values())


def is_repeatable(found: Agreements) -> bool:
    """For two answers of one program to the same inputs."""
    return all(_is_within(each, _RUN_TO_RUN) and not each.faults for each in found.values())


def _is_within(found: Agreement, error: float) -> bool:
    return not (found.mismatch or found.part) and found.same_labels in (None, 1) and found.relative_error <= error


def least(found: Agreements, figure: str) -> tuple[float, str] | None:
    """The worst value of a figure such as `cosine`, and its output."""
    known = [(getattr(each, figure), name) for name, each in found.items() if getattr(each, figure) is not None]
    return min(known, default=None)


def least_top1(found: Agreements) -> tuple[float, str] | None:
    """A label is the top of a row that the model has already picked."""
    return min(filter(None, [least(found, "top1"), least(found, "same_labels")]), default=None)


def in_brief(found: Agreements) -> str:
    if not found:
        return "?"
    if is_same(found):
        return "the same"
    if named := [text for each in found.values() if (text := each.mismatch or each.part)]:
        return listed(named, 2)
    cosine, top1 = least(found, "cosine"), least_top1(found)
    if cosine and top1:
        digits = 6 if 0.9999 < cosine[0] < 1 else 4
        return f"cosine {cosine[0]:.{digits}f}, top-1 {top1[0]:.1%}"
    if texts := [each.other_text for each in found.values() if each.other_text]:
        return listed(texts, 2)
    return f"off by up to {max(each.max_error or 0 for each in found.values()):.3g}"


def limits_on_answers(settings: Settings) -> list[str]:
    return [name for name in ("min_cosine", "min_top1") if getattr(settings, name) is not None]


def limit_check(found: Agreements, name: str, settings: Settings, than: str) -> Check | None:
    """None if no output has a figure for that limit."""
    if name == "validate":
        return validation_check(found, than)
    judge = _cosine_check if name == "min_cosine" else _top1_check
    return judge(found, getattr(settings, name), than)


def _cosine_check(found: Agreements, limit: float, than: str) -> Check | None:
    for each in found.values():
        if why := each.mismatch or each.other_text:
            return _broken("min_cosine", limit, why)
        if each.part_similarity is not None and each.part_similarity < limit:
            return _broken("min_cosine", limit, each.part, each.part_similarity)
    return _held_to(least(found, "cosine"), "min_cosine", limit, than)


def _top1_check(found: Agreements, limit: float, than: str) -> Check | None:
    for each in found.values():
        if each.mismatch:
            return _broken("min_top1", limit, each.mismatch)
    check = _held_to(least_top1(found), "min_top1", limit, than)
    if check and check.verdict != "pass":
        return check
    for each in found.values():
        # The top of a detector's row is always a coordinate, whatever has become of its scores.
        if each.part_similarity is not None and each.part_similarity < min(limit, _DESTROYED):
            return _broken("min_top1", limit, each.part)
    return check


def _broken(name: str, limit: float, why: str, value: float | None = None) -> Check:
    return Check(name, "over-limit", value=value, against=limit, note=Note("broken_agreement", why=why))


def _held_to(worst: tuple[float, str] | None, name: str, limit: float, than: str) -> Check | None:
    if worst is None:
        return None
    value, output = worst
    note = Note("agreement", than=than, output=output)
    return Check(name, "over-limit" if value < limit else "pass", value=value, against=limit, note=note)


def validation_check(found: Agreements, than: str) -> Check:
    """The answers must have been compared with the tolerances of `validate`."""
    faults = [fault for each in found.values() for fault in each.faults]
    if not faults:
        return Check("validate", "pass", note=Note("valid", than=than))
    return Check("validate", "error", note=Note("invalid", than=than, faults=faults))


def other_shapes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The old and the new shape of each output that has changed its shape."""
    return {name: (before[name], shape) for name, shape in after.items() if before.get(name, shape) != shape}
