"""Finding weights that are too small for a float's exponent. Many Intel CPUs compute with them many times slower."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from . import proto, tensors
from .fills import Array
from .model import Model, parse_skeleton

# These types can hold denormals. float16 is widened before it is computed with, which makes its values normal.
AFFECTED_TYPES = ("float", "double", "bfloat16")
_CHUNK_LENGTH = 2**17  # This many values stay in the CPU's cache.


def is_denormal(values: Array) -> Array:
    return np.asarray((np.abs(values) < np.finfo(values.dtype).tiny) & (values != 0))


def count_denormals(model: Model) -> int:
    is_ort_file = model.weight_bytes is None
    if is_ort_file:
        return 0
    count = 0
    for _, tensor in proto.tensors(parse_skeleton(model.path)):
        if proto.type_name(tensor.data_type) in AFFECTED_TYPES:
            for chunk in _chunks(tensor, model.path.parent):
                count += int(np.count_nonzero(is_denormal(chunk)))
    return count


def _chunks(tensor: proto.TensorProto, folder: Path) -> Iterator[Array]:
    """Yield all the tensor's values. External data is read a piece at a time, since it may not fit in memory."""
    if not proto.external_info(tensor):
        yield tensors.read_numbers(tensor, folder)
        return
    total = tensors.stored_count(tensor)
    for start in range(0, total, _CHUNK_LENGTH):
        yield tensors.read_numbers(tensor, folder, [(start, min(_CHUNK_LENGTH, total - start))])
