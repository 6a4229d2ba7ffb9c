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
from .recipes import QUANTILES, Recipe, generate

_SLICES, _SLICE = 16, 4096  # A large tensor is sampled in this many slices, of this many stored units.
_RUN = 251
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly over an interval, and never repeat.


class Summariser:
    """Makes the recipes of one twin. `folder` holds the model's external data."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: dict[float, int] = {}

    def of_tensor(self, tensor: proto.TensorProto, as_one_value: bool = False) -> Recipe:
        if tensor.data_type == tensor.STRING:
            return Recipe("string_data", [typical_length(tensor.string_data)])
        if tensors.storage_type(tensor) is None:
            raise NoTwin(f"it has a tensor of the type {proto.type_name(tensor.data_type)}, which cannot be refilled")
        count = tensors.stored_count(tensor)
        spans = [(start, min(_SLICE, count - start)) for start in range(0, count, max(_SLICE, count // _SLICES))]
        sample = tensors.read_stored(tensor, self._folder, spans)
        share = 0.0
        if proto.type_name(tensor.data_type) in denormals.AFFECTED_TYPES:
            tiny = denormals.is_denormal(sample)
            share = float(f"{tiny.mean():.2g}")
            sample = np.zeros(1, sample.dtype) if tiny.all() else sample[~tiny]
        sample = tensors.as_numbers(tensor, sample)
        if as_one_value:
            sample = np.sort(sample)[len(sample) // 2 :][:1]
        field: Any = tensors.field_of(tensor)
        if field in ("int64_data", "uint64_data"):
            field = "raw_data"
        return Recipe(field, self._quantiles(sample), share)

    def made_up_floats(self, values: Sequence[float]) -> list[float]:
        """A short run of them is repeated, so that they take no room once compressed."""
        run = proto.TensorProto(data_type=proto.TensorProto.FLOAT, dims=[min(len(values), _RUN)])
        (drawn,) = generate(run, Recipe("raw_data", self._quantiles(np.array(values))), seed=len(self._seen))
        return [float(value) for value in np.resize(drawn, len(values))]

    def stand_in(self, value: float) -> float:
        """A made-up number of the same sign and rough size. Equal values stay equal, and others stay apart.

        The runtime merges equal constants, and skips requantising between equal scales.
        """
        if is_conventional(value, precision=1e-7):
            return value
        rank = self._seen.setdefault(value, len(self._seen) + 1)
        spread = rank * _GOLDEN_RATIO % 1
        made_up = math.copysign(_power_of_two_below(value) * (1 + spread * 0.98), value)
        return int(made_up) if isinstance(value, int) else float(f"{made_up:.4g}")

    def _quantiles(self, sample: Array) -> list[float | str]:
        if is_uniform(sample):
            return [_storable(self.stand_in(sample[0].item()))]
        ordered = np.sort(sample)
        if len(ordered) <= SMALL:
            return _rough_range(ordered)
        chosen = ordered[((np.arange(QUANTILES) + 0.5) * len(ordered) / QUANTILES).astype(int)].tolist()
        values = [_two_digits(value) for value in chosen]
        if len(set(values)) == 1:
            # Nearly constant must not become constant, which the runtime treats specially.
            low, high = _rough_range(ordered)
            return [low, *values[2:], high]
        return values


def _rough_range(ordered: Array) -> list[float | str]:
    """The sign and the typical size of the values. Quantiles of a few values would be those values."""
    sizes = sorted(abs(value) for value in ordered[np.isfinite(ordered)].tolist() if value)
    bound = _power_of_two_below(sizes[len(sizes) // 2]) if sizes else 1
    if ordered.dtype.kind == "f":
        bound *= 1.5
    else:  # An index must stay within its table.
        bound = min(int(bound), int(np.iinfo(ordered.dtype).max))
    if ordered[0] > 0:
        return [bound / 2, bound]
    if ordered[0] == 0:
        return [0, bound]
    return [-bound, bound if ordered[-1] > 0 else 0]


def _power_of_two_below(value: float) -> float:
    return float(2.0 ** math.floor(math.log2(abs(value))))


def _two_digits(value: float) -> float | str:
    """An integer is rounded towards zero, so that an index stays within its table. Bytes are coarse already."""
    if isinstance(value, int):
        step = 1 if abs(value) < 256 else 10 ** (len(str(abs(value))) - 2)
        return int(math.copysign(abs(value) // step * step, value))
    return _storable(value if is_conventional(value, precision=1e-7) else float(f"{value:.2g}"))


def _storable(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)


def typical_length(strings: Sequence[bytes]) -> int:
    return round(sum(map(len, strings)) / len(strings))
