"""Which installed packages a project imports, even if pytest or a plugin has imported them before it."""

from __future__ import annotations

import builtins
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .tree import is_installed

_PROJECT = ""
# The project imports these too, but what they import in turn is not its doing.
_TEST_RUNNER = ("pytest", "_pytest", "pytest_ortperf", "ortperf_worker", "unittest")


class ImportGraph:
    """Its nodes are top-level modules. All that is not installed counts as the project."""

    def __init__(self) -> None:
        self._imports: dict[str, set[str]] = defaultdict(set)
        self._usual_import = builtins.__import__
        imports = self._imports
        usual_import = self._usual_import
        nodes: dict[str, str] = {}

        def noting(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
            if globals and not level:
                importer = globals.get("__name__")
                if importer not in nodes:
                    nodes[importer] = _node_of(globals)
                imports[nodes[importer]].add(name.partition(".")[0])
            return usual_import(name, globals, locals, fromlist, level)

        # By this name the warnings module passes over the frame, as it does over those of the import system.
        noting.__code__ = noting.__code__.replace(co_filename="<importlib._bootstrap, watched>")
        self._noting = noting

    def watch(self) -> None:
        if builtins.__import__ is self._usual_import:
            builtins.__import__ = self._noting

    def pause(self) -> None:
        """Timed calls must not pay for it."""
        if builtins.__import__ is self._noting:
            builtins.__import__ = self._usual_import

    def add(self, module: str) -> None:
        """The project uses it without importing it, as it does a plugin's fixture."""
        self._imports[_PROJECT].add(module.partition(".")[0])

    def reached(self) -> set[str]:
        found = [_PROJECT]
        for node in found:
            found += self._imports[node].difference(found, _TEST_RUNNER)
        return set(found[1:])


def files_of_modules() -> Iterator[tuple[str, str]]:
    for name, module in [*sys.modules.items()]:
        file = vars(module).get("__file__") if is_plain(module) else None
        if isinstance(file, str):
            yield name, file


def is_plain(module: Any) -> bool:
    """A lazy module would import itself on being looked at."""
    return issubclass(type(module), type(sys)) and "Lazy" not in type(module).__name__


def _node_of(names: dict[str, Any]) -> str:
    top = str(names.get("__name__")).partition(".")[0]
    is_foreign = is_installed(str(names.get("__file__"))) or top in sys.stdlib_module_names or top in _TEST_RUNNER
    return top if is_foreign else _PROJECT
