"""Setting a session's options, and those of its providers."""

from __future__ import annotations

import os
from typing import Any

ENUMS = {
    "graph_optimization_level": "GraphOptimizationLevel",
    "execution_mode": "ExecutionMode",
    "execution_order": "ExecutionOrder",
}


def set_options(ort: Any, options: Any, given: dict[str, Any]) -> None:
    for key, value in given.items():
        if "." in key:
            options.add_session_config_entry(key, value)
        elif key == "custom_op_libraries":
            for library in value:
                options.register_custom_ops_library(library)
        elif key != "disabled_optimizers":
            setattr(options, key, getattr(getattr(ort, ENUMS[key]), value) if key in ENUMS else value)


def keep_engines_in(folder: str) -> None:
    """For a cache that the environment turns on.

    TensorRT names a cached engine after the model's file and tensors, whatever its weights and attributes. Two sides
    with one cache would both run whichever engine was built first.
    """
    if folder:
        os.environ["ORT_TENSORRT_CACHE_PATH"] = folder


def with_engines_in(folder: str, given: Any) -> Any:
    """`given` is any argument of InferenceSession that may hold a provider's options."""
    if folder and type(given) in (list, tuple):
        return type(given)(with_engines_in(folder, item) for item in given)
    if folder and isinstance(given, dict) and str(given.get("trt_engine_cache_enable")).lower() in ("1", "true"):
        return {**given, "trt_engine_cache_path": folder}
    return given
