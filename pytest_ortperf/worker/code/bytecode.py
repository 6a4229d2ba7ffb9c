"""Compiling is no part of start-up, since one side of a pair may have bytecode that the other lacks."""

from __future__ import annotations

import _imp
import marshal
import os
import sys
from importlib.machinery import SourceFileLoader

from .tree import OwnFiles

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def cache_bytecode(tree: OwnFiles, cache: str) -> None:
    """The project's bytecode comes from `cache`, so that both sides find it alike and no tree is written to."""
    loader: Any = SourceFileLoader
    usual_get_code = loader.get_code

    def get_code(self: SourceFileLoader, name: str) -> Any:
        path = os.path.abspath(self.path)
        if not tree.name_of(path):
            return usual_get_code(self, name)
        source = self.get_data(path)
        digest = _imp.source_hash(sys.flags.optimize, source).hex()
        kept = os.path.join(cache, f"{digest}.{sys.implementation.cache_tag}.pyc")
        try:
            code = marshal.loads(self.get_data(kept))
        except (OSError, EOFError, ValueError):
            code = self.source_to_code(source, path)
            _store(code, kept)
        _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
        return code

    loader.get_code = get_code


def on_the_clock(function: Any) -> Any:
    from ..clocks import timed

    def timed_function(*arguments: Any) -> Any:
        with timed():
            return function(*arguments)

    return timed_function


def time_the_project_s_imports(tree: OwnFiles) -> None:
    """Whenever they happen, and without the compiling."""
    from ..clocks import untimed

    loader: Any = SourceFileLoader
    source_to_code = loader.source_to_code

    def compile_untimed(*arguments: Any, **keywords: Any) -> Any:
        with untimed():
            return source_to_code(*arguments, **keywords)

    def exec_module(self: SourceFileLoader, module: Any) -> None:
        execute = on_the_clock(usual_exec_module) if tree.name_of(self.path) else usual_exec_module
        execute(self, module)

    usual_exec_module = loader.exec_module
    loader.source_to_code = compile_untimed
    loader.exec_module = exec_module


def _store(code: Any, path: str) -> None:
    """Another process may read it meanwhile, so it appears whole."""
    draft = f"{path}.{os.getpid()}.pyc"
    try:
        with open(draft, "wb") as stream:
            marshal.dump(code, stream)
        os.replace(draft, path)
    except OSError:  # It is compiled again next time.
        return
