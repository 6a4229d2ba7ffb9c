"""Telling the project's own files from those of its environment."""

from __future__ import annotations

import os
import sys

_WORKER = os.path.dirname(os.path.dirname(__file__))
SITES = ("site-packages", "dist-packages")
_SITES_IN_A_PATH = [f"{os.sep}{name}{os.sep}" for name in SITES]


class Tree:
    """`folder` holds this side's code. `homes` gives the place in it of each package that is installed from it."""

    def __init__(self, folder: str, homes: dict[str, str]) -> None:
        self._folder = folder + os.sep
        self._homes = homes
        prefixes = (sys.prefix + os.sep, sys.base_prefix + os.sep)
        self._foreign = (_WORKER, *(prefix for prefix in prefixes if prefix.startswith(self._folder)))

    def name_of(self, path: str) -> str | None:
        """The name within the project of a file that is its own."""
        for site in _SITES_IN_A_PATH:
            if site in path:
                return self._name_of_installed(path.partition(site)[2].replace(os.sep, "/"))
        if not path.startswith(self._folder) or path.startswith(self._foreign):
            return None
        return path.removeprefix(self._folder).replace(os.sep, "/")

    def _name_of_installed(self, installed: str) -> str | None:
        for package, home in self._homes.items():
            if installed == package or installed.startswith(f"{package}/"):
                return home + installed.removeprefix(package)
        return None
