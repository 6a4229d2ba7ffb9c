"""Values for an input. Random ones come from PCG64's raw stream, which no platform or numpy release changes."""

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
_CHUNK = 2**20
_UNKNOWN_TABLE = 100


@dataclass(frozen=True)
class Slot:
    name: str
    element: str
    shape: tuple[int, ...]
    seed: int
    rows: int | None
    sizes: Mapping[str, int]  # by the meaning of an axis
    length: int  # of the input that this one describes

    def bits(self) -> Array:
        """24 random bits for each element, as exact float32 values."""
        stream = np.random.PCG64([self.seed, zlib.crc32(self.name.encode())])
        flat = np.empty(math.prod(self.shape), np.float32)
        for start in range(0, flat.size, _CHUNK):
            part = flat[start : start + _CHUNK]
            part[:] = stream.random_raw(part.size) >> np.uint64(40)
        return flat.reshape(self.shape)

    def between(self, low: float, high: float) -> Array:
        values = self.bits()
        values *= np.float32((high - low) / 2**24)
        values += np.float32(low)
        return values

    def below(self, count: int) -> Array:
        return np.asarray(self.bits().astype(np.int64) * count >> 24)


Fill = Callable[[Slot], tuple[Array, str]]


def constant(value: float) -> Fill:
    return lambda slot: (np.full(slot.shape, value), f"all {value:g}")


def repeating(*values: float) -> Fill:
    return lambda slot: (np.resize(np.array(values), slot.shape), str(list(values)))


def size_of(axis: str, offset: int = 0) -> Fill:
    return lambda slot: constant(slot.sizes[axis] + offset)(slot)


def noise(slot: Slot) -> tuple[Array, str]:
    return slot.between(-1, 1), "random in [-1, 1)"


def faint_noise(slot: Slot) -> tuple[Array, str]:
    return slot.between(-0.25, 0.25), "random in [-0.25, 0.25)"


def pixels(slot: Slot) -> tuple[Array, str]:
    if slot.element == "uint8":
        return slot.below(256), "random in [0, 255]"
    return slot.between(0, 1), "random in [0, 1)"


def points(slot: Slot) -> tuple[Array, str]:
    return slot.below(224), "random in [0, 224)"


def coin(slot: Slot) -> tuple[Array, str]:
    return slot.below(2), "random"


def integers(slot: Slot) -> tuple[Array, str]:
    if slot.element.endswith("int8"):
        return slot.below(127) + 1, "random in [1, 127]"
    return constant(1)(slot)  # a valid divisor, and an index into nearly anything


def ids(slot: Slot) -> tuple[Array, str]:
    if slot.rows is None:
        return slot.below(_UNKNOWN_TABLE), f"random below {_UNKNOWN_TABLE}, as no table was found"
    return slot.below(slot.rows), f"random below the table's {slot.rows} rows"


def positions(slot: Slot) -> tuple[Array, str]:
    past = slot.sizes["past"]
    return np.resize(np.arange(slot.shape[-1] if slot.shape else 1) + past, slot.shape), f"counting from {past}"


def lengths(slot: Slot) -> tuple[Array, str]:
    return np.full(slot.shape, slot.length), f"the full length, {slot.length}"


def when_decoding(slot: Slot) -> tuple[Array, str]:
    decoding = slot.sizes["past"] > 0
    return np.full(slot.shape, decoding), f"{decoding}, as past={slot.sizes['past']}"


def image_size(slot: Slot) -> tuple[Array, str]:
    return repeating(slot.sizes["height"], slot.sizes["width"])(slot)


def words(slot: Slot) -> tuple[Array, str]:
    vocabulary = np.array(["the", "model", "runs", "fast", "on", "every", "machine", "today"], dtype=object)
    return np.array(vocabulary[slot.below(len(vocabulary))], dtype=object), "random words"
