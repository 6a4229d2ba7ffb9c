"""Our settings as onnxruntime-web takes them. What it would ignore in silence is refused."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..errors import OrtPerfError, unknown_name
from ..settings import values
from ..settings.runtime import CPU, short_name
from ..settings.setup import Setup
from ..worker.messages import ModelSpec, WebSpec

_LEVELS = {"ORT_DISABLE_ALL": "disabled"} | {
    f"ORT_ENABLE_{n.upper()}": n for n in ("basic", "extended", "layout", "all")
}
SESSION_OPTIONS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "graph_optimization_level": ("graphOptimizationLevel", _LEVELS.get),
    "execution_mode": ("executionMode", lambda mode: mode.removeprefix("ORT_").lower()),
    "enable_cpu_mem_arena": ("enableCpuMemArena", bool),
    "enable_mem_pattern": ("enableMemPattern", bool),
    "enable_profiling": ("enableProfiling", bool),
    "log_severity_level": ("logSeverityLevel", int),
    "log_verbosity_level": ("logVerbosityLevel", int),
    "logid": ("logId", str),
}


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(value: str) -> str:
        if value not in choices:
            raise ValueError(unknown_name("value", value, choices))
        return value

    return parse


_CACHE_MODE = _one_of("disabled", "lazyRelease", "simple", "bucket")
PROVIDER_OPTIONS: dict[str, dict[str, Callable[[str], Any]]] = {
    "wasm": {},
    "webgpu": {
        "preferredLayout": _one_of("NCHW", "NHWC"),
        "validationMode": _one_of("disabled", "wgpuOnly", "basic", "full"),
        "forceCpuNodeNames": lambda names: json.loads(names.replace("'", '"')) if names.startswith("[") else [names],
        "enableMatmulFp32Accumulation": values.flag,
        **{f"{kind}BufferCacheMode": _CACHE_MODE for kind in ("storage", "uniform", "queryResolve", "default")},
    },
    "webnn": {
        "deviceType": _one_of("cpu", "gpu", "npu"),
        "powerPreference": _one_of("default", "low-power", "high-performance"),
    },
}


def web_name(provider: str) -> str:
    return "wasm" if provider == CPU else short_name(provider)


def require_fit_for_web(setup: Setup) -> None:
    _providers(setup.providers)
    for key in setup.options:
        if "." not in key and key not in SESSION_OPTIONS:
            raise OrtPerfError(f"options: onnxruntime-web has no {key}. Leave it out in a browser.")
    if setup.options.get("enable_mem_pattern") and web_name(setup.provider) == "webgpu":
        raise OrtPerfError("options: under webgpu, onnxruntime-web turns enable_mem_pattern off. Leave it out.")
    if setup.io_binding and web_name(setup.provider) != "webgpu":
        raise OrtPerfError("in a browser, io_binding keeps tensors in GPU buffers, which needs the webgpu provider.")


def web_spec(spec: ModelSpec) -> WebSpec:
    options: dict[str, Any] = {"executionProviders": _providers(spec.providers)}
    options |= {
        name: convert(spec.options[key]) for key, (name, convert) in SESSION_OPTIONS.items() if key in spec.options
    }
    # A page cannot write the optimised model.
    options["extra"] = {
        key: value for key, value in spec.options.items() if "." in key and "optimized_model" not in key
    }
    options["freeDimensionOverrides"] = spec.fixed_dims
    if spec.io_binding:
        options["preferredOutputLocation"] = "gpu-buffer"
    elif web_name(next(iter(spec.providers))) == "webgpu" and spec.recurrence.feedback:
        # The cache stays on the GPU from token to token, as in transformers.js.
        fed_back = [*spec.recurrence.feedback, *spec.recurrence.kept]
        options["preferredOutputLocation"] = dict.fromkeys(fed_back, "gpu-buffer")
    external = {Path(path).relative_to(Path(spec.path).parent).as_posix(): path for path in spec.external}
    on_device, trace = next(iter(spec.providers)) != CPU, spec.options.get("profile_file_prefix", "")
    return WebSpec(spec.path, external, options, spec.io_binding, on_device, trace, spec.recurrence, spec.run_options)


def _providers(providers: Mapping[str, Mapping[str, str]]) -> list[dict[str, Any]]:
    found = []
    for name, given in ((web_name(name), given) for name, given in providers.items()):
        if name not in PROVIDER_OPTIONS:
            raise OrtPerfError(f"in a browser: {unknown_name('provider', name, PROVIDER_OPTIONS)}")
        found.append({"name": name})
        for key, value in given.items():
            try:
                if key not in PROVIDER_OPTIONS[name]:
                    raise ValueError(unknown_name("option", key, PROVIDER_OPTIONS[name]))
                found[-1][key] = PROVIDER_OPTIONS[name][key](value)
            except ValueError as error:
                raise OrtPerfError(f"providers: {name}: {error}") from None
    return found
