"""Converting values to the type that an input takes, and refusing those that would be changed by it."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import OrtPerfError
from ..worker.channel import Packed
from . import proto, tensors
from .fills import Array
from .signature import Port

# These are numpy's names for the runtime's element types, where the two differ.
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
_TYPES_IN_NUMPY = {*tensors.NUMPY_TYPES, "string"} - {"bfloat16"}
# These are numpy's codes for objects, text, bytes, complex numbers, dates and durations.
_NOT_REAL_NUMBERS = "OUScMm"


def type_label(port: Port) -> str:
    """Name the input's type for the user, such as `float32` or `seq(int64)`."""
    element = "string" if port.element == "string" else _NUMPY_NAMES.get(port.element, port.element)
    if port.container == "map":
        return f"map({port.key},{element})"
    if port.container == "seq":
        return f"seq({element})"
    return element


def cast(values: Array, element: str) -> Array | Packed:
    """Cast to one of the runtime's element types. A type that numpy lacks, such as bfloat16, comes back as its bits."""
    if element in _TYPES_IN_NUMPY:
        return np.asarray(values).astype(_NUMPY_NAMES.get(element, element), copy=False)
    from onnx import helper  # It is slow to import, and only these rare types need it.

    code = int(proto.TensorProto.DataType.Value(element.upper()))
    typed = np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(code))
    bits = typed.view(f"u{typed.itemsize}").copy()
    width = proto.bits_of(element)
    if width < 8:
        # The runtime takes the shape from the array, and reads tightly packed values from its start.
        flat = bits.reshape(-1)
        single_bits = np.unpackbits(flat[:, None], axis=1, count=width, bitorder="little")
        packed = np.packbits(single_bits, bitorder="little")
        flat[: packed.size] = packed
    return Packed(bits, code)


def shape_of(value: Any) -> tuple[int, ...]:
    """Return the shape of a tensor, the shape of a sequence's first element, or the length of a map."""
    if isinstance(value, Packed):
        value = value.bits
    if isinstance(value, list):
        return shape_of(value[0]) if value else ()
    if isinstance(value, dict):
        return (len(value),)
    return tuple(getattr(value, "shape", ()))


def convert(port: Port, value: Any) -> Any:
    """Turn a value that the user gave into what the input takes."""
    if value is None and port.optional:
        return None
    if port.container == "map" and isinstance(value, Mapping):
        return dict(value)
    if port.container == "seq" and isinstance(value, list | tuple):
        return [_to_tensor(port, item) for item in value]
    if port.container == "tensor":
        return _to_tensor(port, value)
    raise OrtPerfError(f"inputs: {port.name!r} is a {type_label(port)}; pass a list for a sequence, a dict for a map.")


def read_npz(path: Path) -> dict[str, Array]:
    try:
        if not zipfile.is_zipfile(path):
            raise ValueError("it is not an .npz archive")
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise OrtPerfError(f"cannot read inputs from {path}: {error}. Save them with numpy.savez.") from None


def _to_tensor(port: Port, value: Any) -> Array | Packed:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise _unfit(port, f"its value is not a regular array ({error})") from None
    if array.ndim == 0 and port.dims == (1,):
        array = array.reshape(1)
    if port.element == "string":
        return _to_strings(port, array)
    if array.dtype.kind in _NOT_REAL_NUMBERS:
        given_type = type(value).__name__ if array.dtype == object else array.dtype.name
        raise _unfit(port, f"it was given {given_type}")
    return _to_numbers(port, array)


def _to_strings(port: Port, array: Array) -> Array:
    strings = []
    for item in array.ravel().tolist():
        if isinstance(item, bytes):
            strings.append(item.decode(errors="replace"))
        elif isinstance(item, str):
            strings.append(item)
        else:
            raise _unfit(port, f"it was given {array.dtype}")
    return np.array(strings, dtype=object).reshape(array.shape)


def _to_numbers(port: Port, array: Array) -> Array | Packed:
    """A float may lose digits, but must not overflow. An integer must stay exactly what it was."""
    with np.errstate(all="ignore"):
        converted = cast(array, port.element)
        if isinstance(converted, Packed) or converted is array:
            return converted
        if port.is_float:
            fits = np.asarray(np.isfinite(converted) == np.isfinite(array))
        else:
            fits = np.asarray(converted == array)
    if not fits.all():
        raise _unfit(port, f"the value {array[~fits].flat[0]} does not fit that type")
    return converted


def _unfit(port: Port, why: str) -> OrtPerfError:
    return OrtPerfError(f"inputs: {port.name!r} takes {type_label(port)}, but {why}.")
