"""What to paste, to have a gain in one's own code and in the test."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..settings import runtime
from .remedies import Change

_ENUMS = {"graph_optimization_level": "GraphOptimizationLevel", "execution_mode": "ExecutionMode"}


def session_code(given: Mapping[str, Any], fixed_dims: Mapping[str, int], model: str | None) -> list[str]:
    """Python for the settings `given`. Without `model`, only what it does to the options."""
    lines = [f"options.intra_op_num_threads = {given['threads']}"] if "threads" in given else []
    for key, value in given.get("options", {}).items():
        if "." in key:
            lines.append(f"options.add_session_config_entry({_quoted(key)}, {_quoted(value)})")
        elif key == runtime.LIBRARIES:
            lines += [f"options.register_custom_ops_library({_quoted(path)})" for path in value]
        elif key != "disabled_optimizers":
            lines.append(f"options.{key} = " + (f"onnxruntime.{_ENUMS[key]}.{value}" if key in _ENUMS else repr(value)))
    for name, size in fixed_dims.items() if given.get("static_shapes") else ():
        lines.append(f"options.add_free_dimension_override_by_name({_quoted(name)}, {size})")
    if model is None:
        return lines
    providers = f", providers={_quoted(list(runtime.providers(given['providers'])))}" if "providers" in given else ""
    lines = [
        "options = onnxruntime.SessionOptions()",
        *lines,
        f"session = onnxruntime.InferenceSession({_quoted(model)}, options{providers})",
    ]
    if entries := given.get("run_options"):
        lines.append("run_options = onnxruntime.RunOptions()  # for session.run")
        lines += [f"run_options.add_run_config_entry({_quoted(key)}, {_quoted(entries[key])})" for key in entries]
    return lines


def call_code(model: str, keywords: Mapping[str, Any]) -> str:
    return f"ortperf({', '.join([_quoted(model), *(f'{key}={value!r}' for key, value in keywords.items())])})"


def only_new(changes: Sequence[Change]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in (item for change in changes for item in change.settings.items()):
        found[key] = {**found.get(key, {}), **value} if isinstance(value, dict) else value
    return found


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
