"""Comparing a model's outputs with those it should give."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..results import Check
from .agreement import named_like

_SHOWN = 3


def validation_check(
    actual: Mapping[str, Any], expected: Mapping[str, Any], given: Mapping[str, float], than: str
) -> Check:
    faults: list[str] = []
    actual = named_like(expected, actual)
    for name, wanted in expected.items():
        if name in actual:
            faults += _differences(repr(name), actual[name], wanted, given)
        else:
            faults.append(f"{name!r} is missing")
    if not faults:
        return Check("validate", "pass", f"gives the same outputs as {than}")
    more = [f"and {len(faults) - _SHOWN} more"] if len(faults) > _SHOWN else []
    return Check("validate", "error", "\n  ".join([f"gives other outputs than {than}:", *faults[:_SHOWN], *more]))


def _differences(name: str, actual: Any, expected: Any, given: Mapping[str, float]) -> Iterator[str]:
    if isinstance(expected, list | dict):
        keys = list(expected) if isinstance(expected, dict) else range(len(expected))
        alike = type(actual) is type(expected) and len(actual) == len(expected)
        if not alike or (isinstance(actual, dict) and set(actual) != set(expected)):
            yield f"{name} holds other items"
            return
        for key in keys:
            yield from _differences(f"{name}[{key!r}]", actual[key], expected[key], given)
        return
    got, wanted = np.asarray(actual), np.asarray(expected)
    if got.shape != wanted.shape:
        yield f"{name} has the shape {got.shape}, not {wanted.shape}"
        return
    bounds = ""
    if got.dtype.kind == "f" or (given and got.dtype.kind in "iu"):
        rtol, atol = (1e-2, 1e-2) if np.float16 in (got.dtype, wanted.dtype) else (1e-3, 1e-4)
        rtol, atol = given.get("rtol", rtol), given.get("atol", atol)
        wrong = ~np.isclose(got.astype(float), wanted.astype(float), rtol, atol, equal_nan=True)
        bounds = f" (rtol={rtol:g}, atol={atol:g})"
    else:
        wrong = np.asarray(got != wanted)
    if count := int(wrong.sum()):
        places = [np.unravel_index(flat, got.shape) for flat in np.flatnonzero(wrong)[:_SHOWN]]
        first = "; ".join(f"{list(map(int, at))} is {got[at]!s}, not {wanted[at]!s}" for at in places)
        yield f"{name}: {count} of {got.size} values ({count / got.size:.1%}) are wrong{bounds}: {first}"
