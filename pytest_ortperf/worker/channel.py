"""Messages between a worker and its parent: a line of JSON, then the raw bytes of its arrays. No pickle.

numpy is imported only for an array that arrives, so that a side does not have it ahead of the project.
"""

from __future__ import annotations

import dataclasses
import json
import sys
from array import array
from typing import IO, Any, NamedTuple

from . import messages

# Start-up code of an interpreter may print before the worker has moved stdout away.
_MARK = b"\x1eortperf "


class Packed(NamedTuple):
    """A tensor of a type that numpy lacks (bfloat16, 8-bit floats, 4-bit integers), as its bit patterns."""

    bits: Any
    onnx_type: int


def send(stream: IO[bytes], message: Any) -> None:
    arrays: list[Any] = []
    stream.write(_MARK + json.dumps(_flatten(message, arrays)).encode() + b"\n")
    for values in arrays:
        stream.write(values)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    for line in stream:
        if _MARK in line and line.endswith(b"\n"):
            return json.loads(line.partition(_MARK)[2], object_hook=lambda item: _restore(item, stream))
    raise EOFError


def _flatten(value: Any, arrays: list[Any]) -> Any:
    if isinstance(value, Packed):
        return {"packed": [_flatten(value.bits, arrays), value.onnx_type]}
    if dataclasses.is_dataclass(value):
        return {"message": type(value).__name__, "fields": _flatten(vars(value), arrays)}
    if isinstance(value, array):
        arrays.append(value)
        return {"array": value.typecode, "shape": [len(value)]}
    np = sys.modules.get("numpy")
    if np and isinstance(value, np.ndarray):
        if value.dtype.kind in "OUS":
            return {"strings": value.reshape(-1).tolist(), "shape": value.shape}
        arrays.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return {"array": value.dtype.str, "shape": value.shape}
    if isinstance(value, dict):  # as pairs, since the keys of a map may be numbers
        return {"map": [[key, _flatten(item, arrays)] for key, item in value.items()]}
    if isinstance(value, (list, tuple)):
        return [_flatten(item, arrays) for item in value]
    return value.item() if np and isinstance(value, np.generic) else value


def _restore(item: dict[str, Any], stream: Any) -> Any:
    if "map" in item:
        return dict(item["map"])
    if "message" in item:
        return getattr(messages, item["message"])(**item["fields"])
    if "packed" in item:
        return Packed(*item["packed"])
    import numpy as np

    if "strings" in item:
        return np.array(item["strings"], dtype=object).reshape(item["shape"])
    # Read in place: a second copy would count towards the worker's peak memory.
    values = np.empty(item["shape"], np.dtype(item["array"]))
    if values.size and stream.readinto(values.reshape(-1).view(np.uint8).data) != values.nbytes:
        raise EOFError
    return values
