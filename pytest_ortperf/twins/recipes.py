"""The recipes that stand in a twin for removed values, and drawing new values from them."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
import numpy as np

from ..workload import denormals, proto, tensors
from ..workload.fills import Array
from ..workload.skeleton import field_start
from .archive import invalid

QUANTILES = 16
# A larger tensor repeats this many values. The count is prime, so that no two of its rows are alike.
_CHUNK = 262_139
_SMALLEST_NORMAL = float(np.finfo("f").tiny)
# These fields take only one storage type. The others take any.
_TYPES_OF_FIELDS = {"float_data": "<f4", "double_data": "<f8"}

# Infinity and NaN are written as text. For a tensor of strings, the one entry is their length.
Quantiles = Annotated[list[float | str], msgspec.Meta(min_length=1, max_length=QUANTILES)]


class Recipe(msgspec.Struct, array_like=True, omit_defaults=True, forbid_unknown_fields=True):
    """How to refill one tensor: where its values go, and how they are distributed."""

    field: Literal["raw_data", "float_data", "double_data", "int32_data", "string_data", "external"]
    quantiles: Quantiles
    denormal: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0  # The quantiles leave out this share of the values.

    @property
    def string_length(self) -> int:
        return int(float(self.quantiles[0]))


def write_recipe(tensor: proto.TensorProto, recipe: Recipe) -> None:
    tensor.doc_string = msgspec.json.encode(recipe).decode()


def read_recipe(tensor: proto.TensorProto) -> Recipe:
    """Read and check the recipe, which may come from a stranger."""
    try:
        recipe = msgspec.json.decode(tensor.doc_string, type=Recipe)
        numbers = [float(value) for value in recipe.quantiles]
    except (msgspec.DecodeError, ValueError):
        raise invalid("a tensor's recipe cannot be read") from None
    if recipe.field == "string_data":
        suits = tensor.data_type == tensor.STRING and 0 <= numbers[0] < 2**31
    elif recipe.field in _TYPES_OF_FIELDS:
        suits = tensors.storage_type(tensor) == _TYPES_OF_FIELDS[recipe.field]
    else:
        suits = tensors.storage_type(tensor) is not None
    if not suits:
        raise invalid("a tensor's recipe does not suit its type")
    return recipe


def draw(tensor: proto.TensorProto, recipe: Recipe, seed: int) -> Iterator[memoryview]:
    """Yield the memory of random values for the tensor, in its storage type, a chunk at a time.

    Stored twins must always refill to the same values, so the way in which they are drawn must never change.
    """
    palette = _palette(tensor, recipe)
    stream = np.random.PCG64(seed)
    count = proto.tensor_bytes(tensor) // palette.itemsize
    chunk_length = min(_CHUNK, count)
    # Each draw has 8 bytes, and each byte picks one value of the palette.
    random_bytes = stream.random_raw(math.ceil(chunk_length / 8)).view(np.uint8)
    chunk = palette.take(random_bytes[:chunk_length])
    if recipe.denormal:
        draws_of_24_bits = stream.random_raw(chunk_length) >> np.uint64(40)
        becomes_denormal = draws_of_24_bits < recipe.denormal * 2**24
        bits_of_a_denormal = 1 << (4 * palette.itemsize - 2)  # The exponent's bits are all zero.
        chunk.view(f"<u{palette.itemsize}")[becomes_denormal] = bits_of_a_denormal
    for start in range(0, count, _CHUNK):
        yield chunk[: count - start].data


def fill_inline(tensor: proto.TensorProto, recipe: Recipe, seed: int) -> None:
    """Put random values into the field that the model used, since the field decides how long loading takes."""
    if recipe.field == "string_data":
        tensor.string_data.extend(made_up_strings(math.prod(tensor.dims), recipe.string_length))
        return
    data = b"".join(draw(tensor, recipe, seed))
    if recipe.field == "raw_data":
        tensor.raw_data = data
    elif recipe.field == "int32_data":
        dtype = np.dtype(tensors.storage_type(tensor))
        if dtype.kind == "f":  # This field holds float16 as its bits.
            dtype = np.dtype("<u2")
        tensor.int32_data.extend(np.frombuffer(data, dtype).tolist())
    else:  # Parsing a packed field is far quicker than extending it.
        field_number = tensor.DESCRIPTOR.fields_by_name[recipe.field].number
        tensor.MergeFromString(field_start(field_number, len(data)) + data)


def made_up_strings(count: int, length: int) -> list[bytes]:
    """Return strings that all differ, as the keys of a table must."""
    return [b"%0*d" % (length, number) for number in range(count)]


def _palette(tensor: proto.TensorProto, recipe: Recipe) -> Array:
    """Return 256 values in the tensor's storage type, spread over the recipe's quantiles."""
    quantiles = np.array([float(value) for value in recipe.quantiles])
    positions = np.linspace(0, len(quantiles) - 1, 256)
    dtype = np.dtype(tensors.storage_type(tensor))
    type_name = proto.type_name(tensor.data_type)
    with np.errstate(all="ignore"):
        if type_name in tensors.NUMPY_TYPES and np.isfinite(quantiles).all():
            values = np.interp(positions, np.arange(len(quantiles)), quantiles)
        else:  # Nothing meaningful lies between two bit patterns, or on the way to infinity.
            values = quantiles[positions.round().astype(int)]

        has_denormal_quantile = ((quantiles != 0) & (np.abs(quantiles) < _SMALLEST_NORMAL)).any()
        if type_name in denormals.AFFECTED_TYPES and not has_denormal_quantile:
            # Interpolating through zero must not make up denormals that the model did not have.
            values = np.where(np.abs(values) < _SMALLEST_NORMAL, 0, values)

        if type_name == "bfloat16":
            return np.asarray(values.astype("<f4").view("<u4") >> 16).astype(dtype)
        if dtype.kind != "f":
            values = values.round()
        return np.asarray(values).astype(dtype)
