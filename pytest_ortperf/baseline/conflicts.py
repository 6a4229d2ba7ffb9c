"""The two sides of a file with git's conflict markers, and their union."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

from ..host.git import GitError, git
from .schema import Entry, Key

_CONFLICT = re.compile(
    rb"^<{7}[^\n]*\n(.*?)(?:^\|{7}[^\n]*\n.*?)?^={7}\r?\n(.*?)^>{7}[^\n]*\n?", re.MULTILINE | re.DOTALL
)

Entries = Mapping[Key, Entry]


def sides(path: Path, data: bytes) -> tuple[bytes | None, bytes, bytes]:
    """The common ancestor if it is known, ours, and theirs.

    Git's index has them exactly. In the text, lines that merged cleanly may belong to either side.
    """
    with contextlib.suppress(GitError):
        ours, theirs = (git(path.parent, "cat-file", "blob", f":{stage}:./{path.name}") for stage in (2, 3))
        with contextlib.suppress(GitError):
            return git(path.parent, "cat-file", "blob", f":1:./{path.name}"), ours, theirs
        return None, ours, theirs
    return None, _CONFLICT.sub(lambda found: found[1], data), _CONFLICT.sub(lambda found: found[2], data)


def union(base: Entries, ours: Entries, theirs: Entries) -> tuple[dict[Key, Entry], dict[Key, Entry]]:
    """The merged entries, and their version of those that both sides changed."""
    merged, contested = dict[Key, Entry](), dict[Key, Entry]()
    for key in {**ours, **theirs}:
        changed = [side.get(key) for side in (ours, theirs) if side.get(key) != base.get(key)] or [ours[key]]
        if kept := [entry for entry in changed if entry]:
            merged[key] = kept[0]
            contested |= {key: kept[-1]} if kept[-1] != kept[0] else {}
    return merged, contested
