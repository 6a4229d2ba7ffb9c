"""Compiling is no part of start-up, since one side of a pair may have bytecode that the other lacks."""

from __future__ import annotations

import _imp
import hashlib
import marshal
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from importlib.machinery import SourceFileLoader
from typing import Any

from .tree import Tree


def cache_bytecode(tree: Tree, cache: str, untimed: Callable[[], AbstractContextManager[None]]) -> None:
    """The project's own comes from `cache`, so that both sides find it alike and no tree is written to."""
    loader: Any = SourceFileLoader
    get_code, source_to_code = loader.get_code, loader.source_to_code

    def compiled(*arguments: Any, **keywords: Any) -> Any:
        with untimed():
            return source_to_code(*arguments, **keywords)

    def cached(self: SourceFileLoader, name: str) -> Any:
        if not tree.name_of(path := os.path.abspath(self.path)):
            return get_code(self, name)
        source = self.get_data(path)
        kept = os.path.join(cache, hashlib.sha256(sys.version.encode() + source).hexdigest())
        try:
            code = marshal.loads(self.get_data(kept))
        except (OSError, EOFError, ValueError):
            with untimed():
                code = source_to_code(self, source, path)
                with suppress(OSError), open(kept, "wb") as stream:
                    marshal.dump(code, stream)
        _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
        return code

    loader.get_code, loader.source_to_code = cached, compiled
