"""Taking the project's code from one tree, however the project was installed.

Both sides of a pair take the same steps for a module, or one would start slower.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path, PurePath
from typing import Any

from ..messages import CodeSpec

_WORKER = os.path.dirname(os.path.dirname(__file__))
_SITES = tuple(f"{os.sep}{name}-packages{os.sep}" for name in ("site", "dist"))


class Tree:
    def __init__(self, spec: CodeSpec) -> None:
        self._spec, self.is_old = spec, spec.tree != spec.root
        prefixes = {prefix + os.sep for prefix in (sys.prefix, sys.base_prefix)}
        self._environments = tuple(prefix for prefix in prefixes if prefix.startswith(spec.root + os.sep))

    def within(self, path: str, top: str) -> str | None:
        """The path relative to `top`, unless it lies elsewhere or in an environment."""
        if path == top:
            return "."
        if not path.startswith(top + os.sep) or (path + os.sep).startswith(self._environments):
            return None
        inside = path[len(top) :]
        return None if any(site in inside + os.sep for site in _SITES) else inside[1:].replace(os.sep, "/")

    def name_of(self, path: str) -> str | None:
        """The name within the project of a file that is its own."""
        if name := None if path.startswith(_WORKER) else self.within(path, self._spec.tree):
            return name
        installed = path.partition(_SITES[0])[2].replace(os.sep, "/")
        home = self._spec.homes.get(installed.partition("/")[0].removesuffix(".py"))
        return None if home is None else f"{home}/{installed}".removeprefix("./")

    def moved(self, value: Any) -> Any:
        """`value`, with any path into today's project led into this tree."""
        if type(value) in (list, tuple):
            return type(value)(map(self.moved, value))
        if type(value) is dict:
            return {key: self.moved(item) for key, item in value.items()}
        if not isinstance(value, (str, PurePath)) or not os.path.isabs(value) or "\0" in str(value):
            return value
        path = os.path.normpath(value)
        inside = self.within(path, self._spec.root) or self.within(os.path.realpath(path), self._spec.root)
        if inside is None or not self.is_old or self.within(path, self._spec.tree):
            return value
        return type(value)(os.path.normpath(os.path.join(self._spec.tree, inside)))

    def enter(self) -> None:
        sys.path[:] = self.moved([*self._spec.paths, *sys.path])
        sys.meta_path.insert(0, self)
        folder = self.moved(self._spec.folder)
        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)
        moved = {key: os.pathsep.join(self.moved(value.split(os.pathsep))) for key, value in os.environ.items()}
        if self.is_old:  # also for child processes
            homes = [os.path.join(self._spec.tree, home) for home in self._spec.homes.values()]
            own = [path for path in sys.path if self.within(path, self._spec.tree)]
            moved["PYTHONPATH"] = os.pathsep.join(filter(None, [*homes, *own, *sys.argv[1:], moved.get("PYTHONPATH")]))
        os.environ.update(moved.items() - os.environ.items())

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._spec.hidden:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        found = next((spec for finder in finders if (spec := finder.find_spec(name, path, target))), None)
        if self.is_old and name in self._spec.homes:
            old = _found_in(os.path.join(self._spec.tree, self._spec.homes[name]), name)
            if found and old.origin and old.submodule_search_locations is not None:
                old.submodule_search_locations += found.submodule_search_locations or ()  # for what only a build makes
            return old
        if found is None:
            return None
        places = list(found.submodule_search_locations or ())
        if not (found.has_location and found.origin):
            if places != (moved := self.moved(places)):  # a namespace package
                found.submodule_search_locations = moved
            return found
        searched = os.path.dirname(places[0] if places else found.origin) in (path or sys.path)
        if searched and not self.within(found.origin, self._spec.root):
            return found
        origin = self.moved(found.origin)  # an editable install leads to today's tree
        return found if origin == found.origin else _found_in(str(Path(origin).parents[bool(places)]), name)


def _found_in(folder: str, name: str) -> ModuleSpec:
    if (found := PathFinder.find_spec(name, [folder])) is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return found
