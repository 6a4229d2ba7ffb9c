"""Checks on the runtime that a worker found: its package, its providers and the config keys it knows."""

import functools
import mmap
import re
from pathlib import Path
from typing import Any

from ..errors import OrtPerfError, nearest
from ..settings.runtime import CPU
from .setup import Runtime, Setup

_PACKAGES = {"CUDA": "gpu", "Tensorrt": "gpu", "Dml": "directml", "OpenVINO": "openvino", "QNN": "qnn"}


def runtime_of(hello: dict[str, Any]) -> Runtime:
    installed = hello["installed"]
    package = hello["package"] or (installed[0] if len(installed) == 1 else "onnxruntime")
    return Runtime(package, hello["version"])


def missing_providers(setup: Setup, hello: dict[str, Any]) -> dict[str, str]:
    """Why each provider that this runtime lacks is missing."""
    reasons = {}
    for name, settings in setup.providers.items():
        if name in hello["providers"] or "library" in settings:
            continue
        flavour = _PACKAGES.get(name.removesuffix("ExecutionProvider"))
        package = f"onnxruntime-{flavour}"
        text = f"{name} is not in {runtime_of(hello)}, which has {', '.join(hello['providers'])}."
        if package in hello["installed"] and len(hello["installed"]) > 1:
            text += (
                f" {' and '.join(hello['installed'])} are installed together, and one has overwritten the other's"
                f" files. Run: pip uninstall -y {' '.join(hello['installed'])} && pip install {package}"
            )
        elif flavour:
            text += f" Install {package} in an environment of its own, and name that with python= or --ortperf-python."
        reasons[name] = text
    return reasons


def without(setup: Setup, missing: dict[str, str]) -> dict[str, dict[str, str]]:
    return {name: settings for name, settings in setup.providers.items() if name not in missing} or {CPU: {}}


def check_config_keys(keys: list[str], folder: str) -> list[str]:
    """The runtime accepts any config key in silence, so look for each in its binary. Returns notes."""
    notes = []
    for key in keys:
        if "." not in key or key.startswith("ep.") or not (known := _config_keys(folder)) or key in known:
            continue  # providers make up their `ep.` keys as they run
        if match := nearest(key, known, cutoff=0.9):
            raise OrtPerfError(f"options: this runtime does not know the config key {key!r}; did you mean {match!r}?")
        notes.append(f"this runtime does not seem to know the config key {key!r}, and would ignore it")
    return notes


@functools.cache
def _config_keys(folder: str) -> frozenset[str]:
    found: set[bytes] = set()
    for binary in Path(folder, "capi").glob("onnxruntime_pybind11_state*"):
        if binary.suffix in (".so", ".pyd"):
            with binary.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                for prefix in (rb"session", rb"optimization", rb"mlas"):
                    found.update(re.findall(prefix + rb"\.[a-z0-9_.]+(?=\0)", data))
    return frozenset(key.decode() for key in found)
