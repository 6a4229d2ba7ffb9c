"""Our settings as onnxruntime-web takes them. What it would ignore in silence is refused."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..errors import OrtPerfError, unknown_name
from ..settings import values
from ..settings.runtime import CPU, Providers, short_name
from ..settings.setup import Setup
from ..worker.messages import ModelSpec, WebSpec

# These are the web runtime's names for the session options that it has, and for the members of their enums.
SESSION_OPTIONS = {
    "graph_optimization_level": "graphOptimizationLevel",
    "execution_mode": "executionMode",
    "enable_cpu_mem_arena": "enableCpuMemArena",
    "enable_mem_pattern": "enableMemPattern",
    "enable_profiling": "enableProfiling",
    "log_severity_level": "logSeverityLevel",
    "log_verbosity_level": "logVerbosityLevel",
    "logid": "logId",
}
_MEMBERS = {
    "ORT_DISABLE_ALL": "disabled",
    "ORT_ENABLE_BASIC": "basic",
    "ORT_ENABLE_EXTENDED": "extended",
    "ORT_ENABLE_LAYOUT": "layout",
    "ORT_ENABLE_ALL": "all",
    "ORT_SEQUENTIAL": "sequential",
    "ORT_PARALLEL": "parallel",
}


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(value: str) -> str:
        if value not in choices:
            raise ValueError(unknown_name("value", value, choices))
        return value

    return parse


def _node_names(text: str) -> list[str]:
    """Provider options are kept as text, so a list of names arrives as Python has written it."""
    if not text.startswith("["):
        return [text]
    names: list[str] = json.loads(text.replace("'", '"'))
    return names


_CACHE_MODE = _one_of("disabled", "lazyRelease", "simple", "bucket")
# For each provider, this has its options and the function that parses each.
PROVIDER_OPTIONS: dict[str, dict[str, Callable[[str], Any]]] = {
    "wasm": {},
    "webgpu": {
        "preferredLayout": _one_of("NCHW", "NHWC"),
        "validationMode": _one_of("disabled", "wgpuOnly", "basic", "full"),
        "forceCpuNodeNames": _node_names,
        "enableMatmulFp32Accumulation": values.flag,
        "storageBufferCacheMode": _CACHE_MODE,
        "uniformBufferCacheMode": _CACHE_MODE,
        "queryResolveBufferCacheMode": _CACHE_MODE,
        "defaultBufferCacheMode": _CACHE_MODE,
    },
    "webnn": {
        "deviceType": _one_of("cpu", "gpu", "npu"),
        "powerPreference": _one_of("default", "low-power", "high-performance"),
    },
}


def web_name(provider: str) -> str:
    return "wasm" if provider == CPU else short_name(provider)


def require_fit_for_web(setup: Setup) -> None:
    _execution_providers(setup.providers)  # This raises for an unknown provider, option or value.
    for key in setup.options:
        if not _is_config_entry(key) and key not in SESSION_OPTIONS:
            raise OrtPerfError(f"options: onnxruntime-web has no {key}. Leave it out in a browser.")
    on_webgpu = web_name(setup.provider) == "webgpu"
    if on_webgpu and setup.options.get("enable_mem_pattern"):
        raise OrtPerfError("options: under webgpu, onnxruntime-web turns enable_mem_pattern off. Leave it out.")
    if setup.io_binding and not on_webgpu:
        raise OrtPerfError("in a browser, io_binding keeps tensors in GPU buffers, which needs the webgpu provider.")


def web_spec(spec: ModelSpec) -> WebSpec:
    folder = Path(spec.path).parent
    return WebSpec(
        path=spec.path,
        external={Path(path).relative_to(folder).as_posix(): path for path in spec.external},
        options=_session_options(spec),
        bound=spec.io_binding,
        trace=spec.options.get("profile_file_prefix", ""),
        recurrence=spec.recurrence,
        run_options=spec.run_options,
    )


def _session_options(spec: ModelSpec) -> dict[str, Any]:
    """Return the options as InferenceSession.create takes them."""
    options = {
        SESSION_OPTIONS[key]: _MEMBERS.get(value, value)
        for key, value in spec.options.items()
        if key in SESSION_OPTIONS
    }
    options["executionProviders"] = _execution_providers(spec.providers)
    # A page cannot write the optimised model, so the entries about that are left out.
    options["extra"] = {
        key: value for key, value in spec.options.items() if _is_config_entry(key) and "optimized_model" not in key
    }
    options["freeDimensionOverrides"] = spec.fixed_dims
    if spec.io_binding:
        options["preferredOutputLocation"] = "gpu-buffer"
    elif web_name(next(iter(spec.providers))) == "webgpu" and spec.recurrence.feedback:
        # The cache stays on the GPU from token to token, as in transformers.js.
        fed_back = [*spec.recurrence.feedback, *spec.recurrence.kept]
        options["preferredOutputLocation"] = dict.fromkeys(fed_back, "gpu-buffer")
    return options


def _is_config_entry(key: str) -> bool:
    """The runtime's config entries have names such as session.disable_prepacking."""
    return "." in key


def _execution_providers(providers: Providers) -> list[dict[str, Any]]:
    return [_execution_provider(web_name(provider), options) for provider, options in providers.items()]


def _execution_provider(name: str, options: Mapping[str, str]) -> dict[str, Any]:
    if name not in PROVIDER_OPTIONS:
        raise OrtPerfError(f"in a browser: {unknown_name('provider', name, PROVIDER_OPTIONS)}")
    parsers = PROVIDER_OPTIONS[name]
    provider = {"name": name}
    for key, value in options.items():
        if key not in parsers:
            raise OrtPerfError(f"providers: {name}: {unknown_name('option', key, parsers)}")
        try:
            provider[key] = parsers[key](value)
        except ValueError as error:
            raise OrtPerfError(f"providers: {name}: {error}") from None
    return provider
