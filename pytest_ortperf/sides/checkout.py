"""A folder that holds a side's files, and tells which of them were used."""

import contextlib
import os
import stat
import time
from pathlib import Path

from ..host.links import copy, is_a_link
from ..host.system import HOST
from ..worker.code.tree import moved
from .layout import Layout, Placed

Stamp = tuple[int, int, int]  # By this a file is known not to have been changed.


class Checkout:
    """One folder serves one process after another. Filling it again writes only what differs."""

    def __init__(self, folder: Path, root: Path) -> None:
        self.folder = folder
        self._root = root
        self._placed: dict[str, tuple[Placed, Stamp]] = {}
        self._unused: list[str] = []
        self._used: list[str] = []
        folder.mkdir(parents=True)

    def fill(self, layout: Layout) -> None:
        """Hold `layout`, and nothing else."""
        self._clear(str(self.folder), "", layout)
        self._placed = {}
        real_folders = {""}
        for name, placed in layout.items():
            self._put(name, placed, real_folders)
        for name, placed in layout.items():
            if name not in self._placed:  # Windows can make a link only when its target is there.
                self._put(name, placed, real_folders)
        self._unused = list(self._placed)
        self._used = []

    def used(self) -> list[str]:
        """The names of the files that any process has read since it was filled, by their time of access."""
        unused: list[str] = []
        for name in self._unused:
            with contextlib.suppress(OSError):
                was_read = os.lstat(os.path.join(self.folder, name)).st_atime_ns > 0
                (self._used if was_read else unused).append(name)
        self._unused = unused
        return self._used

    def made(self) -> list[str]:
        """The names of the files that have come or changed since it was filled."""
        found = []
        folders = [""]
        for prefix in folders:
            for entry in os.scandir(self.folder / prefix):
                status = os.lstat(entry.path)
                name = prefix + entry.name
                if stat.S_ISDIR(status.st_mode) and not is_a_link(status):
                    folders.append(f"{name}/")
                elif name not in self._placed or self._placed[name][1] != _stamp(status):
                    found.append(name)
        return found

    def _clear(self, folder: str, prefix: str, layout: Layout) -> None:
        os.chmod(folder, 0o755)  # The code may have locked it.
        for entry in list(os.scandir(folder)):
            name = prefix + entry.name
            status = os.lstat(entry.path)
            if stat.S_ISDIR(status.st_mode) and not is_a_link(status):
                self._clear(entry.path, f"{name}/", layout)
                if not os.listdir(entry.path):
                    os.rmdir(entry.path)
            elif self._placed.get(name) != (layout.get(name), _stamp(status)):
                _remove(entry.path, status)

    def _put(self, name: str, placed: Placed, real_folders: set[str]) -> None:
        target = os.path.join(self.folder, name)
        with contextlib.suppress(FileNotFoundError):  # The user's own run may have removed its source.
            if not self._make_folder(name.rpartition("/")[0], real_folders):
                return
            if not os.path.lexists(target):
                self._place(placed, name, target)
            status = os.lstat(target)
            if is_a_link(status) or not stat.S_ISDIR(status.st_mode):
                self._placed[name] = placed, _stamp(status)
                _forget_its_use(target, status)

    def _make_folder(self, name: str, real_folders: set[str]) -> bool:
        """Not if a link is on the way to it, since a write would then land outside the checkout."""
        if name in real_folders:
            return True
        path = os.path.join(self.folder, name)
        if not self._make_folder(name.rpartition("/")[0], real_folders):
            return False
        with contextlib.suppress(FileExistsError):
            os.mkdir(path)
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode) and not is_a_link(status):
            real_folders.add(name)
        return name in real_folders

    def _place(self, placed: Placed, name: str, target: str) -> None:
        status = os.lstat(placed.source)
        if is_a_link(status):  # It leads where it would from the work tree: into the checkout, or to the same outside.
            leads_to = os.path.join(os.path.dirname(self._root / name), HOST.read_link(placed.source))
            HOST.link(moved(os.path.normpath(leads_to), str(self._root), str(self.folder)), target)
        elif placed.is_linked:
            HOST.link(placed.source, target)
        elif stat.S_ISDIR(status.st_mode):
            os.mkdir(target)
        else:
            copy(placed.source, target)
            os.utime(target, ns=(0, time.time_ns() if placed.is_new else status.st_mtime_ns))


def tells_what_is_read(folder: Path) -> bool:
    """A file system may be mounted so that it keeps no times of access."""
    probe = folder / "probe"
    probe.write_bytes(b"?")
    _forget_its_use(str(probe), probe.stat())
    probe.read_bytes()
    return probe.stat().st_atime_ns > 0


def _forget_its_use(path: str, status: os.stat_result) -> None:
    if status.st_atime_ns and os.utime in os.supports_follow_symlinks:
        os.utime(path, ns=(0, status.st_mtime_ns), follow_symlinks=False)
    elif status.st_atime_ns and not is_a_link(status):
        os.utime(path, ns=(0, status.st_mtime_ns))


def _remove(path: str, status: os.stat_result) -> None:
    if not is_a_link(status) and not status.st_mode & stat.S_IWRITE:  # Windows would refuse.
        os.chmod(path, stat.S_IWRITE)
    os.unlink(path)


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns, stat.S_IMODE(status.st_mode)
