"""The runtime's Python package, in a fresh interpreter."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from ..errors import OrtPerfError
from ..host.spawn import Launch, interpreter
from ..host.workspace import Workspace
from ..settings import Settings
from ..settings.runtime import WASM, WEBNN, short_name
from ..settings.setup import Setup
from ..worker.messages import Hello
from ..worker.system import SYSTEM
from .fetch import fetch_runtime, releases_of
from .process import ProcessConnection
from .protocol import Connection, Start

_PACKAGES = {"CUDA": "gpu", "Tensorrt": "gpu", "Dml": "directml", "OpenVINO": "openvino"}


@dataclass(frozen=True)
class PythonBackend:
    python: str
    runtime_folders: tuple[str, ...] = ()  # searched before the interpreter's own packages

    own_processes: ClassVar[bool] = True
    compiles_as_it_runs: ClassVar[bool] = False
    collects_garbage: ClassVar[bool] = False

    @staticmethod
    def choose(settings: Settings, folders: tuple[Path, ...]) -> "PythonBackend":
        return PythonBackend(interpreter(settings.python, folders))

    def adapt(self, setup: Setup) -> Setup:
        for name in setup.providers:
            if name in (WASM, WEBNN):
                raise OrtPerfError(f'the provider {short_name(name)} runs in a browser. Add browser="chromium".')
        return setup

    def label(self, setup: Setup) -> str:
        device = setup.providers[setup.provider].get("device_type")
        return short_name(setup.provider) + (f":{device.lower()}" if device else "")

    def start(self, how: Start, timeout: float, space: Workspace) -> Connection:
        forked = how.forked and SYSTEM.forks and not os.environ.get("ORTPERF_NO_FORK")
        return ProcessConnection(Launch(self.python, self.runtime_folders, how.environment, forked), timeout, space)

    def under_interpreter(self, python: str) -> "PythonBackend":
        return PythonBackend(python)

    def releases(self, package: str) -> list[str]:
        return releases_of(package, self.python)

    def backend_with(self, package: str, version: str, today: Hello) -> "PythonBackend":
        folder = fetch_runtime(package, version, self.python, today)
        return replace(self, runtime_folders=(str(folder),))

    def missing_providers(self, setup: Setup, hello: Hello) -> dict[str, str]:
        missing = [name for name, given in setup.providers.items() if "library" not in given]
        return {name: _how_to_get(name, hello) for name in missing if name not in hello.providers}


def _how_to_get(provider: str, hello: Hello) -> str:
    flavour = _PACKAGES.get(provider.removesuffix("ExecutionProvider"))
    package = f"onnxruntime-{flavour}"
    text = f"{provider} is not in {hello.runtime}, which has {', '.join(hello.providers)}."
    if package in hello.installed and len(hello.installed) > 1:
        text += (
            f" {' and '.join(hello.installed)} are installed together, and one has overwritten the other's"
            f" files. Run: pip uninstall -y {' '.join(hello.installed)} && pip install {package}"
        )
    elif provider == "QNNExecutionProvider":
        text += (
            " From version 2, onnxruntime-qnn is a plugin: install it beside onnxruntime, and pass "
            'providers=("QNNExecutionProvider", {"library": onnxruntime_qnn.get_library_path()}).'
        )
    elif flavour:
        text += f" Install {package} in an environment of its own, and name that with python= or --ortperf-python."
    return text
