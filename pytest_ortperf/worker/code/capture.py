"""Keeping a model and its feeds, so that the model can be measured by itself after the user's code has ended."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from typing import Any

from ..blobs import own_blob_id
from ..clocks import untimed
from ..messages import SessionUse
from .journal import Journal

_MOST_FEEDS = 4  # of one model, each with other shapes


def digest_if_it_may_vanish(source: Any, spec: Any) -> str:
    """Git's id for a model that is given as bytes, or that lies in the temporary folder. Others are read later."""
    if isinstance(source, bytes):
        return own_blob_id(source)
    if not isinstance(source, str) or not os.path.isfile(source):
        return ""
    path = os.path.realpath(source)
    return own_blob_id(path) if path.startswith(spec.scratch + os.sep) and "-packages" not in path else ""


class Capture:
    def __init__(self, folder: str, journal: Journal) -> None:
        self._folder = folder
        self._journal = journal
        self._shapes: dict[str, set[str]] = {}

    def keep_model(self, use: SessionUse, source: str | bytes) -> None:
        folder = tempfile.mkdtemp(dir=self._folder)
        if isinstance(source, bytes):
            copy = os.path.join(folder, "model.ort" if source[4:8] == b"ORTM" else "model.onnx")
            with open(copy, "wb") as stream:
                stream.write(source)
        else:
            copy = os.path.join(folder, os.path.basename(source))
            shutil.copyfile(source, copy)
            _link_neighbours(source, folder)
        self._journal.note("copy", use.key, copy)

    def keep_feed(self, use: SessionUse, feed: dict[str, Any]) -> None:
        arrays = {name: value for name, value in feed.items() if _is_numeric(value)}
        shapes = repr({name: value.shape for name, value in arrays.items()})
        seen = self._shapes.setdefault(use.key, set())
        if not arrays or shapes in seen or len(seen) >= _MOST_FEEDS:
            return
        seen.add(shapes)
        with untimed(), tempfile.NamedTemporaryFile(dir=self._folder, suffix=".npz", delete=False) as stream:
            sys.modules["numpy"].savez(stream, **arrays)
        self._journal.note("feed", use.key, shapes, stream.name)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, sys.modules["numpy"].ndarray) and value.dtype != object


def _link_neighbours(model: str, folder: str) -> None:
    """One of them may be its external data."""
    for entry in os.scandir(os.path.dirname(model)):
        if entry.is_file() and entry.name.startswith(os.path.splitext(os.path.basename(model))[0]):
            with contextlib.suppress(OSError):
                os.link(os.path.realpath(entry.path), os.path.join(folder, entry.name))
