"""Everything that decides what a worker runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..files import locate
from ..settings import Settings
from ..settings.runtime import CPU, LIBRARIES, OPENVINO
from ..workload.inputs import Workload
from ..workload.model import Model
from .launch import Launch
from .setup import Setup


@dataclass(frozen=True)
class Job:
    model: Model
    setup: Setup
    settings: Settings
    python: str
    workload: Workload | None = None
    runtime_folder: Path | None = None  # searched before the interpreter's own packages

    def launch(self, environment: Mapping[str, str]) -> Launch:
        return Launch(self.python, self.runtime_folder, environment)

    def spec(self, options: dict[str, Any]) -> dict[str, Any]:
        """The worker's description of the session. The job's own options win over `options`."""
        providers = dict(self.setup.providers)
        if OPENVINO in providers and self.setup.threads and not self.setup.on_device:  # it has a pool of its own
            providers[OPENVINO] = {"num_of_threads": str(self.setup.threads), **providers[OPENVINO]}
        if self.setup.provider != CPU:
            options = {"session.record_ep_graph_assignment_info": "1", **options}
        return {
            "path": str(self.model.path),
            "providers": providers,
            "threads": self.setup.threads,
            "options": options | self.setup.options,
            "io_binding": self.setup.io_binding,
            "fixed_dims": self.workload.dims if self.workload and self.setup.static_shapes else {},
        }


def setup_of(settings: Settings, folders: tuple[Path, ...]) -> Setup:
    options = dict(settings.options)
    threads = options.pop("intra_op_num_threads", settings.threads)
    if LIBRARIES in options:
        options[LIBRARIES] = [str(locate(path, folders, "operator library")) for path in options[LIBRARIES]]
    providers = {name: dict(given) for name, given in settings.providers.items()}
    for given in providers.values():
        if "library" in given:
            given["library"] = str(locate(given["library"], folders, "provider library"))
    return Setup(providers, threads, options, settings.io_binding, settings.static_shapes)
