"""Tensors on their way to the page, and back."""

from __future__ import annotations

import base64
from collections.abc import Callable
from typing import Any

import numpy as np

from ..channel import Packed

_FOUR_BITS = {21: "uint4", 22: "int4"}  # The keys are ONNX's numbers for these types.


def to_page(name: str, value: Any, publish: Callable[[bytes], str]) -> dict[str, Any]:
    """Describe an input for page.mjs. `publish` serves its bytes, and returns the address that the page fetches."""
    if isinstance(value, Packed) and value.onnx_type in _FOUR_BITS:
        data = value.bits.tobytes()[: (value.bits.size + 1) // 2]  # Two values are packed into each byte.
        return {"type": _FOUR_BITS[value.onnx_type], "dims": list(value.bits.shape), "url": publish(data)}
    if not isinstance(value, np.ndarray):
        raise TypeError(f"onnxruntime-web takes no sequence, map, bfloat16 or 8-bit float, and input {name!r} is one")
    if value.dtype == object:
        return {"type": "string", "dims": list(value.shape), "strings": value.reshape(-1).tolist()}
    return {"type": value.dtype.name, "dims": list(value.shape), "url": publish(value.tobytes())}


def from_page(output: dict[str, Any]) -> Any:
    """Turn an output that page.mjs has described into an array. Values of four bits stay packed in their bytes."""
    if output["type"] == "string":
        return np.array(output["values"], object).reshape(output["dims"])
    data = base64.b64decode(output["values"])
    if output["type"] in _FOUR_BITS.values():
        return np.frombuffer(data, np.uint8)
    return np.frombuffer(data, output["type"]).reshape(output["dims"])
