"""Weights too small for a float's exponent. On many Intel CPUs, arithmetic on them is many times slower."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from . import proto
from .fills import Array
from .model import Model, parse_skeleton

# float16 is widened before it is computed with, which makes it normal.
UNITS = {"float": "<f4", "double": "<f8", "bfloat16": "<u2"}
_CHUNK_BYTES = 2**19  # This much stays in the CPU's cache.


def is_denormal(values: Array) -> Array:
    if values.dtype.kind == "u":
        values = (values.astype("<u4") << 16).view("<f4")
    return np.asarray((np.abs(values) < np.finfo(values.dtype).tiny) & (values != 0))


def count_denormals(model: Model) -> int:
    if model.weight_bytes is None:  # an .ort file
        return 0
    tensors = (
        tensor for _, tensor in proto.tensors(parse_skeleton(model.path)) if proto.type_name(tensor.data_type) in UNITS
    )
    return sum(
        int(np.count_nonzero(is_denormal(chunk))) for tensor in tensors for chunk in _chunks(tensor, model.path.parent)
    )


def _chunks(tensor: proto.TensorProto, folder: Path) -> Iterator[Array]:
    unit, total = UNITS[proto.type_name(tensor.data_type)], proto.tensor_bytes(tensor)
    if info := proto.external_info(tensor):
        with (folder / info["location"]).open("rb") as stream:
            stream.seek(int(info.get("offset", 0)))
            for start in range(0, total, _CHUNK_BYTES):
                yield np.frombuffer(stream.read(min(_CHUNK_BYTES, total - start)), unit)
    elif data := tensor.raw_data:
        yield np.frombuffer(data, unit, len(data) // np.dtype(unit).itemsize)
    else:
        yield np.array(tensor.float_data or tensor.double_data or tensor.int32_data, unit)
