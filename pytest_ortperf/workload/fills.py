"""Ways to fill an input with values. Each returns the values, and a few words that describe them to the user.

Random values come from PCG64's raw stream, which is the same on every platform and in every release of numpy.
"""

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
_RANDOM_BITS = 24  # A float32 holds this many exactly.
_CHUNK = 2**20  # Values are drawn this many at a time, since the stream gives 8 bytes for each.
_ROWS_OF_AN_UNKNOWN_TABLE = 100


@dataclass(frozen=True, kw_only=True)
class Blank:
    """A tensor that is still to be filled, with what a fill may need to know about the model's other inputs."""

    name: str
    element: str
    shape: tuple[int, ...]
    seed: int
    rows: int | None  # If it indexes a table, the table has this many rows.
    sizes: Mapping[str, int]  # These are the sizes of axes by their meaning, such as "past".
    described_length: int  # If it gives the length of another input, this is that length.

    def random_between(self, low: float, high: float) -> Array:
        values = self._random_bits()
        values *= np.float32((high - low) / 2**_RANDOM_BITS)
        values += np.float32(low)
        return values

    def random_below(self, count: int) -> Array:
        return np.asarray((self._random_bits().astype(np.int64) * count) >> _RANDOM_BITS)

    def _random_bits(self) -> Array:
        """Return a whole number of 24 random bits for each element, as float32. Each input has its own stream."""
        stream = np.random.PCG64([self.seed, zlib.crc32(self.name.encode())])
        flat = np.empty(math.prod(self.shape), np.float32)
        for start in range(0, flat.size, _CHUNK):
            chunk = flat[start : start + _CHUNK]
            chunk[:] = stream.random_raw(chunk.size) >> np.uint64(64 - _RANDOM_BITS)
        return flat.reshape(self.shape)


Filled = tuple[Array, str]
Fill = Callable[[Blank], Filled]


def constant(value: float) -> Fill:
    return lambda blank: (np.full(blank.shape, value), f"all {value:g}")


def repeating(*values: float) -> Fill:
    return lambda blank: (np.resize(np.array(values), blank.shape), str(list(values)))


def size_of(meaning: str, offset: int = 0) -> Fill:
    """Fill with the size of the axes that have this meaning."""

    def fill(blank: Blank) -> Filled:
        return constant(blank.sizes[meaning] + offset)(blank)

    return fill


def noise(blank: Blank) -> Filled:
    return blank.random_between(-1, 1), "random in [-1, 1)"


def faint_noise(blank: Blank) -> Filled:
    return blank.random_between(-0.25, 0.25), "random in [-0.25, 0.25)"


def pixels(blank: Blank) -> Filled:
    if blank.element == "uint8":
        return blank.random_below(256), "random in [0, 255]"
    return blank.random_between(0, 1), "random in [0, 1)"


def points(blank: Blank) -> Filled:
    return blank.random_below(224), "random in [0, 224)"


def booleans(blank: Blank) -> Filled:
    return blank.random_below(2), "random"


def integers(blank: Blank) -> Filled:
    if blank.element.endswith("int8"):
        return blank.random_below(127) + 1, "random in [1, 127]"
    return constant(1)(blank)  # It is a valid divisor, and a valid index into nearly anything.


def ids(blank: Blank) -> Filled:
    if blank.rows is None:
        rows = _ROWS_OF_AN_UNKNOWN_TABLE
        return blank.random_below(rows), f"random below {rows}, as no table was found"
    return blank.random_below(blank.rows), f"random below the table's {blank.rows} rows"


def positions(blank: Blank) -> Filled:
    past = blank.sizes["past"]
    count = blank.shape[-1] if blank.shape else 1
    return np.resize(np.arange(count) + past, blank.shape), f"counting from {past}"


def lengths(blank: Blank) -> Filled:
    return np.full(blank.shape, blank.described_length), f"the full length, {blank.described_length}"


def whether_decoding(blank: Blank) -> Filled:
    past = blank.sizes["past"]
    is_decoding = past > 0
    return np.full(blank.shape, is_decoding), f"{is_decoding}, as past={past}"


def image_size(blank: Blank) -> Filled:
    return repeating(blank.sizes["height"], blank.sizes["width"])(blank)


def words(blank: Blank) -> Filled:
    vocabulary = np.array(["the", "model", "runs", "fast", "on", "every", "machine", "today"], dtype=object)
    return np.array(vocabulary[blank.random_below(len(vocabulary))], dtype=object), "random words"
