"""Providers and session options, reduced to plain data that can be stored and sent to a worker."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from ..errors import nearest, unknown_name
from . import values

Providers = dict[str, dict[str, str]]

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
WASM = "WasmExecutionProvider"
WEBNN = "WebNNExecutionProvider"
OPENVINO = "OpenVINOExecutionProvider"
_SUFFIX = "ExecutionProvider"
_PROVIDERS = (
    "ACL Azure CANN CoreML CPU CUDA Dml Dnnl MIGraphX Nnapi NvTensorRTRTX OpenVINO QNN Rknpu ROCM Tensorrt VitisAI "
    "VSINPU Wasm WebGpu WebNN Xnnpack"
)
_FULL_NAMES = {name.lower(): name + _SUFFIX for name in _PROVIDERS.split()}
_FULL_NAMES |= {"directml": "Dml" + _SUFFIX, "trt": "Tensorrt" + _SUFFIX}


def short_name(provider: str) -> str:
    return provider.strip().lower().removesuffix(_SUFFIX.lower())


def providers(value: Any) -> Providers:
    if isinstance(value, str):
        value = value.replace(",", " ").split()
    elif isinstance(value, Mapping):
        value = list(value.items())
    elif _has_options(value):
        value = [value]
    if not isinstance(value, list | tuple) or not value:
        raise ValueError('expected a name such as "cuda", or a list of names and (name, options) pairs')
    return dict(map(_provider, value))


def _has_options(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[1], Mapping)


def _provider(item: Any) -> tuple[str, dict[str, str]]:
    name, given = item if _has_options(item) else (item, {})
    if not isinstance(name, str):
        raise ValueError(f"expected a provider's name, or (name, options), not {item!r}")
    settings = {str(key): _as_text(value) for key, value in given.items()}
    if "library" in settings:  # A plugin names itself.
        return name, settings
    if short_name(name) in _FULL_NAMES:
        return _FULL_NAMES[short_name(name)], settings
    if name.endswith(_SUFFIX) and not nearest(short_name(name), _FULL_NAMES, cutoff=0.8):
        return name, settings  # It is newer than this list, so the runtime decides.
    raise ValueError(unknown_name("provider", name, _FULL_NAMES, listed=0))


def _as_text(value: Any) -> str:
    """The runtime takes a provider's options as text, and nested ones as JSON."""
    return json.dumps(value) if isinstance(value, Mapping) else str(value)


def _member(**members: int) -> Callable[[Any], str]:
    """Accept one of the runtime's enums as a member, its name, its short name or its number."""
    spellings = {str(number): name for name, number in members.items()} | {name.lower(): name for name in members}
    short = {name.lower().removeprefix("ort_").removeprefix("enable_"): name for name in members}
    if "ORT_DISABLE_ALL" in members:
        spellings |= dict.fromkeys(("off", "none", "disable", "disabled"), "ORT_DISABLE_ALL")

    def parse(value: Any) -> str:
        found = (spellings | short).get(str(getattr(value, "name", value)).strip().lower())
        if found is None:
            raise ValueError(unknown_name("value", value, short))
        return found

    return parse


def _texts(value: Any) -> list[str]:
    return list(values.paths(value))


LIBRARIES = "custom_op_libraries"
OPTIONS: dict[str, Callable[[Any], Any]] = {
    "graph_optimization_level": _member(
        ORT_DISABLE_ALL=0, ORT_ENABLE_BASIC=1, ORT_ENABLE_EXTENDED=2, ORT_ENABLE_LAYOUT=3, ORT_ENABLE_ALL=99
    ),
    "execution_mode": _member(ORT_SEQUENTIAL=0, ORT_PARALLEL=1),
    "execution_order": _member(DEFAULT=0, PRIORITY_BASED=1, MEMORY_EFFICIENT=2),
    "enable_cpu_mem_arena": values.flag,
    "enable_mem_pattern": values.flag,
    "enable_mem_reuse": values.flag,
    "use_deterministic_compute": values.flag,
    "intra_op_num_threads": values.whole(0, 1024),
    "inter_op_num_threads": values.whole(0, 1024),
    "log_severity_level": values.whole(0, 4),
    "log_verbosity_level": values.whole(0, 1024),
    "logid": str,
    "optimized_model_filepath": values.path,
    "disabled_optimizers": _texts,
    LIBRARIES: _texts,
}


def option(key: str, value: Any) -> Any:
    if key in ("enable_profiling", "profile_file_prefix"):
        raise ValueError(f"{key} would disturb the timing; use profile=True")
    # A key with a dot is a config entry, whose value the runtime takes as text.
    parse = values.text if "." in key else OPTIONS.get(key)
    if parse is None:
        raise ValueError(unknown_name("option", key, OPTIONS, listed=0))
    try:
        return parse(value)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def options(value: Any) -> dict[str, Any]:
    given = values.by_name(lambda item: item, '{"graph_optimization_level": "basic"}')(value)
    return {key: option(key, item) for key, item in sorted(given.items())}
