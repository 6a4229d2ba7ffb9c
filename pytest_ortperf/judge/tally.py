"""The agreement of one output, gathered over any number of inputs."""

from typing import Any

import numpy as np

from ..results import Agreement
from .agreement import shape_text

_ROWS_AT_ONCE = 2**20  # elements


class Tally:
    def __init__(self) -> None:
        self._error: float | None = None
        self._cosine: float | None = None
        self._rows, self._same_top, self._largest, self._mismatch = 0, 0, 0.0, ""

    def add(self, before: Any, after: Any) -> None:
        if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
            for items in zip(before, after):
                self.add(*items)
        elif isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
            self.add(np.array(list(before.values())), np.array([after[key] for key in before]))
        elif after is None and before is not None:
            self._mismatch = "is missing"
        elif isinstance(before, list | dict) or isinstance(after, list | dict):
            self._mismatch = "holds other items"
        elif before is not None:
            self._add_arrays(np.asarray(before), np.asarray(after))

    def agreement(self) -> Agreement:
        top1 = round(self._same_top / self._rows, 6) if self._rows else None
        cosine = None if self._cosine is None else round(self._cosine, 6)
        return Agreement(self._error, cosine, top1, self._largest, self._mismatch)

    def _add_arrays(self, before: Any, after: Any) -> None:
        if before.shape != after.shape:
            self._mismatch = f"has the shape {shape_text(after.shape)}, and had {shape_text(before.shape)}"
        elif not {before.dtype.kind, after.dtype.kind} <= set("fiub"):
            self._mismatch = self._mismatch if np.array_equal(before, after) else "holds other text"
        elif before.size:
            width = before.shape[-1] if before.ndim else 1
            # Wider integers are labels or indices, which point in no direction.
            scores = width > 1 and (before.dtype.kind == "f" or before.dtype.char in "bB")
            step = max(1, _ROWS_AT_ONCE // width)
            for at in range(0, before.size // width, step):
                old, new = (side.reshape(-1, width)[at : at + step].astype(float) for side in (before, after))
                self._add_rows(old, new, scores)

    def _add_rows(self, old: Any, new: Any, scores: bool) -> None:
        if scores:
            self._rows += len(old)
            self._same_top += int((old.argmax(1) == new.argmax(1)).sum())
        odd = ~(np.isfinite(old) & np.isfinite(new))
        if not np.array_equal(old[odd], new[odd], equal_nan=True):
            self._mismatch = "is not finite in other places"
        old[odd] = new[odd] = 0
        self._error = max(self._error or 0, float(np.abs(old - new).max()))
        self._largest = max(self._largest, float(np.abs(old).max()))
        if scores:
            lengths = np.linalg.norm(old, axis=1) * np.linalg.norm(new, axis=1)
            cosines = np.divide((old * new).sum(1), lengths, out=(old == new).all(1).astype(float), where=lengths > 0)
            self._cosine = min(1 if self._cosine is None else self._cosine, float(cosines.min()))
