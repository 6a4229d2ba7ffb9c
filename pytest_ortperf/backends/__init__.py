"""Where a subject runs. A back end gives workers that obey one protocol."""

from collections.abc import Callable
from pathlib import Path

from ..settings import Settings
from .browser import BrowserBackend
from .protocol import Backend
from .python import PythonBackend

# The first that takes the settings is used.
BACKENDS: list[Callable[[Settings, tuple[Path, ...]], Backend | None]] = [BrowserBackend.choose, PythonBackend.choose]


def backend_for(settings: Settings, folders: tuple[Path, ...]) -> Backend:
    return next(backend for choose in BACKENDS if (backend := choose(settings, folders)))
