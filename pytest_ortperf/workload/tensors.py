"""Reading a stored tensor's values, whichever field or file holds them.

Values are read as they are stored: bfloat16 as its bits, and types of 8 bits or fewer that numpy lacks as bytes.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import proto
from .fills import Array

Spans = Sequence[tuple[int, int]]  # Each has the position of its first stored value, and its length.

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


def storage_type(tensor: proto.TensorProto) -> str | None:
    """Return the numpy type in which its values are read, or None for text and complex numbers."""
    name = proto.type_name(tensor.data_type)
    if name.startswith(("float8", "float6", "float4")) or name.endswith(("int4", "int2")):
        return "u1"
    return NUMPY_TYPES.get(name)


def stored_count(tensor: proto.TensorProto) -> int:
    """Return how many values of its storage type it has. One byte can hold several of its elements."""
    return proto.tensor_bytes(tensor) // np.dtype(storage_type(tensor)).itemsize


def field_of(tensor: proto.TensorProto) -> str:
    """Return the name of the field that holds its values, or "external"."""
    if proto.external_info(tensor):
        return "external"
    for field in TYPED_FIELDS:
        if len(getattr(tensor, field)):
            return field
    return "raw_data"


def clear(tensor: proto.TensorProto) -> None:
    """Remove its values, and keep its name, type and shape."""
    for field in ("raw_data", "string_data", *TYPED_FIELDS, "external_data", "data_location"):
        tensor.ClearField(field)


def read_stored(tensor: proto.TensorProto, folder: Path, spans: Spans = ()) -> Array:
    """Read all its stored values, or those in `spans`. `folder` holds its external data."""
    dtype = np.dtype(storage_type(tensor))
    if external := proto.external_info(tensor):
        pieces = []
        with (folder / external["location"]).open("rb") as stream:
            for start, count in spans or [(0, stored_count(tensor))]:
                stream.seek(int(external.get("offset", 0)) + start * dtype.itemsize)
                pieces.append(stream.read(count * dtype.itemsize))
        return np.frombuffer(b"".join(pieces), dtype)

    field = field_of(tensor)
    values = getattr(tensor, field)
    if field == "raw_data":
        values = np.frombuffer(values, dtype, len(values) // dtype.itemsize)
    if spans:
        values = np.concatenate([values[start : start + count] for start, count in spans])
    if field == "int32_data":  # It holds the bit patterns of the narrower types.
        return np.asarray(values).astype(f"<u{dtype.itemsize}").view(dtype)
    return np.asarray(values).astype(dtype, copy=False)


def read_numbers(tensor: proto.TensorProto, folder: Path, spans: Spans = ()) -> Array:
    """Read its stored values, fit for arithmetic. A bfloat16, which numpy lacks, is the upper half of a float32."""
    stored = read_stored(tensor, folder, spans)
    if tensor.data_type == tensor.BFLOAT16:
        return np.asarray((stored.astype("<u4") << 16).view("<f4"))
    return stored
