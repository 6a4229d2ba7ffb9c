"""Reading a stored tensor's values, whichever field or file holds them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import proto
from .fills import Array

TYPED_FIELDS = ("float_data", "double_data", "int32_data", "int64_data", "uint64_data")
NUMPY_TYPES = {
    "float": "<f4",
    "double": "<f8",
    "float16": "<f2",
    "bfloat16": "<u2",
    "int8": "i1",
    "uint8": "u1",
    "int16": "<i2",
    "uint16": "<u2",
    "int32": "<i4",
    "uint32": "<u4",
    "int64": "<i8",
    "uint64": "<u8",
    "bool": "u1",
}


def unit_of(tensor: proto.TensorProto) -> str | None:
    """The numpy type of one stored unit, or None for text and complex numbers. Narrow types count as bytes."""
    name = proto.type_name(tensor.data_type)
    if name.startswith(("float8", "float6", "float4")) or name.endswith(("int4", "int2")):
        return "u1"
    return NUMPY_TYPES.get(name)


def unit_count(tensor: proto.TensorProto) -> int:
    return proto.tensor_bytes(tensor) // np.dtype(unit_of(tensor)).itemsize


def field_of(tensor: proto.TensorProto) -> str:
    """The name of the field that holds its values, or "external"."""
    if proto.external_info(tensor):
        return "external"
    return next((name for name in TYPED_FIELDS if len(getattr(tensor, name))), "raw_data")


def clear(tensor: proto.TensorProto) -> None:
    for field in ("raw_data", "string_data", *TYPED_FIELDS, "external_data", "data_location"):
        tensor.ClearField(field)


def read_units(tensor: proto.TensorProto, folder: Path, spans: Sequence[tuple[int, int]] | None = None) -> Array:
    """Its stored units: all of them, or those in `spans` of (start, count). `folder` holds its external data."""
    unit = np.dtype(unit_of(tensor))
    if spans is None:
        spans = [(0, unit_count(tensor))]
    field = field_of(tensor)
    if info := proto.external_info(tensor):
        pieces = []
        with (folder / info["location"]).open("rb") as stream:
            for start, count in spans:
                stream.seek(int(info.get("offset", 0)) + start * unit.itemsize)
                pieces.append(stream.read(count * unit.itemsize))
        return np.frombuffer(b"".join(pieces), unit)
    if field == "raw_data":
        data = tensor.raw_data
        whole = np.frombuffer(data, unit, len(data) // unit.itemsize)
        return np.concatenate([whole[start : start + count] for start, count in spans])
    listed = np.array([item for start, count in spans for item in getattr(tensor, field)[start : start + count]])
    if field == "int32_data":  # It holds the bit patterns of the narrower types.
        return np.asarray(listed.astype(f"<u{unit.itemsize}").view(unit))
    return np.asarray(listed, unit)


def as_numbers(tensor: proto.TensorProto, units: Array) -> Array:
    """bfloat16 becomes float32, since numpy lacks it."""
    if tensor.data_type == proto.TensorProto.BFLOAT16:
        return np.asarray((units.astype("<u4") << 16).view("<f4"))
    return units
