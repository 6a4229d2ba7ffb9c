"""Digests of what a test gives its pipeline. They are the same in every clone and under every Python."""

import ast
import copyreg
import hashlib
import inspect
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from ...host.git import own_blob_id, own_blob_id_of

_DEEPEST = 12


def factory_digest(factory: Any, in_a_test: bool) -> str:
    """Of its code and of what that names in its module. Outside a test, the old side has its own, so only its name."""
    words = [factory.__qualname__]
    if in_a_test:
        statements = ast.parse(Path(str(inspect.getsourcefile(sys.modules[factory.__module__]))).read_bytes()).body
        wanted = {factory.__qualname__.partition(".")[0]}
        chosen: list[ast.stmt] = []
        while fresh := [each for each in statements if each not in chosen and wanted & _defined(each)]:
            chosen += fresh
            wanted |= {node.id for each in fresh for node in ast.walk(each) if isinstance(node, ast.Name)}
        words = [word for each in statements if each in chosen for word in _words(each) if word != repr(words[0])]
    return hashlib.sha256(" ".join(words).encode(errors="replace")).hexdigest()[:12]


def args_digest(args: Any, root: Path, models: Collection[str] = ()) -> str:
    """The `models`, given by their blob ids, are compared by themselves, and so are left out here."""
    digest = hashlib.sha256()
    for piece in _pieces(args, root, 0):
        blob = own_blob_id_of(piece) if models and isinstance(piece, bytes) else piece
        if isinstance(blob, str) and blob in models:
            continue
        digest.update(piece if isinstance(piece, bytes) else ascii(piece).encode())
    return digest.hexdigest()[:12]


def _defined(statement: ast.stmt) -> set[str]:
    """Imports are left out: they follow where code lives, not what the factory does."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _words(node: ast.AST) -> Iterator[str]:
    """Without layout, comments, doc strings and annotations. ast.dump differs between versions of Python."""
    is_a_doc_string = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if is_a_doc_string or isinstance(node, ast.Import | ast.ImportFrom):
        return
    yield type(node).__name__
    for name, value in ast.iter_fields(node):
        if name in ("annotation", "returns"):
            continue
        items = value if isinstance(value, list) else [value]
        for item in items:
            if isinstance(item, ast.AST):
                yield from _words(item)
            elif item is not None:
                yield repr(item)


def _pieces(value: Any, root: Path, depth: int) -> Iterator[Any]:
    if isinstance(value, str | PurePath) and os.path.isabs(value) and os.path.exists(value):
        path = Path(value).resolve()
        # In the project the old side gets its own file. Elsewhere, such as in a temporary folder, names mean nothing.
        yield path.relative_to(root).as_posix() if path.is_relative_to(root) else path.is_file() and own_blob_id(path)
    elif isinstance(value, PurePath):
        yield "a path" if value.is_absolute() else value.as_posix()
    elif value is None or isinstance(value, str | bytes | int | float | complex):
        yield value.item() if isinstance(value, np.generic) else value
    elif isinstance(value, np.ndarray | np.generic):
        yield value.dtype.str, value.shape
        yield from _pieces(value.tolist(), root, depth + 1) if value.dtype == object else [value.tobytes()]
    elif isinstance(value, set | frozenset):
        yield sorted(args_digest(item, root) for item in value)
    elif hasattr(value, "__qualname__") or depth > _DEEPEST:
        yield getattr(value, "__qualname__", "")
    elif isinstance(value, Mapping | list | tuple):
        yield len(value)
        items = value.items() if isinstance(value, Mapping) else value
        for item in items:
            yield from _pieces(item, root, depth + 1)
    else:  # as pickle takes it apart
        reducer: Any = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        parts = [reduced] if isinstance(reduced, str) else reduced[1:]
        yield from _pieces([list(part) if isinstance(part, Iterator) else part for part in parts], root, depth + 1)
