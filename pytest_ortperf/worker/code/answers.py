"""Turning what a user's call returned into plain data that can be sent and compared."""

from __future__ import annotations

import dataclasses
import enum
import io
from collections.abc import Iterator, Mapping
from typing import Any

_DEEPEST = 12


def plain(value: Any, depth: int = 0) -> Any:
    """What is no data, such as a connection, becomes None."""
    if depth > _DEEPEST:
        return None
    if isinstance(value, enum.Enum):
        return value.name
    if type(value).__module__ == "numpy" and hasattr(value, "item") and not hasattr(value, "__setitem__"):
        return plain(value.item(), depth + 1)
    if isinstance(value, (str, bool, int, float)):
        return value
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="backslashreplace")
    if hasattr(type(value), "__array__"):
        return _array(value, depth)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple, Iterator)) and not isinstance(value, io.IOBase):
        return [plain(item, depth + 1) for item in value]
    return None


def _array(value: Any, depth: int) -> Any:
    import numpy as np

    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):  # A tensor on a device, or one with a gradient, refuses.
        return None
    return array if array.dtype.kind in "fiubU" else plain(array.tolist(), depth + 1)
