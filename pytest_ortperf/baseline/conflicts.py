"""The two sides of a file with git's conflict markers, and their union."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

from ..host.git import GitError, Repository
from .schema import Entry, Key

# A marker is known by its character. It opens our text, the ancestor's, theirs, or the text that all share.
_MARKER_LINE = re.compile(rb"^(?=<{7}|\|{7}|={7}\r?$|>{7})(.)[^\n]*\n?", re.MULTILINE)
_MARKERS_OF_ONE_CONFLICT = re.compile(rb"<\|?=>")
_OURS = b"<"
_THEIRS = b"="
_SHARED = b">"

Entries = Mapping[Key, Entry]


def versions(path: Path, data: bytes, most_bytes: int) -> tuple[bytes | None, bytes, bytes]:
    """Return the ancestor's version of the file, if that is known, then ours and theirs.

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
        return None, _side(data, _OURS), _side(data, _THEIRS)
    return staged(1), ours, theirs


def _side(data: bytes, wanted: bytes) -> bytes:
    """Return the shared text with one side's text. A file whose markers are out of order is returned as it is."""
    pieces = _MARKER_LINE.split(data)  # Texts and markers alternate.
    markers = pieces[1::2]
    if _MARKERS_OF_ONE_CONFLICT.sub(b"", b"".join(markers)):
        return data
    return b"".join(text for marker, text in zip([_SHARED, *markers], pieces[::2]) if marker in (_SHARED, wanted))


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
        kept = [entry for entry in changed if entry is not None]
        if not kept:  # One side deleted it, and the other left it alone.
            continue
        merged[key] = kept[0]
        if kept[-1] != kept[0]:
            contested[key] = kept[-1]
    return merged, contested
