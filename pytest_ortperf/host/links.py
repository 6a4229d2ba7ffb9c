"""Links and copies that every user of every system may make."""

import contextlib
import ctypes
import os
import shutil
import stat
import sys

_FICLONE = 0x40049409
_CLONED_FROM_BYTES = 2**20

AnyPath = str | os.PathLike[str]


def link(target: AnyPath, place: AnyPath) -> None:
    """Windows allows symbolic links only with a privilege, so there a folder gets a junction, and a file a copy."""
    if sys.platform != "win32":
        os.symlink(target, place)
    elif os.path.isdir(target):
        import _winapi

        _winapi.CreateJunction(os.fspath(target), os.fspath(place))
    elif os.path.exists(target):
        shutil.copy2(target, place)


def is_a_link(status: os.stat_result) -> bool:
    """By its own mode a junction is a folder, but what lies in it is somebody else's."""
    is_a_junction = getattr(status, "st_reparse_tag", 0) == getattr(stat, "IO_REPARSE_TAG_MOUNT_POINT", 0xA0000003)
    return stat.S_ISLNK(status.st_mode) or is_a_junction


def copy(source: AnyPath, target: AnyPath) -> None:
    """A large file shares its blocks with its copy, where the file system can do that."""
    if os.path.getsize(source) < _CLONED_FROM_BYTES or not _clone(source, target):
        shutil.copyfile(source, target)
    shutil.copymode(source, target)


def _clone(source: AnyPath, target: AnyPath) -> bool:
    if sys.platform == "darwin":
        return not ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(target), 0)
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError), open(source, "rb") as original, open(target, "wb") as clone:
            return not fcntl.ioctl(clone, _FICLONE, original.fileno())
    return False
