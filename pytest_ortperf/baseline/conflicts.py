"""The two sides of a file with git's conflict markers, and their union."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..host.git import GitError, Repository
from .schema import Entry, Key

_MARKER_LINE = re.compile(rb"^(<{7}|\|{7}|={7}(?=\r?$)|>{7})[^\n]*\n?", re.MULTILINE)
# Each marker is known by its character, and opens one kind of text.
_OURS = b"<"
_ANCESTOR = b"|"
_THEIRS = b"="
_SHARED = b">"
_MAY_FOLLOW = {_SHARED: [_OURS], _OURS: [_ANCESTOR, _THEIRS], _ANCESTOR: [_THEIRS], _THEIRS: [_SHARED]}

Entries = Mapping[Key, Entry]


class Sides(NamedTuple):
    ancestor: bytes | None  # It is None if it is not known.
    ours: bytes
    theirs: bytes


def sides(path: Path, data: bytes, most_bytes: int) -> Sides:
    """Return the versions of the file that are in conflict.

    Git's index has them exactly. The markers are only a fallback, since a line that merged cleanly may belong to
    either side.
    """

    def staged(stage: int) -> bytes | None:
        with contextlib.suppress(GitError):
            return Repository(path.parent).read(f":{stage}:./{path.name}", most_bytes)
        return None

    ours = staged(2)
    theirs = staged(3)
    if ours is None or theirs is None:
        return Sides(ancestor=None, ours=_side(data, _OURS), theirs=_side(data, _THEIRS))
    return Sides(ancestor=staged(1), ours=ours, theirs=theirs)


def _side(data: bytes, wanted: bytes) -> bytes:
    """Return the shared text with one side's text. A file whose markers are out of order is returned as it is."""
    kept = bytearray()
    section = _SHARED
    section_start = 0
    for line in _MARKER_LINE.finditer(data):
        marker = line[1][:1]
        if marker not in _MAY_FOLLOW[section]:
            return data
        if section in (_SHARED, wanted):
            kept += data[section_start : line.start()]
        section = marker
        section_start = line.end()
    if section != _SHARED:
        return data
    return bytes(kept) + data[section_start:]


def union(ancestor: Entries, ours: Entries, theirs: Entries) -> tuple[dict[Key, Entry], dict[Key, Entry]]:
    """Return the merged entries, and their version of each entry that the two sides changed differently.

    A change wins over no change, and over a deletion. Where both sides changed an entry, ours is the merged one.
    """
    merged = {}
    contested = {}
    for key in {**ours, **theirs}:
        changed = [side.get(key) for side in (ours, theirs) if side.get(key) != ancestor.get(key)]
        if not changed:
            merged[key] = ours[key]
            continue
        versions = [entry for entry in changed if entry is not None]
        if not versions:  # One side deleted it, and the other left it alone.
            continue
        merged[key] = versions[0]
        if versions[-1] != versions[0]:
            contested[key] = versions[-1]
    return merged, contested
