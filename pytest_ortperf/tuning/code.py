"""Code to paste. It is written from the very record from which a worker builds the session that is measured."""

from collections.abc import Mapping
from typing import Any

from ..settings import runtime
from ..worker.messages import ModelSpec
from ..worker.options import ENUMS
from .remedies import DISABLED_OPTIMIZERS

_ONLY_FOR_MEASURING = ("session.record_ep_graph_assignment_info",)


def session_code(spec: ModelSpec, model: str) -> list[str]:
    """`model` is an expression for the model."""
    lines = ["options = onnxruntime.SessionOptions()", *option_code(spec.threads, spec.options)]
    for name, size in spec.fixed_dims.items():
        lines.append(f"options.add_free_dimension_override_by_name({literal(name)}, {size})")
    arguments = [model, "options"]
    if any("library" in given for given in spec.providers.values()):
        lines += _plugin_code(spec.providers)
    else:
        providers = [(name, given) if given else name for name, given in spec.providers.items()]
        arguments.append(f"providers={literal(providers)}")
    if disabled := spec.options.get(DISABLED_OPTIMIZERS):
        arguments.append(f"{DISABLED_OPTIMIZERS}={literal(disabled)}")
    lines.append(f"session = onnxruntime.InferenceSession({', '.join(arguments)})")
    if spec.run_options:
        lines.append("run_options = onnxruntime.RunOptions()  # for session.run")
    for key, value in spec.run_options.items():
        lines.append(f"run_options.add_run_config_entry({literal(key)}, {literal(value)})")
    return lines


def option_code(threads: int | None, options: Mapping[str, Any]) -> list[str]:
    """What is done to a SessionOptions named `options`."""
    lines = [] if threads is None else [f"options.intra_op_num_threads = {threads}"]
    for key, value in options.items():
        if key in (DISABLED_OPTIMIZERS, *_ONLY_FOR_MEASURING):
            continue
        if "." in key:
            lines.append(f"options.add_session_config_entry({literal(key)}, {literal(value)})")
        elif key == runtime.LIBRARIES:
            lines += [f"options.register_custom_ops_library({literal(path)})" for path in value]
        elif key in ENUMS:
            lines.append(f"options.{key} = onnxruntime.{ENUMS[key]}.{value}")
        else:
            lines.append(f"options.{key} = {literal(value)}")
    return lines


def call_code(model: str, keywords: Mapping[str, Any]) -> str:
    arguments = [model, *(f"{key}={literal(value)}" for key, value in keywords.items())]
    return f"ortperf({', '.join(arguments)})"


def literal(value: Any) -> str:
    """Like repr, but with the double quotes that formatters want, unless some text has a quote in it."""
    written = repr(value)
    return written if '"' in written else written.replace("'", '"')


def _plugin_code(providers: runtime.Providers) -> list[str]:
    """Where one provider comes from a library, all are added to the options."""
    lines = []
    for name, given in providers.items():
        rest = {key: value for key, value in given.items() if key != "library"}
        if "library" in given:
            wanted = f"device.ep_name.lower() == {literal(name.lower())}"
            if kind := rest.get("device_type"):
                wanted += f" and device.device.type.name == {literal(kind.upper())}"
            lines += [
                f"onnxruntime.register_execution_provider_library({literal(name)}, {literal(given['library'])})",
                f"devices = [device for device in onnxruntime.get_ep_devices() if {wanted}]",
                f"options.add_provider_for_devices(devices[:1], {literal(rest)})",
            ]
        elif name != runtime.CPU:
            lines.append(f"options.add_provider({literal(name)}, {literal(rest)})")
    return lines
