"""Reducing a weight tensor to 16 quantiles, and filling a tensor of its size from them."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from ..workload import proto
from ..workload.fills import Array
from . import denormals

_QUANTILES = 16
_SLICES, _SLICE = 16, 4096  # what is read of a large tensor, in stored units
_CHUNK = 2**16  # small enough to stay in the CPU's cache
_SMALLEST = float(np.finfo("f").tiny)
_TYPED_FIELDS = ("float_data", "double_data", "int32_data")
_UNITS = {"float": "<f4", "double": "<f8", "float16": "<f2", "bfloat16": "<u2", "int8": "i1", "uint8": "u1"}
_UNITS |= {"int16": "<i2", "uint16": "<u2", "int32": "<i4"}


class Recipe(msgspec.Struct, array_like=True, omit_defaults=True, forbid_unknown_fields=True):
    field: Literal["raw_data", "float_data", "double_data", "int32_data", "external"]
    quantiles: Annotated[list[float | str], msgspec.Meta(min_length=1, max_length=_QUANTILES)]  # text for inf, nan
    denormal: Annotated[float, msgspec.Meta(ge=0, le=1)] = (
        0.0  # the share of such values, which the quantiles leave out
    )


def unit_of(tensor: proto.TensorProto) -> str | None:
    """The numpy type of one stored unit, or None for a type that holds no weights. Narrow types count as bytes."""
    name = proto.type_name(tensor.data_type)
    narrow = name.startswith(("float8", "float6", "float4")) or name.endswith(("int4", "int2"))
    return "u1" if narrow else _UNITS.get(name)


def clear(tensor: proto.TensorProto) -> None:
    for field in ("raw_data", *_TYPED_FIELDS, "external_data", "data_location"):
        tensor.ClearField(field)


def read_external(tensor: proto.TensorProto, folder: Path, start: int, count: int) -> bytes:
    info = proto.external_info(tensor) or {}
    with (folder / info["location"]).open("rb") as stream:
        stream.seek(int(info.get("offset", 0)) + start)
        return stream.read(count)


def summarise(tensor: proto.TensorProto, folder: Path, as_median: bool = False) -> Recipe:
    """`as_median` keeps one exact value for all elements, so that tensors in proportion to each other stay so."""
    unit = np.dtype(unit_of(tensor))
    count = proto.tensor_bytes(tensor) // unit.itemsize
    step = max(_SLICE, count // _SLICES)
    spans = [(start, min(_SLICE, count - start)) for start in range(0, count, step)]
    field = next((name for name in _TYPED_FIELDS if len(getattr(tensor, name))), "raw_data")
    if proto.external_info(tensor):
        field = "external"
        parts = [read_external(tensor, folder, at * unit.itemsize, size * unit.itemsize) for at, size in spans]
        sample = np.frombuffer(b"".join(parts), unit)
    elif field == "raw_data":
        whole = np.frombuffer(tensor.raw_data, unit)
        sample = np.concatenate([whole[at : at + size] for at, size in spans])
    else:
        listed = np.array([item for at, size in spans for item in getattr(tensor, field)[at : at + size]])
        sample = listed.astype(f"<u{unit.itemsize}").view(unit) if field == "int32_data" else listed.astype(unit)
    share = 0.0
    if proto.type_name(tensor.data_type) in denormals.UNITS and (tiny := denormals.is_denormal(sample)).any():
        share, sample = float(f"{tiny.mean():.2g}"), np.zeros(1, unit) if tiny.all() else sample[~tiny]
    if tensor.data_type == proto.TensorProto.BFLOAT16:
        sample = (sample.astype("<u4") << 16).view("<f4")
    ordered = np.sort(sample)
    if as_median and math.isfinite(median := ordered[len(ordered) // 2].item()):
        return Recipe(field, [median])  # type: ignore[arg-type]
    chosen = ordered[((np.arange(_QUANTILES) + 0.5) * len(ordered) / _QUANTILES).astype(int)]
    if chosen[0] == chosen[-1]:  # nearly constant must not become constant, which the runtime treats specially
        chosen[0], chosen[-1] = ordered[0], ordered[-1]
    values = [_rounded(value) for value in chosen.tolist()]
    if len(set(values)) == 1 and chosen[0] != chosen[-1]:
        values = [value if math.isfinite(value) else str(value) for value in chosen.tolist()]
    return Recipe(field, values[:1] if len(set(values)) == 1 else values, share)  # type: ignore[arg-type]


def generate(tensor: proto.TensorProto, recipe: Recipe, seed: int) -> Iterator[Array]:
    """The tensor's stored units, a chunk at a time."""
    table = _table(tensor, recipe)
    stream = np.random.PCG64(seed)
    count = proto.tensor_bytes(tensor) // table.itemsize
    for start in range(0, count, _CHUNK):
        size = min(_CHUNK, count - start)
        chunk = table.take(stream.random_raw(-(-size // 8)).view(np.uint8)[:size])
        if recipe.denormal:
            chosen = stream.random_raw(size) >> np.uint64(40) < recipe.denormal * 2**24
            chunk.view(f"<u{table.itemsize}")[chosen] = 1 << (4 * table.itemsize - 2)  # the bits of a denormal
        yield chunk


def fill_inline(tensor: proto.TensorProto, recipe: Recipe, seed: int) -> None:
    """Into the field that the model used, since that decides how long loading takes."""
    data = b"".join(chunk.data for chunk in generate(tensor, recipe, seed))
    if recipe.field == "raw_data":
        tensor.raw_data = data
    elif recipe.field == "int32_data":
        unit = np.dtype(unit_of(tensor))
        tensor.int32_data.extend(np.frombuffer(data, "<u2" if unit.kind == "f" else unit).tolist())
    else:  # parsing a packed field is far quicker than extending it
        tensor.MergeFromString(field_start(tensor.DESCRIPTOR.fields_by_name[recipe.field].number, len(data)) + data)


def field_start(number: int, length: int) -> bytes:
    """What comes before that many bytes of a protobuf field."""
    return _varint(number << 3 | 2) + _varint(length)


def _table(tensor: proto.TensorProto, recipe: Recipe) -> Array:
    """256 values to draw from."""
    points = np.array([float(value) for value in recipe.quantiles])
    places = np.linspace(0, len(points) - 1, 256)
    unit = np.dtype(unit_of(tensor))
    name = proto.type_name(tensor.data_type)
    with np.errstate(all="ignore"):
        # Between two bit patterns, or on the way to infinity, lies nothing meaningful.
        smooth = name in _UNITS and np.isfinite(points).all()
        values = np.interp(places, np.arange(len(points)), points) if smooth else points[places.round().astype(int)]
        if name in denormals.UNITS and not ((points != 0) & (np.abs(points) < _SMALLEST)).any():
            values = np.where(np.abs(values) < _SMALLEST, 0, values)  # on the way through zero, none may be made up
        if name == "bfloat16":
            return np.asarray(values.astype("<f4").view("<u4") >> 16).astype(unit)
        return np.asarray(values if unit.kind == "f" else values.round()).astype(unit)


def _rounded(value: float) -> float | str:
    if not math.isfinite(value):
        return str(value)
    return value if isinstance(value, int) or abs(value) > 1e4 else float(f"{value:.2g}")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
