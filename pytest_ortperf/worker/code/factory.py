"""Reaching the call by calling a factory."""

from __future__ import annotations

import importlib.util
import os
import sys
from dataclasses import replace
from typing import Any

from .. import messages as m
from .pickling import unpickled
from .program import CodeProgram


class FactoryProgram(CodeProgram):
    def _reach_the_call(self) -> m.Compiled:
        target = self._spec.target
        assert isinstance(target, m.Factory)
        factory = _find(replace(target, file=self._moved(target.file)))
        call = self._loop.wait_for(factory(*unpickled(target.args, self._spec)))
        if not callable(call):
            raise TypeError(f"the factory must return the call to time, and it returned {type(call).__name__}")
        return self._ready(call)


def _find(target: m.Factory) -> Any:
    if _is_importable(target):
        __import__(target.module)
    else:  # It was imported in pytest's importlib mode, or it is one conftest.py of several.
        spec: Any = importlib.util.spec_from_file_location(target.module, target.file)
        sys.modules[target.module] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[target.module])
    found: Any = sys.modules[target.module]
    for part in target.function.split("."):
        found = getattr(found, part)
    return found


def _is_importable(target: m.Factory) -> bool:
    """Whether its module's name leads to its file, or to this side's copy of an installed package."""
    try:
        found = importlib.util.find_spec(target.module)
    except ModuleNotFoundError:
        return False
    if found is None or found.origin is None:
        return False
    return "-packages" in target.file or os.path.realpath(found.origin) == os.path.realpath(target.file)
