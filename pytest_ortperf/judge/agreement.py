"""How close two sides' outputs are, and the limits on that."""

from collections.abc import Mapping
from typing import Any

from ..results import Agreement, Check
from ..settings import Settings
from ..units import listed

_ROUNDING = 1e-4  # of an output's largest value


def shape_text(shape: Any) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def named_like(old: Mapping[str, Any], new: Mapping[str, Any]) -> Mapping[str, Any]:
    """A re-export may name all its outputs otherwise. Then they are matched by their order."""
    return dict(zip(old, new.values())) if len(old) == len(new) and old.keys().isdisjoint(new) else new


def is_same(found: Mapping[str, Agreement]) -> bool:
    """Apart from what another order of additions does."""
    return all(not each.mismatch and (each.max_error or 0) <= _ROUNDING * each.largest for each in found.values())


def least(found: Mapping[str, Agreement], figure: str) -> tuple[float, str] | None:
    """The worst `cosine` or `top1`, and its output."""
    known = [(getattr(each, figure), name) for name, each in found.items() if getattr(each, figure) is not None]
    return min(known, default=None)


def in_brief(found: Mapping[str, Agreement]) -> str:
    if not found or is_same(found):
        return "the same" if found else "?"
    if mismatches := [f"{name!r} {each.mismatch}" for name, each in found.items() if each.mismatch]:
        return listed(mismatches, 2)
    cosine, top1 = least(found, "cosine"), least(found, "top1")
    if cosine and top1:
        return f"cosine {cosine[0]:.4f}, top-1 {top1[0]:.1%}"
    return f"off by up to {max(each.max_error or 0 for each in found.values()):.3g}"


def limit_checks(found: Mapping[str, Agreement], settings: Settings, than: str) -> list[Check]:
    checks = []
    for figure, noun in (("cosine", "a cosine of {:.4f}"), ("top1", "a top-1 agreement of {:.4f}")):
        if (limit := getattr(settings, name := f"min_{figure}")) is None:
            continue
        if any(each.mismatch for each in found.values()):
            checks.append(Check(name, "over-limit", f"breaks the limit {name}={limit:g}: {in_brief(found)}"))
        elif (worst := least(found, figure)) is None:
            why = "no output has rows of scores. Use validate= instead" if found else "the outputs were not compared"
            checks.append(Check(name, "error", f"has the limit {name}={limit:g}, but {why}"))
        else:
            value, output = worst
            where = "under" if value < limit else "within"
            message = f"has {noun.format(value)} with {than} in {output!r}, {where} the limit {name}={limit:g}"
            checks.append(Check(name, "over-limit" if value < limit else "pass", message, value=value, against=limit))
    return checks


def other_shapes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """A note, if the two sides did not do the same work."""
    other = [
        f"{name!r} {shape_text(before[name])} to {shape_text(after[name])}"
        for name in after
        if before.get(name, after[name]) != after[name]
    ]
    return [f"the two sides did different work, since their outputs have other shapes: {listed(other, 2)}"] * bool(
        other
    )
