"""The runtime and its configuration, as plain records."""

from typing import Annotated

import msgspec

from ..results import Record
from ..settings.runtime import CPU, OPENVINO, Providers, short_name

_CPU_PROVIDERS = (CPU, "DnnlExecutionProvider", "XnnpackExecutionProvider", "ACLExecutionProvider")


class Setup(Record, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How the runtime is configured."""

    providers: Annotated[Providers, msgspec.Meta(min_length=1)]
    threads: Annotated[int, msgspec.Meta(ge=0, le=1024)]
    options: dict[str, bool | int | str | list[str]] = {}
    io_binding: bool = False
    static_shapes: bool = False

    @property
    def provider(self) -> str:
        return next(iter(self.providers))

    @property
    def label(self) -> str:
        """What baseline entries are kept by: cpu, cuda, openvino:gpu."""
        device = self.providers[self.provider].get("device_type")
        return short_name(self.provider) + (f":{device.lower()}" if device else "")

    @property
    def on_device(self) -> bool:
        device = self.providers[self.provider].get("device_type", "CPU" if self.provider == OPENVINO else "")
        return self.provider not in _CPU_PROVIDERS and not device.upper().startswith("CPU")

    @property
    def serial(self) -> bool:
        """Whether all the work is done by the calling thread."""
        return self.provider == CPU and self.threads == 1 and self.options.get("execution_mode") != "ORT_PARALLEL"


class Runtime(Record, frozen=True, forbid_unknown_fields=True):
    package: str
    version: str

    def __str__(self) -> str:
        return f"{self.package} {self.version}"
