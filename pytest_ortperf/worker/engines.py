"""Keeping apart the TensorRT engines of two sides.

The provider names a cached engine after the model's file and tensors, whatever its weights and attributes. Two sides
with one cache would both run whichever engine was built first.
"""

from __future__ import annotations

import os
from typing import Any


def keep_engines_in(folder: str) -> None:
    """For a cache that the environment turns on."""
    if folder:
        os.environ["ORT_TENSORRT_CACHE_PATH"] = folder


def with_engines_in(folder: str, given: Any) -> Any:
    """`given` is any argument of InferenceSession that may hold a provider's options."""
    if folder and type(given) in (list, tuple):
        return type(given)(with_engines_in(folder, item) for item in given)
    if folder and isinstance(given, dict) and str(given.get("trt_engine_cache_enable")).lower() in ("1", "true"):
        return {**given, "trt_engine_cache_path": folder}
    return given
