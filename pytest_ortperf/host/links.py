"""Telling links from files, and copying files."""

import os
import shutil
import stat

from .system import HOST
from .system.portable import AnyPath

_CLONED_FROM_BYTES = 2**20


def is_a_link(status: os.stat_result) -> bool:
    """By its own mode a junction is a folder, but what lies in it is somebody else's."""
    is_a_junction = getattr(status, "st_reparse_tag", 0) == getattr(stat, "IO_REPARSE_TAG_MOUNT_POINT", 0xA0000003)
    return stat.S_ISLNK(status.st_mode) or is_a_junction


def copy(source: AnyPath, target: AnyPath) -> None:
    """A large file shares its blocks with its copy, where the file system can do that."""
    if os.path.getsize(source) < _CLONED_FROM_BYTES or not HOST.clone(source, target):
        shutil.copyfile(source, target)
    shutil.copymode(source, target)
