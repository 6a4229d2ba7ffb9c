"""Taking the project's code from one tree, however the project was installed."""

from __future__ import annotations

import hashlib
import marshal
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path, PurePath
from typing import Any

from ..messages import CodeSpec

_WORKER = os.path.dirname(os.path.dirname(__file__))


class Tree:
    def __init__(self, spec: CodeSpec, untimed: Callable[[], AbstractContextManager[None]]) -> None:
        self._spec, self._untimed = spec, untimed
        self._old = spec.tree != spec.root

    def within(self, path: str, top: str) -> str | None:
        """The path relative to `top`, unless it lies elsewhere or in an environment."""
        if not path.startswith(top + os.sep) or {"site-packages", "dist-packages"} & set(PurePath(path).parts):
            return "." if path == top else None
        prefixes = (prefix + os.sep for prefix in (sys.prefix, sys.base_prefix) if prefix.startswith(top + os.sep))
        return None if path.startswith(tuple(prefixes)) else path[len(top) + 1 :].replace(os.sep, "/")

    def name_of(self, path: str) -> str | None:
        """The name within the project of a file that is its own."""
        for package, home in self._spec.homes.items() if not self._old else ():
            if f"site-packages{os.sep}{package}" in path:
                return PurePath(home, path.rpartition(f"site-packages{os.sep}")[2]).as_posix()
        return None if path.startswith(_WORKER) else self.within(path, self._spec.tree)

    def moved(self, value: Any) -> Any:
        """`value`, with any path into today's project led into this tree."""
        if type(value) in (list, tuple):
            return type(value)(map(self.moved, value))
        if type(value) is dict:
            return {key: self.moved(item) for key, item in value.items()}
        if not self._old or not isinstance(value, (str, PurePath)) or not os.path.isabs(value):
            return value
        inside = self.within(os.path.realpath(value), self._spec.root)
        return value if inside is None else type(value)(os.path.normpath(os.path.join(self._spec.tree, inside)))

    def enter(self) -> None:
        sys.path[:] = self.moved([*self._spec.paths, *sys.path])
        sys.meta_path.insert(0, self)
        folder = self.moved(self._spec.folder)
        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)
        if self._old:  # for child processes
            homes = [os.path.join(self._spec.tree, home) for home in self._spec.homes.values()]
            own = [path for path in sys.path if self.within(path, self._spec.tree)]
            given = self.moved(os.environ.get("PYTHONPATH", "").split(os.pathsep))
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*homes, *own, *given]))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        found = next((spec for finder in finders if (spec := finder.find_spec(name, path, target))), None)
        if self._old and found:
            found = self._old_spec(name, found)
        if found and type(found.loader) is SourceFileLoader and self.within(found.loader.path, self._spec.tree):
            found.loader = self.loader(name, found.loader.path)
        return found

    def loader(self, name: str, path: str) -> SourceFileLoader:
        tree = self

        class Loader(SourceFileLoader):
            def get_code(self, fullname: str) -> Any:
                return tree._code(path)

        return Loader(name, path)

    def _old_spec(self, name: str, found: ModuleSpec) -> ModuleSpec:
        places = list(found.submodule_search_locations or ())
        if name in self._spec.homes:
            old = PathFinder.find_spec(name, [os.path.join(self._spec.tree, self._spec.homes[name])])
            if old and old.origin and old.submodule_search_locations is not None:
                old.submodule_search_locations += places  # for what only a build makes
        elif found.has_location and found.origin and self.moved(found.origin) != found.origin:
            if self.within(found.origin, self._spec.tree):  # a link to an ignored file
                return found
            # An editable install has led to today's tree.
            folder = Path(self.moved(found.origin)).parents[bool(places)]
            old = PathFinder.find_spec(name, [str(folder)])
        else:
            if not found.has_location and places != self.moved(places):  # a namespace package
                found.submodule_search_locations = self.moved(places)
            return found
        if old is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return old

    def _code(self, path: str) -> Any:
        """Bytecode from the measurement's own cache, so that both sides find it alike and no tree is written to."""
        source = Path(path).read_bytes()
        cached = Path(self._spec.scratch, hashlib.sha256(f"{sys.version}{path}".encode() + source).hexdigest())
        with suppress(OSError, EOFError, ValueError):
            return marshal.loads(cached.read_bytes())
        with self._untimed():
            code = compile(source, path, "exec", dont_inherit=True)
            with suppress(OSError):
                cached.write_bytes(marshal.dumps(code))
        return code
