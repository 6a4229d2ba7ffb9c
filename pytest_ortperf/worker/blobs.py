"""Git's id for some content, worked out without git."""

from __future__ import annotations

import hashlib
import os


def own_blob_id(source: str | os.PathLike[str] | bytes) -> str:
    """Of a file, or of those bytes."""
    size = len(source) if isinstance(source, bytes) else os.path.getsize(source)
    digest = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
    if isinstance(source, bytes):
        digest.update(source)
        return digest.hexdigest()
    with open(source, "rb") as stream:
        while chunk := stream.read(2**16):  # A larger piece would show in a side's memory.
            digest.update(chunk)
    return digest.hexdigest()
