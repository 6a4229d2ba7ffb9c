"""Getting other releases of the runtime, for each kind of back end."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ..worker.messages import Hello
from .browser import BrowserBackend
from .fetch import fetch_runtime, fetch_web_runtime, list_releases, releases_of
from .protocol import Backend
from .python import PythonBackend


class Installer(Protocol):
    def releases(self, package: str) -> list[str]:
        """Those of the runtime that can be fetched."""

    def backend_with(self, package: str, version: str, today: Hello) -> Backend:
        """Its back end with that release of the runtime, which is fetched if need be."""


@dataclass(frozen=True)
class PipInstaller:
    backend: PythonBackend

    def releases(self, package: str) -> list[str]:
        return releases_of(package, self.backend.python)

    def backend_with(self, package: str, version: str, today: Hello) -> Backend:
        folder = fetch_runtime(package, version, self.backend.python, today)
        return replace(self.backend, runtime_folders=(str(folder),))


@dataclass(frozen=True)
class NpmInstaller:
    backend: BrowserBackend

    def releases(self, package: str) -> list[str]:
        return list_releases([shutil.which("npm") or "npm", "view", package, "versions", "--json"])

    def backend_with(self, package: str, version: str, today: Hello) -> Backend:
        return replace(self.backend, runtime=str(fetch_web_runtime(package, version)))


INSTALLERS: dict[type, Callable[[Any], Installer]] = {PythonBackend: PipInstaller, BrowserBackend: NpmInstaller}


def installer_for(backend: Backend) -> Installer:
    return INSTALLERS[type(backend)](backend)
