"""The one comparator of answers: a model's outputs, or what a user's code returned, over any number of inputs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from ..results import Agreement
from .leaves import Leaf, Leaves, Mismatch, leaves
from .magnitudes import Magnitudes, Tally, power_above

ByOutput = Mapping[str, Any]  # by output
Tolerances = Mapping[str, float]  # of `validate`: rtol and atol, where the user gave them

_VALUES_AT_ONCE = 2**20  # They are converted to float64, which would take much memory for a whole output.
# A share of 1, which is the scale of probabilities, or of an array's largest value if that is less.
_NEXT_TO_NOTHING = 0.01
_SHOWN_VALUES = 3
_SHOWN_CHARACTERS = 40
_KEPT_FAULTS = 4


def compare(answers: Iterable[tuple[ByOutput, ByOutput]], tolerances: Tolerances | None = None) -> dict[str, Agreement]:
    """The agreement of each output, from the old and the new answer to each input."""
    outputs = defaultdict[str, _Output](lambda: _Output(tolerances))
    for old, new in answers:
        renamed = _named_like(old, new)
        for name, value in old.items():
            outputs[name].add(leaves(value, renamed.get(name), repr(name)))
    return {name: output.agreement() for name, output in outputs.items()}


def _named_like(old: ByOutput, new: ByOutput) -> ByOutput:
    """A re-export may name all its outputs otherwise. Then they are matched by their order."""
    if len(old) == len(new) and old.keys().isdisjoint(new):
        return dict(zip(old, new.values()))
    return new


class _Output:
    """One output, which may hold several arrays. Each is judged at its own scale."""

    def __init__(self, tolerances: Tolerances | None) -> None:
        self._tolerances = tolerances
        self._numbers = defaultdict[str, _Numbers](_Numbers)  # by path
        self._labels = defaultdict[str, _Labels](_Labels)
        self._mismatch = ""  # This is the first.
        self._faults: list[str] = []

    def add(self, answer: Leaves) -> None:
        for found in answer:
            if isinstance(found, Mismatch):
                self._mismatch = self._mismatch or found
                self._faults.append(found)
            elif found.old.size:
                tallies = self._labels if _holds_labels(found) else self._numbers
                tallies[found.path].add(found)
                if self._tolerances is not None and len(self._faults) < _KEPT_FAULTS:
                    self._faults += _wrong_values(found, self._tolerances)

    def agreement(self) -> Agreement:
        numbers, labels = self._numbers.values(), self._labels.values()
        errors = [each.values.whole.error for each in numbers]
        errors += [each.error for each in labels if each.error is not None]
        cosines = [each.cosine for each in numbers if each.cosine is not None]
        similarity, part = min(self._lost_parts(), key=itemgetter(0), default=(None, ""))
        if cosines and similarity is not None:
            cosines.append(similarity)
        return Agreement(
            max_error=max(errors, default=None),
            cosine=round(min(cosines), 6) if cosines else None,
            top1=_share(sum(each.same_top for each in numbers), sum(each.rows for each in numbers)),
            same_labels=_share(sum(each.same for each in labels), sum(each.count for each in labels)),
            relative_error=max((each.relative_error for each in numbers), default=0),
            error_outside_rows=max((each.relative_error for each in numbers if each.cosine is None), default=0),
            part=part,
            part_similarity=similarity,
            mismatch=self._mismatch or next((each.mismatch for each in numbers if each.mismatch), ""),
            other_text=next((each.text for each in labels if each.text), ""),
            resized=bool(self._mismatch) or any(each.resized for each in labels),
            faults=[] if self._tolerances is None else self._faults[:_KEPT_FAULTS],
        )

    def _lost_parts(self) -> Iterator[tuple[float, str]]:
        """Yield the similarity of each part that is far off, and a sentence about it."""
        for path, numbers in self._numbers.items():
            for part in numbers.values.lost(has_cosine=numbers.cosine is not None):
                yield round(part.similarity, 6), f"{path} {_loss(part, numbers.values.whole)}"
        for path, labels in self._labels.items():
            if labels.same < labels.count / 2 and not labels.text:
                yield labels.same / labels.count, f"{path} differs in {labels.count - labels.same} of {labels.count}"


class _Numbers:
    """The figures of one array of scores or amounts."""

    def __init__(self) -> None:
        self.values = Magnitudes()
        self.rows = 0
        self.same_top = 0
        self.mismatch = ""  # This says so if the two sides are not finite in the same places.
        self._cosines: dict[float, float] = {}  # the least, by the power of 2 above a row's largest value

    @property
    def cosine(self) -> float | None:
        """Rows that hold next to nothing on both sides, such as a mask's background, point nowhere and do not count."""
        if not self._cosines:
            return None
        least_peak = _NEXT_TO_NOTHING * min(1, self.values.whole.peak)
        return min((cosine for peak, cosine in self._cosines.items() if peak >= least_peak), default=1)

    @property
    def relative_error(self) -> float:
        whole = self.values.whole
        return whole.error / (whole.peak or whole.error or 1)

    def add(self, leaf: Leaf) -> None:
        width = np.atleast_1d(leaf.old).shape[-1]
        old_rows, new_rows = leaf.old.reshape(-1, width), leaf.new.reshape(-1, width)
        step = max(1, _VALUES_AT_ONCE // width)
        for start in range(0, len(old_rows), step):
            old = old_rows[start : start + step].astype(float)
            new = new_rows[start : start + step].astype(float)
            if width > 1:
                self.rows += len(old)
                self.same_top += int((old.argmax(1) == new.argmax(1)).sum())
            self._zero_where_not_finite(old, new, leaf.path)
            self.values.add(old.ravel(), new.ravel())
            if width > 1:
                self._add_cosines(old, new)

    def _zero_where_not_finite(self, old: Any, new: Any, path: str) -> None:
        """Where either side is not finite, the two must be the same. They then count as 0."""
        odd = ~(np.isfinite(old) & np.isfinite(new))
        if odd.any():
            if not np.array_equal(old[odd], new[odd], equal_nan=True):
                self.mismatch = f"{path} is not finite in other places"
            old[odd] = 0
            new[odd] = 0

    def _add_cosines(self, old: Any, new: Any) -> None:
        lengths = np.linalg.norm(old, axis=1) * np.linalg.norm(new, axis=1)
        # A row of zeros points nowhere. It agrees fully with another such row, and not at all with any other.
        cosines = (old == new).all(1).astype(float)
        np.divide((old * new).sum(1), lengths, out=cosines, where=lengths > 0)
        peaks = power_above(np.maximum(np.abs(old).max(1), np.abs(new).max(1)))
        for peak in np.unique(peaks).tolist():
            self._cosines[peak] = min(self._cosines.get(peak, 1), float(cosines[peaks == peak].min()))


class _Labels:
    """The figures of one array whose values are either equal or not: classes, indices, flags or text."""

    def __init__(self) -> None:
        self.count = 0
        self.same = 0
        self.error: float | None = None
        self.text = ""  # says how the first text that differs does so
        self.resized = False

    def add(self, leaf: Leaf) -> None:
        same = np.count_nonzero(leaf.old == leaf.new)
        self.count += leaf.old.size
        self.same += int(same)
        if _holds_numbers(leaf):
            self.error = max(self.error or 0, float(np.abs(leaf.old.astype(float) - leaf.new.astype(float)).max()))
        elif same < leaf.old.size:
            self.text = self.text or f"{leaf.path} holds other text"
            if leaf.old.ndim == 0:
                self._compare_lengths(leaf.old.item(), leaf.new.item(), leaf.path)

    def _compare_lengths(self, old: Any, new: Any, path: str) -> None:
        if _are_texts(old, new) and len(old) != len(new):
            self.text = f"{path} has a length of {len(new)}, and had {len(old)}"
            self.resized = True


def _are_texts(old: Any, new: Any) -> bool:
    return isinstance(old, str | bytes) and isinstance(new, str | bytes)


def _holds_numbers(leaf: Leaf) -> bool:
    return leaf.old.dtype.kind in "fiub" and leaf.new.dtype.kind in "fiub"


def _holds_labels(leaf: Leaf) -> bool:
    """Integers of 8 bits are quantised scores or pixels. Wider ones are classes or indices."""
    if not _holds_numbers(leaf):
        return True
    return not any(side.dtype.kind == "f" or side.dtype.char in "bB" for side in (leaf.old, leaf.new))


def _loss(part: Tally, whole: Tally) -> str:
    """What has become of a part, as a sentence whose subject is its array."""
    how = f"has become {part.new_low + 0:g}" if part.is_constant else "is far off"  # Adding 0 makes 0 of -0.
    if part.count < whole.count:
        return f"{how} in {part.count} of {whole.count} values, which were up to {part.peak:.2g} in size"
    return f"{how} throughout" if part.is_constant else how


def _share(count: int, total: int) -> float | None:
    return round(count / total, 6) if total else None


def _wrong_values(leaf: Leaf, given: Tolerances) -> list[str]:
    """What `validate` finds in one array. Integers must be equal, unless the user gave a tolerance."""
    kinds = {leaf.old.dtype.kind, leaf.new.dtype.kind}
    if _holds_numbers(leaf) and ("f" in kinds or (given and "b" not in kinds)):
        is_half = np.float16 in (leaf.old.dtype, leaf.new.dtype)
        rtol = given.get("rtol", 1e-2 if is_half else 1e-3)
        atol = given.get("atol", 1e-2 if is_half else 1e-4)
        wrong = ~np.isclose(leaf.new.astype(float), leaf.old.astype(float), rtol, atol, equal_nan=True)
        bounds = f" (rtol={rtol:g}, atol={atol:g})"
    else:
        wrong = leaf.old != leaf.new
        bounds = ""
    count = np.count_nonzero(wrong)
    if not count:
        return []
    if leaf.old.ndim == 0:
        return [f"{leaf.path} {_contrast(leaf.old.item(), leaf.new.item())}{bounds}"]
    examples = []
    for flat in np.flatnonzero(wrong)[:_SHOWN_VALUES]:
        at = np.unravel_index(flat, leaf.old.shape)
        place = [int(index) for index in at]
        if leaf.columns:
            place[-1] = leaf.columns[place[-1]]
        examples.append(f"{place} {_contrast(leaf.old[at], leaf.new[at])}")
    size = leaf.old.size
    return [f"{leaf.path}: {count} of {size} values ({count / size:.1%}) are wrong{bounds}: {'; '.join(examples)}"]


def _contrast(old: Any, new: Any) -> str:
    """Long texts are shown from where they begin to differ."""
    if not _are_texts(old, new):
        return f"is {str(new)[:_SHOWN_CHARACTERS]}, not {str(old)[:_SHOWN_CHARACTERS]}"
    if max(len(old), len(new)) <= _SHOWN_CHARACTERS:
        return f"is {new!r}, not {old!r}"
    start = next((at for at, (a, b) in enumerate(zip(old, new)) if a != b), min(len(old), len(new)))
    shown = slice(start, start + _SHOWN_CHARACTERS)
    return f"has {new[shown]!r} from position {start}, not {old[shown]!r}"
