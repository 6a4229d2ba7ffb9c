"""Turning values into exactly what an input takes, where that loses nothing that matters."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import OrtPerfError
from ..worker.channel import Packed
from . import proto
from .fills import Array
from .signature import Port

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
_IN_NUMPY = {"bool", "float16", *_NUMPY_NAMES} | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def type_label(port: Port) -> str:
    element = "string" if port.element == "string" else _NUMPY_NAMES.get(port.element, port.element)
    if port.container == "map":
        return f"map({port.key},{element})"
    return f"seq({element})" if port.container == "seq" else element


def cast(values: Array, element: str) -> Array | Packed:
    if element in _IN_NUMPY:
        return np.asarray(values).astype(_NUMPY_NAMES.get(element, element), copy=False)
    from onnx import helper  # slow to import, and only these rare types need it

    code = int(proto.TensorProto.DataType.Value(element.upper()))
    typed = np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(code))
    bits = typed.view(f"u{typed.itemsize}").copy()
    width = proto.bits_of(element)
    if width < 8:  # the runtime takes the shape from the array, and packed data from its start
        flat = bits.reshape(-1)
        packed = np.packbits(np.unpackbits(flat[:, None], axis=1, count=width, bitorder="little"), bitorder="little")
        flat[: packed.size] = packed
    return Packed(bits, code)


def shape_of(value: Any) -> tuple[int, ...]:
    """Of a tensor, or of a sequence's first element."""
    if isinstance(value, Packed):
        value = value.bits
    if isinstance(value, list):
        return shape_of(value[0]) if value else ()
    return (len(value),) if isinstance(value, dict) else tuple(getattr(value, "shape", ()))


def convert(port: Port, value: Any) -> Any:
    if value is None and port.optional:
        return None
    if port.container == "map" and isinstance(value, Mapping):
        return dict(value)
    if port.container == "seq" and isinstance(value, list | tuple):
        return [_tensor(port, item) for item in value]
    if port.container == "tensor":
        return _tensor(port, value)
    raise OrtPerfError(f"inputs: {port.name!r} is a {type_label(port)}; pass a list for a sequence, a dict for a map.")


def read_npz(path: Path) -> dict[str, Array]:
    try:
        if not zipfile.is_zipfile(path):
            raise ValueError("it is not an .npz archive")
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise OrtPerfError(f"cannot read inputs from {path}: {error}. Save them with numpy.savez.") from None


def _tensor(port: Port, value: Any) -> Array | Packed:
    def refuse(why: str) -> OrtPerfError:
        return OrtPerfError(f"inputs: {port.name!r} takes {type_label(port)}, but {why}.")

    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise refuse(f"its value is not a regular array ({error})") from None
    if array.ndim == 0 and port.dims == (1,):
        array = array.reshape(1)
    if port.element == "string":
        items = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.ravel().tolist()]
        if not all(isinstance(item, str) for item in items):
            raise refuse(f"it was given {array.dtype}")
        return np.array(items, dtype=object).reshape(array.shape)
    if array.dtype.kind in "OUScMm":
        raise refuse(f"it was given {type(value).__name__ if array.dtype == object else array.dtype.name}")
    with np.errstate(all="ignore"):
        converted = cast(array, port.element)
        if isinstance(converted, Packed) or converted is array:
            return converted
        kept = np.isfinite(converted) == np.isfinite(array) if port.is_float else converted == array
    if not np.all(kept):
        raise refuse(f"the value {array[~np.asarray(kept)].flat[0]} does not fit that type")
    return converted
