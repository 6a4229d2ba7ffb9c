"""Telling the project's own files from those of its environment."""

from __future__ import annotations

import os
import sys

_WORKER = os.path.dirname(os.path.dirname(__file__))
MODEL_SUFFIXES = (".onnx", ".ort")
SITES = ("site-packages", "dist-packages")
_SITES_IN_A_PATH = [f"{os.sep}{name}{os.sep}" for name in SITES]


def is_installed(path: str) -> bool:
    return any(site in path for site in _SITES_IN_A_PATH)


def is_a_python_environment(folder: str | os.PathLike[str]) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))


def moved(path: str, root: str, tree: str) -> str:
    """`path`, led from the folder `root` into `tree`. Text that is no path into the project stays as it is."""
    if not os.path.isabs(path) or "\0" in path:
        return path
    for spelling in (os.path.normpath(path), os.path.realpath(path)):
        # On Windows a path may come with this prefix.
        spelling = spelling.removeprefix("\\\\?\\")
        if _is_within(spelling, root) and not _is_within(spelling, tree):
            return path if is_in_an_environment(spelling, root) else tree + spelling[len(root) :]
    return path


def _is_within(path: str, folder: str) -> bool:
    return os.path.normcase(path + os.sep).startswith(os.path.normcase(folder + os.sep))


def is_in_an_environment(path: str, root: str) -> bool:
    while len(path) > len(root):
        if os.path.basename(path) in SITES or is_a_python_environment(path):
            return True
        path = os.path.dirname(path)
    return False


class OwnFiles:
    """`folder` holds this side's code. `package_paths` gives the place in it of each installed package of its own."""

    def __init__(self, folder: str, package_paths: dict[str, str]) -> None:
        self._folder = folder + os.sep
        self._package_paths = package_paths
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
        for package, in_tree in self._package_paths.items():
            if installed == package or installed.startswith(f"{package}/"):
                return in_tree + installed.removeprefix(package)
        return None
