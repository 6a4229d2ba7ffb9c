"""Stop ONNX Runtime models from getting slower or bigger unnoticed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .plugin.fixture import OrtPerf
    from .results import Result

__all__ = ["OrtPerf", "Result"]

# Loaded on first use: pytest imports this package in every run, whether or not anything is measured.
_HOMES = {"OrtPerf": ".plugin.fixture", "Result": ".results"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
