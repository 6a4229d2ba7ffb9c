"""Finding a small part of an array that is far off while the rest is close: a column, a channel or a row.

A cosine over whole rows cannot see it. A detector's row is [x, y, w, h, scores...], and the coordinates are so much
larger than the scores that the cosine stays 1.0000 when every score becomes 0.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# A slice is far off if its similarity is below this. That is an error of about half its own size.
_FAR_OFF = 0.9
# One of its values must also have moved by this share of 1, which is the scale of scores and probabilities, or of the
# array's largest value if that is less. So a class whose probability goes from 0.001 to 0 does not count.
_VISIBLE = 0.25
# Its relative error must be this many times the usual one.
_STANDS_OUT = 3
# A few values can all be near 0 by chance, and noise then swamps them. This is how often that may mislead us.
_BY_CHANCE = 0.05


@dataclass(frozen=True)
class FarOff:
    index: str  # as numpy writes it, such as "[:, 4:12]". Empty for the whole array.
    similarity: float
    constant: float | None  # the one value that it now has throughout, if so


class Slices:
    """Running sums for each index along one axis, over any number of arrays."""

    def __init__(self, length: int) -> None:
        self._old_squares = np.zeros(length)
        self._new_squares = np.zeros(length)
        self._error_squares = np.zeros(length)
        self._largest_error = np.zeros(length)
        self._old_peak = np.zeros(length)
        self._new_low = np.full(length, np.inf)
        self._new_high = np.full(length, -np.inf)
        self._count = np.zeros(length)

    def add(self, old: Any, new: Any, axis: int | None, start: int = 0) -> None:
        """The arrays may be a piece that begins at `start` along the axis. With no axis they are one slice."""
        others = tuple(each for each in range(old.ndim) if each != axis)
        length = 1 if axis is None else old.shape[axis]
        at = slice(start, start + length)
        error = np.abs(new - old)
        self._old_squares[at] += np.square(old).sum(others)
        self._new_squares[at] += np.square(new).sum(others)
        self._error_squares[at] += np.square(error).sum(others)
        self._largest_error[at] = np.maximum(self._largest_error[at], error.max(others))
        self._old_peak[at] = np.maximum(self._old_peak[at], np.abs(old).max(others))
        self._new_low[at] = np.minimum(self._new_low[at], new.min(others))
        self._new_high[at] = np.maximum(self._new_high[at], new.max(others))
        self._count[at] += old.size // length

    def whole_if_far_off(self) -> FarOff | None:
        """For the one slice of an array that has no rows, and so no cosine."""
        similarity = float(self._similarities()[0])
        if similarity >= _FAR_OFF or self._largest_error[0] < self._visible():
            return None
        return FarOff("", similarity, self._constant([0]))

    def far_off(self, axis: int, axes: int, keys: Sequence[Any]) -> FarOff | None:
        """The worst slice that stands out, together with its neighbours that are as bad."""
        similarities = self._similarities()
        is_off = similarities < _FAR_OFF
        suspects = np.flatnonzero(is_off & (self._largest_error >= self._visible()))
        found = suspects[self._stand_out(suspects, similarities)] if len(suspects) else suspects
        if not len(found):
            return None
        first = last = int(found[similarities[found].argmin()])
        similarity = float(similarities[first])
        if keys:
            index = repr(keys[first])
        else:
            while first > 0 and is_off[first - 1]:
                first -= 1
            while last + 1 < len(is_off) and is_off[last + 1]:
                last += 1
            index = str(first) if first == last else f"{first}:{last + 1}"
        indices = [index if each == axis else ":" for each in range(axes)]
        return FarOff(f"[{', '.join(indices)}]", similarity, self._constant(range(first, last + 1)))

    def _similarities(self) -> Any:
        """This equals the cosine where both sides are equally long, and falls too where one has shrunk or grown."""
        squares = self._old_squares + self._new_squares
        return 1 - np.divide(self._error_squares, squares, out=np.zeros(len(squares)), where=squares > 0)

    def _peaks(self) -> Any:
        return np.maximum(self._old_peak, np.maximum(self._new_high, -self._new_low))

    def _visible(self) -> float:
        return _VISIBLE * min(1.0, float(self._old_peak.max()) or 1.0)

    def _stand_out(self, suspects: Any, similarities: Any) -> Any:
        """For each suspect, whether the noise that all slices have is too little to explain it."""
        errors = np.sqrt(2 * np.maximum(1 - similarities, 0))  # relative to each slice's own size
        peaks = self._peaks()
        sizeable = peaks >= self._visible() / 2
        overall = math.sqrt(2 * self._error_squares.sum() / (self._old_squares + self._new_squares).sum())
        usual = min(overall, float(np.median(errors[sizeable])))
        # A slice that is mostly zeros counts as the few values that are not.
        values = np.maximum(self._old_squares, self._new_squares)[suspects] / np.square(peaks[suspects])
        ratios = np.minimum(usual / errors[suspects], 1)
        return (ratios <= 1 / _STANDS_OUT) & (sizeable.sum() * ratios**values <= _BY_CHANCE)

    def _constant(self, indices: Sequence[int]) -> float | None:
        at = list(indices)
        low, high = float(self._new_low[at].min()), float(self._new_high[at].max())
        return low if low == high and self._count[at].sum() > 1 else None
