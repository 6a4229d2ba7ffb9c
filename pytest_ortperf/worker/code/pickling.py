"""Passing a test's values to a side. Paths into the work tree arrive as paths into that side's own tree."""

from __future__ import annotations

import base64
import io
import os
import pickle
from pathlib import Path, PurePath
from typing import Any

from ..messages import CodeSpec
from .tree import SITES


def moved(path: str, root: str, tree: str) -> str:
    """`path`, led from the work tree at `root` into `tree`. Text that is no path into the project stays as it is."""
    if root == tree or not os.path.isabs(path) or "\0" in path:
        return path
    for spelling in (Path(os.path.normpath(path)), Path(os.path.realpath(path))):
        if spelling.is_relative_to(root) and not spelling.is_relative_to(tree):
            inside = spelling.relative_to(root)
            return path if _is_in_an_environment(inside, root) else str(tree / inside)
    return path


def pickled(value: Any) -> str:
    stream = io.BytesIO()
    _PathPickler(stream).dump(value)
    return base64.b64encode(stream.getvalue()).decode()


def unpickled(text: str, spec: CodeSpec) -> Any:
    class PathUnpickler(pickle.Unpickler):
        def persistent_load(self, marked: tuple[type, bytes]) -> Any:
            kind, path = marked
            return kind(moved(os.fsdecode(path), spec.root, spec.tree))

    return PathUnpickler(io.BytesIO(base64.b64decode(text))).load()


class _PathPickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> tuple[type, bytes] | None:
        is_path = type(value) is str or isinstance(value, PurePath)
        return (type(value), os.fsencode(value)) if is_path and os.path.isabs(value) else None


def _is_in_an_environment(inside: Path, root: str) -> bool:
    if any(name in SITES for name in inside.parts):
        return True
    return any(os.path.exists(root / folder / "pyvenv.cfg") for folder in (inside, *inside.parents) if folder.name)
