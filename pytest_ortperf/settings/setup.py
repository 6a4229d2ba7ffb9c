"""How the runtime is configured, once the settings' paths have been looked up."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..files import locate
from . import Settings
from .runtime import CPU, LIBRARIES, OPENVINO, Providers

_CPU_PROVIDERS = (CPU, "DnnlExecutionProvider", "XnnpackExecutionProvider", "ACLExecutionProvider")
_CAPTURES = ("enable_cuda_graph", "cuda_graph_enable", "enable_graph_capture", "enableGraphCapture")


@dataclass(frozen=True)
class Setup:
    providers: Providers
    threads: int
    options: dict[str, Any] = field(default_factory=dict)
    io_binding: bool = False
    static_shapes: bool = False
    run_options: dict[str, str] = field(default_factory=dict)
    web_bundle: str | None = None  # None in a browser: the smallest that has its provider, as format 2 implies

    @property
    def provider(self) -> str:
        return next(iter(self.providers))

    @property
    def on_device(self) -> bool:
        device = self.providers[self.provider].get("device_type", "CPU" if self.provider == OPENVINO else "")
        return self.provider not in _CPU_PROVIDERS and not device.upper().startswith("CPU")

    @property
    def replays_a_graph(self) -> str | None:
        """The option, if one is on, under which a device repeats the work that it has captured."""
        for options in (self.options, *self.providers.values()):
            for key, value in options.items():
                if key.endswith(_CAPTURES) and str(value).lower() in ("1", "true"):
                    return key
        return None

    @property
    def serial(self) -> bool:
        """Whether all the work is done by the calling thread."""
        return self.provider == CPU and self.threads == 1 and self.options.get("execution_mode") != "ORT_PARALLEL"


def setup_of(settings: Settings, folders: tuple[Path, ...]) -> Setup:
    options = dict(settings.options)
    threads = options.pop("intra_op_num_threads", settings.threads)
    if LIBRARIES in options:
        options[LIBRARIES] = [str(locate(path, folders, "operator library")) for path in options[LIBRARIES]]
    providers = {name: dict(given) for name, given in settings.providers.items()}
    for given in providers.values():
        if "library" in given:
            given["library"] = str(locate(given["library"], folders, "provider library"))
    return Setup(
        providers=providers,
        threads=threads,
        options=options,
        io_binding=settings.io_binding,
        static_shapes=settings.static_shapes,
        run_options=settings.run_options,
        web_bundle=settings.web_bundle if settings.browser else None,
    )
