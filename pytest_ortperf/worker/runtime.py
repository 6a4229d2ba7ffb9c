"""Building an InferenceSession from a plain description."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable
from typing import Any

import onnxruntime as ort

from .clocks import Stopwatch
from .greeting import describe_this_process
from .messages import Hello, ModelSpec, Taken
from .options import keep_engines_in, set_options, with_engines_in
from .system import SYSTEM

_CPU = "CPUExecutionProvider"
_registered: set[str] = set()


def find_libraries(providers: list[str]) -> None:
    """Those that pip installed lie where the system's loader does not look."""
    if any(name.startswith(("CUDA", "Tensorrt")) for name in providers) and hasattr(ort, "preload_dlls"):
        _preload_from_the_environment()
        ort.preload_dlls()
    if any(name.startswith("OpenVINO") for name in providers):
        SYSTEM.find_openvino()


def _preload_from_the_environment() -> None:
    """The runtime looks for pip's CUDA libraries beside its own file. One that was fetched lies elsewhere."""
    found, own = importlib.util.find_spec("nvidia"), ort.__file__
    sites = [os.path.dirname(folder) for folder in (found and found.submodule_search_locations) or ()]
    if sites and os.path.dirname(os.path.dirname(own)) not in sites:
        ort.__file__ = os.path.join(sites[0], "onnxruntime", "__init__.py")
        try:
            ort.preload_dlls()
        finally:
            ort.__file__ = own


def describe() -> Hello:
    hello = describe_this_process([os.path.dirname(os.path.dirname(ort.__file__))])
    hello.package = getattr(ort, "package_name", None) or hello.package
    hello.version = ort.__version__
    hello.providers = ort.get_available_providers()
    return hello


def create(spec: ModelSpec, loaded: Callable[[Taken | None], None]) -> tuple[Any, Taken]:
    """Return the session and its compile time. `loaded` is called once, with the load time if that can be told.

    The public constructor loads and compiles in one call, through a binding that does so in two. Wrapping the
    binding is this package's only touch on a private part of the runtime.
    """
    options = _session_options(spec)
    keep_engines_in(spec.engines)
    providers = {name: with_engines_in(spec.engines, given) for name, given in spec.providers.items()}
    keywords = _provider_keywords(providers, options)
    binding: Any = getattr(getattr(ort, "capi", None), "_pybind_state", None)
    load: Any = getattr(binding, "InferenceSession", None)
    watches = [Stopwatch()]

    def load_then_pause(*arguments: Any) -> Any:
        binding.InferenceSession = load
        watch = Stopwatch()
        unfinished = load(*arguments)
        loaded(watch.read())
        watches.append(Stopwatch())
        return unfinished

    if load is not None:
        binding.InferenceSession = load_then_pause
    disabled = spec.options.get("disabled_optimizers")
    session = ort.InferenceSession(spec.path, options, disabled_optimizers=disabled, enable_fallback=0, **keywords)
    compiled = watches[-1].read()
    if len(watches) == 1:
        loaded(None)
    session.disable_fallback()
    return session, compiled


def nodes_by_provider(session: Any) -> dict[str, int] | None:
    try:
        parts = session.get_provider_graph_assignment_info()
    except Exception:  # absent before 1.24, and refused unless it was asked for
        return None
    counts: dict[str, int] = {}
    for part in parts:
        counts[part.ep_name] = counts.get(part.ep_name, 0) + len(part.get_nodes())
    return counts or None


def _session_options(spec: ModelSpec) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = spec.threads
    set_options(ort, options, spec.options)
    for name, size in spec.fixed_dims.items():
        options.add_free_dimension_override_by_name(name, size)
    return options


def _provider_keywords(providers: dict[str, dict[str, str]], options: Any) -> dict[str, Any]:
    if not any("library" in settings for settings in providers.values()):
        return {"providers": list(providers), "provider_options": list(providers.values())}
    if not hasattr(ort, "register_execution_provider_library"):
        raise RuntimeError(f"provider libraries need onnxruntime 1.23 or newer, and this is {ort.__version__}")
    for name, settings in providers.items():
        rest = {key: value for key, value in settings.items() if key != "library"}
        if "library" in settings:
            options.add_provider_for_devices([_plugin_device(name, settings["library"], rest)], rest)
        elif name != _CPU:
            options.add_provider(name, rest)
    return {}


def _plugin_device(name: str, library: str, settings: dict[str, str]) -> Any:
    if name not in _registered:
        ort.register_execution_provider_library(name, library)
        _registered.add(name)
    offered = ort.get_ep_devices()
    kind = settings.get("device_type", "").upper()
    for device in offered:
        if device.ep_name.lower() == name.lower() and kind in ("", device.device.type.name):
            return device
    found = ", ".join(f"{device.ep_name} ({device.device.type.name})" for device in offered)
    raise RuntimeError(f"{library} offers no {kind or 'usable'} device for {name}. Devices here: {found}")
