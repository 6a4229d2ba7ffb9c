"""The two sides of a file with git's conflict markers, and their union."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

from ..host.git import GitError, Repository
from .schema import Entry, Key

_MARKER = re.compile(rb"^(<{7}|\|{7}|={7}(?=\r?$)|>{7})[^\n]*\n?", re.MULTILINE)
# What may follow each marker. A file with any other order is left as it is.
_NEXT = {b">": b"<", b"<": b"|=", b"|": b"=", b"=": b">"}

Entries = Mapping[Key, Entry]


def sides(path: Path, data: bytes, most: int) -> tuple[bytes | None, bytes, bytes]:
    """The common ancestor if it is known, ours, and theirs.

    Git's index has them exactly. In the text, lines that merged cleanly may belong to either side.
    """
    with contextlib.suppress(GitError):
        ours, theirs = (Repository(path.parent).read(f":{stage}:./{path.name}", most) for stage in (2, 3))
        with contextlib.suppress(GitError):
            return Repository(path.parent).read(f":1:./{path.name}", most), ours, theirs
        return None, ours, theirs
    return None, _side(data, b"<"), _side(data, b"=")


def _side(data: bytes, opener: bytes) -> bytes:
    kept, last, at = bytearray(), b">", 0
    for found in _MARKER.finditer(data):
        if found[1][:1] not in _NEXT[last]:
            return data
        kept += data[at : found.start()] if last in (b">", opener) else b""
        last, at = found[1][:1], found.end()
    return bytes(kept) + data[at:] if last == b">" else data


def union(base: Entries, ours: Entries, theirs: Entries) -> tuple[dict[Key, Entry], dict[Key, Entry]]:
    """The merged entries, and their version of those that both sides changed."""
    merged, contested = dict[Key, Entry](), dict[Key, Entry]()
    for key in {**ours, **theirs}:
        changed = [side.get(key) for side in (ours, theirs) if side.get(key) != base.get(key)] or [ours[key]]
        if kept := [entry for entry in changed if entry]:
            merged[key] = kept[0]
            contested |= {key: kept[-1]} if kept[-1] != kept[0] else {}
    return merged, contested
