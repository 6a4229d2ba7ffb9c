"""Finding a part of an array that is lost while the rest is close, by judging values among those of their own size.

A cosine cannot see it. A detector's coordinates are so much larger than its scores that the cosine stays 1.0000 when
every score becomes 0. Nothing here knows where a value stands, so no layout can hide a part.

Noise always swamps the few large values that happen to fall near 0, and does no harm. So small values are judged by
themselves only where they are a crowd: more than chance would put there.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

# Values are far off if their similarity is below this. That is an error of about half their own size.
_FAR_OFF = 0.9
# A part's error must be this many times that of other values.
_STANDS_OUT = 3
# A crowd must be this many times what chance would make it, and this many standard deviations more.
_DENSER = 1.25
_BEYOND_CHANCE = 5
# Values that are not this many times smaller than the largest have their say in the cosine.
_MUCH_SMALLER = 16
# Fewer values than this can be equal, or near 0, by chance.
_SEVERAL = 8
# Values have both signs if each sign has this share of them.
_MINORITY = 0.1
# A class whose probability goes from 0.1 to 0.01 has not moved visibly.
_VISIBLE = 0.25
# This share of a scale is about all that 8 bits can tell apart.
_FAINT = 0.01
# Another order of additions explains a value this small.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Tally:
    """Sums and extremes of some values, on the old side and on the new."""

    count: int = 0
    negatives: int = 0
    squares: float = 0  # of both sides
    error_squares: float = 0
    error: float = 0  # the largest
    old_low: float = math.inf
    old_high: float = -math.inf
    new_low: float = math.inf
    new_high: float = -math.inf

    @staticmethod
    def of(old: Any, new: Any) -> "Tally":
        errors = np.abs(new - old)
        return Tally(
            old.size,
            int((old < 0).sum()),
            float((old**2 + new**2).sum()),
            float((errors**2).sum()),
            float(errors.max()),
            float(old.min()),
            float(old.max()),
            float(new.min()),
            float(new.max()),
        )

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.count + other.count,
            self.negatives + other.negatives,
            self.squares + other.squares,
            self.error_squares + other.error_squares,
            max(self.error, other.error),
            min(self.old_low, other.old_low),
            max(self.old_high, other.old_high),
            min(self.new_low, other.new_low),
            max(self.new_high, other.new_high),
        )

    @property
    def peak(self) -> float:
        return max(self.old_high, -self.old_low)

    @property
    def is_constant(self) -> bool:
        """Whether all are one value now."""
        return self.count > 1 and self.new_low == self.new_high

    @property
    def is_erased(self) -> bool:
        """Whether values that told things apart no longer do."""
        return self.is_constant and self.count >= _SEVERAL and self.old_high - self.old_low > _FAINT * self.peak

    @property
    def similarity(self) -> float:
        """This equals the cosine where both sides are equally long, and falls too where one has shrunk or grown."""
        if self.is_erased:
            return 0
        return 1 - self.error_squares / (self.squares or 1)


class Magnitudes:
    """The values of any number of arrays, sorted by their bound, which is the next power of 2."""

    def __init__(self) -> None:
        self.whole = Tally()
        self._zeroed = Tally()  # the values that have become 0
        self._counts = Counter[float]()  # by the bound of the old value
        # These are by the bound of the larger side, so that a score that has jumped is judged among large ones.
        self._parts = defaultdict[float, Tally](Tally)
        self._noise = defaultdict[float, float](float)  # the largest error of a value that has not become 0

    def add(self, old: Any, new: Any) -> None:
        self.whole += Tally.of(old, new)
        # Padding and dead channels have nothing to lose, and would pass for a crowd.
        counted = (np.abs(old) > _ROUNDING) | (np.abs(new) > _VISIBLE)
        old, new = old[counted], new[counted]
        zeroed = new == 0
        if zeroed.any():
            self._zeroed += Tally.of(old[zeroed], new[zeroed])
        old_bounds, counts = np.unique(power_above(old), return_counts=True)
        self._counts.update(dict(zip(old_bounds, counts)))
        noise = np.abs(new - old) * ~zeroed
        bounds = power_above(np.maximum(np.abs(old), np.abs(new)))
        for bound in np.unique(bounds):
            chosen = np.flatnonzero(bounds == bound)
            self._parts[bound] += Tally.of(old[chosen], new[chosen])
            self._noise[bound] = max(self._noise[bound], noise[chosen].max())

    def lost(self, has_cosine: bool) -> Iterator[Tally]:
        """The parts that are lost, the largest first."""
        whole = self.whole
        is_far_off = whole.similarity < _FAR_OFF and whole.error >= _VISIBLE * min(1, whole.peak or 1)
        if whole.is_erased or (is_far_off and not has_cosine):
            yield whole
        for bound in sorted({*self._counts, 1}, reverse=True):  # Scores end at 1.
            crowd = sum((part for each, part in self._parts.items() if each <= bound), Tally())
            if bound * _MUCH_SMALLER <= whole.peak and self._is_crowded(bound) and self._is_lost(crowd, bound):
                yield crowd
        # A part of the same size as the rest shows only if it has become 0, and noise moves nothing that far.
        zeroed = self._zeroed
        noise = self._noise_between(0, _MUCH_SMALLER * zeroed.peak)
        if zeroed.is_erased and zeroed.error >= max(_FAINT, _STANDS_OUT * noise):
            yield zeroed

    def _is_crowded(self, bound: float) -> bool:
        """Whether the values under the bound are a kind of their own, and not large ones that fell near 0."""
        under = [count for each, count in self._counts.items() if each <= bound]
        over = [count for each, count in self._counts.items() if each > bound]
        by_chance = self._by_chance(bound)
        # There must be a valley between the two kinds. Values that only trail off towards 0 have none.
        lower_peak = min(max(under, default=0), max(over, default=0))
        return lower_peak > _DENSER * by_chance + _BEYOND_CHANCE * math.sqrt(by_chance)

    def _by_chance(self, bound: float) -> float:
        """How many values would lie under the bound, if they lay as densely there as the next larger ones do."""
        count = 0
        density = 0.0
        for larger in sorted(self._counts):
            if larger > bound and count < _SEVERAL:
                # However many values lie beyond a wide gap, they tell no more of it than one does.
                count += self._counts[larger] if larger <= _MUCH_SMALLER * bound else 1
                density = max(density, count / (larger - bound))
        return density * bound

    def _is_lost(self, crowd: Tally, bound: float) -> bool:
        # Improbable classes may be erased, unless no score is left at all.
        if crowd.is_erased and crowd.old_high > (_FAINT if bound < 1 else 0):
            return True
        # Values of both signs are no probabilities, and count however small. Within 1 they may be a sound's silence.
        rarer_sign = min(crowd.negatives, crowd.count - crowd.negatives)
        are_logits = crowd.count >= _SEVERAL and rarer_sign > _MINORITY * crowd.count
        is_visible = crowd.error >= _VISIBLE or (are_logits and self.whole.peak > 1)
        stands_out = 1 - crowd.similarity > _STANDS_OUT**2 * (1 - self.whole.similarity)
        # Each value that is here by chance may have moved as far as the next larger ones have.
        noise = min(2 * bound, self._noise_between(bound, _MUCH_SMALLER * bound))
        by_chance = self._by_chance(bound)
        is_noise = crowd.error_squares <= noise**2 * (by_chance + 2 * math.sqrt(by_chance))
        return crowd.similarity < _FAR_OFF and is_visible and stands_out and not is_noise

    def _noise_between(self, low: float, high: float) -> float:
        return max((error for bound, error in self._noise.items() if low < bound <= high), default=0)


def power_above(values: Any) -> Any:
    """For each value, the next power of 2 above its size."""
    return np.exp2(np.frexp(values)[1].astype(float))
