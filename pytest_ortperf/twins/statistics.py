"""Reducing learned values to statistics that are too coarse to rebuild an answer from."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..workload import denormals, proto, tensors
from ..workload.fills import Array
from ..workload.learned import SMALL, is_conventional, is_uniform
from .archive import NoTwin
from .recipes import QUANTILES, Recipe, draw

# A large tensor is sampled in this many slices, each of this many stored values.
_SLICES = 16
_SLICE_LENGTH = 4096
_REPEATED_FLOATS = 251  # A made-up list repeats this many values, so that it takes no room once compressed.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly over an interval, and never repeat.
_EXACTLY = 1e-7  # A conventional number is kept only if it is that number to float32's precision.


class Summariser:
    """Makes the recipes and the made-up numbers of one twin. `folder` holds the model's external data."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers_seen: dict[float, int] = {}  # They are numbered from 1, as they come.

    def recipe_for(self, tensor: proto.TensorProto, as_one_value: bool = False) -> Recipe:
        """With `as_one_value`, the tensor will be refilled with one number that is about as large as its median."""
        if tensor.data_type == tensor.STRING:
            return Recipe(field="string_data", quantiles=[typical_length(tensor.string_data)])
        type_name = proto.type_name(tensor.data_type)
        if tensors.storage_type(tensor) is None:
            raise NoTwin(f"it has a tensor of the type {type_name}, which cannot be refilled")

        sample = self._sample(tensor)
        denormal_share = 0.0
        if type_name in denormals.AFFECTED_TYPES:
            is_denormal = denormals.is_denormal(sample)
            denormal_share = float(f"{is_denormal.mean():.2g}")
            sample = np.zeros(1, sample.dtype) if is_denormal.all() else sample[~is_denormal]
        if as_one_value:
            middle = len(sample) // 2
            sample = np.sort(sample)[middle : middle + 1]

        field: Any = tensors.field_of(tensor)
        if field in ("int64_data", "uint64_data"):  # A recipe cannot name these fields.
            field = "raw_data"
        return Recipe(field=field, quantiles=self._quantiles(sample), denormal=denormal_share)

    def made_up_floats(self, values: Sequence[float]) -> list[float]:
        """Return as many random floats, with roughly the same distribution."""
        recipe = Recipe(field="raw_data", quantiles=self._quantiles(np.array(values)))
        run = proto.TensorProto(data_type=proto.TensorProto.FLOAT, dims=[min(len(values), _REPEATED_FLOATS)])
        (drawn,) = draw(run, recipe, seed=len(self._numbers_seen))
        return [float(value) for value in np.resize(drawn, len(values))]

    def made_up_number(self, value: float) -> float:
        """Return a number of the same sign and rough size. Equal values stay equal, and others stay apart.

        That matters because the runtime merges equal constants, and skips requantising between equal scales.
        """
        if is_conventional(value, precision=_EXACTLY):
            return value
        number = self._numbers_seen.setdefault(value, len(self._numbers_seen) + 1)
        fraction = (number * _GOLDEN_RATIO) % 1
        # It stays under the next power of two, even after rounding.
        made_up = math.copysign(_power_of_two_below(value) * (1 + fraction * 0.98), value)
        return int(made_up) if isinstance(value, int) else float(f"{made_up:.4g}")

    def _sample(self, tensor: proto.TensorProto) -> Array:
        count = tensors.stored_count(tensor)
        starts = range(0, count, max(_SLICE_LENGTH, count // _SLICES))
        spans = [(start, min(_SLICE_LENGTH, count - start)) for start in starts]
        return tensors.read_numbers(tensor, self._folder, spans)

    def _quantiles(self, sample: Array) -> list[float | str]:
        if is_uniform(sample):
            return [_storable(self.made_up_number(sample[0].item()))]
        ordered = np.sort(sample)
        if len(ordered) <= SMALL:  # The quantiles of a few values would be those very values.
            return _rough_range(ordered)
        positions = ((np.arange(QUANTILES) + 0.5) * len(ordered) / QUANTILES).astype(int)
        quantiles = [_two_digits(value) for value in ordered[positions].tolist()]
        if len(set(quantiles)) == 1:
            # A tensor that is nearly constant must not become constant, which the runtime treats specially.
            low, high = _rough_range(ordered)
            return [low, *quantiles[2:], high]
        return quantiles


def _rough_range(ordered: Array) -> list[float | str]:
    """Return two bounds that tell only the signs of the values, and the power of two of their median size."""
    finite = ordered[np.isfinite(ordered)].tolist()
    sizes = sorted(abs(value) for value in finite if value != 0)
    bound = _power_of_two_below(sizes[len(sizes) // 2]) if sizes else 1
    if ordered.dtype.kind == "f":
        bound *= 1.5
    else:  # An index must stay within its table.
        bound = min(int(bound), int(np.iinfo(ordered.dtype).max))
    if ordered[0] > 0:
        return [bound / 2, bound]
    if ordered[0] == 0:
        return [0, bound]
    if ordered[-1] > 0:
        return [-bound, bound]
    return [-bound, 0]


def _power_of_two_below(value: float) -> float:
    return float(2.0 ** math.floor(math.log2(abs(value))))


def _two_digits(value: float) -> float | str:
    """Round to two digits. An integer is rounded towards zero, so that an index stays within its table."""
    if isinstance(value, int):
        if abs(value) < 256:  # Bytes are coarse already.
            return value
        step = 10 ** (len(str(abs(value))) - 2)
        return int(math.copysign(abs(value) // step * step, value))
    if is_conventional(value, precision=_EXACTLY):
        return _storable(value)
    return float(f"{value:.2g}")


def _storable(value: float) -> float | str:
    """JSON has no infinity and no NaN, so those become text."""
    return value if math.isfinite(value) else str(value)


def typical_length(strings: Sequence[bytes]) -> int:
    return round(sum(map(len, strings)) / len(strings))
