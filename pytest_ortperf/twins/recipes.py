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
_SMALLEST = float(np.finfo("f").tiny)

# Infinity and NaN are written as text. For strings, the one entry is their length.
Quantiles = Annotated[list[float | str], msgspec.Meta(min_length=1, max_length=QUANTILES)]


class Recipe(msgspec.Struct, array_like=True, omit_defaults=True, forbid_unknown_fields=True):
    field: Literal["raw_data", "float_data", "double_data", "int32_data", "string_data", "external"]
    quantiles: Quantiles
    denormal: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0  # The quantiles leave out this share of the values.


def write_into(tensor: proto.TensorProto, recipe: Recipe) -> None:
    tensor.doc_string = msgspec.json.encode(recipe).decode()


def of_tensor(tensor: proto.TensorProto) -> Recipe:
    try:
        recipe = msgspec.json.decode(tensor.doc_string, type=Recipe)
        numbers = list(map(float, recipe.quantiles))
    except (msgspec.DecodeError, ValueError):
        raise invalid("a tensor's recipe cannot be read") from None
    if recipe.field == "string_data":
        suits = tensor.data_type == tensor.STRING and 0 <= numbers[0] < 2**31
    else:
        unit = tensors.storage_type(tensor)
        suits = unit is not None and {"float_data": "<f4", "double_data": "<f8"}.get(recipe.field, unit) == unit
    if not suits:
        raise invalid("a tensor's recipe does not suit its type")
    return recipe


def generate(tensor: proto.TensorProto, recipe: Recipe, seed: int) -> Iterator[Array]:
    """The tensor's stored units, a chunk at a time."""
    table = _table(tensor, recipe)
    stream = np.random.PCG64(seed)
    count = proto.tensor_bytes(tensor) // table.itemsize
    size = min(_CHUNK, count)
    chunk = table.take(stream.random_raw(-(-size // 8)).view(np.uint8)[:size])
    if recipe.denormal:
        chosen = stream.random_raw(size) >> np.uint64(40) < recipe.denormal * 2**24
        chunk.view(f"<u{table.itemsize}")[chosen] = 1 << (4 * table.itemsize - 2)  # These are the bits of a denormal.
    for start in range(0, count, _CHUNK):
        yield chunk[: count - start]


def fill_inline(tensor: proto.TensorProto, recipe: Recipe, seed: int) -> None:
    """Into the field that the model used, since that decides how long loading takes."""
    if recipe.field == "string_data":
        tensor.string_data.extend(made_up_strings(math.prod(tensor.dims), int(float(recipe.quantiles[0]))))
        return
    data = b"".join(chunk.data for chunk in generate(tensor, recipe, seed))
    if recipe.field == "raw_data":
        tensor.raw_data = data
    elif recipe.field == "int32_data":
        unit = np.dtype(tensors.storage_type(tensor))
        tensor.int32_data.extend(np.frombuffer(data, "<u2" if unit.kind == "f" else unit).tolist())
    else:  # parsing a packed field is far quicker than extending it
        tensor.MergeFromString(field_start(tensor.DESCRIPTOR.fields_by_name[recipe.field].number, len(data)) + data)


def made_up_strings(count: int, length: int) -> list[bytes]:
    """All differ, as the keys of a table must."""
    return [b"%0*d" % (length, number) for number in range(count)]


def _table(tensor: proto.TensorProto, recipe: Recipe) -> Array:
    """256 values to draw from."""
    points = np.array([float(value) for value in recipe.quantiles])
    places = np.linspace(0, len(points) - 1, 256)
    unit = np.dtype(tensors.storage_type(tensor))
    name = proto.type_name(tensor.data_type)
    with np.errstate(all="ignore"):
        # Between two bit patterns, or on the way to infinity, lies nothing meaningful.
        smooth = name in tensors.NUMPY_TYPES and np.isfinite(points).all()
        values = np.interp(places, np.arange(len(points)), points) if smooth else points[places.round().astype(int)]
        if name in denormals.AFFECTED_TYPES and not ((points != 0) & (np.abs(points) < _SMALLEST)).any():
            values = np.where(np.abs(values) < _SMALLEST, 0, values)  # on the way through zero, none may be made up
        if name == "bfloat16":
            return np.asarray(values.astype("<f4").view("<u4") >> 16).astype(unit)
        return np.asarray(values if unit.kind == "f" else values.round()).astype(unit)
