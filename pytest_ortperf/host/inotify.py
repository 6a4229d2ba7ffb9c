"""Which files of a folder any process opens or runs, native ones too. Only Linux tells."""

import contextlib
import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

_CLOSE_WRITE = 0x8
_OPEN = 0x20
_MOVED_TO = 0x80
_IS_A_FOLDER = 0x40000000
_EVENT = struct.Struct("iIII")  # the watch, what happened, a cookie, and the length of the name that follows
_READ_INTERVAL = 0.2  # seconds. The kernel keeps only so many events.


@dataclass
class Opened:
    read: list[Path] = field(default_factory=list)  # and not written, in order
    written: list[Path] = field(default_factory=list)
    is_complete: bool = False  # Otherwise a file may have been opened unseen.


def is_available() -> bool:
    return sys.platform == "linux" and not os.environ.get("ORTPERF_NO_INOTIFY")


class FolderWatch:
    """Watches `top`, and each folder within it that `is_wanted`, until it is closed.

    Opening a watched file takes longer, so the two sides of a pair must both be watched while they are timed.
    """

    def __init__(self, top: Path, is_wanted: Callable[[Path], bool]) -> None:
        self._folders: dict[int, Path] = {}
        self._is_written: dict[tuple[int, bytes], bool] = {}
        self._closing = threading.Event()
        self._lock = threading.Lock()
        self._reader = threading.Thread(target=self._read_until_closed, daemon=True)
        if not is_available():
            return
        library = ctypes.CDLL(None)
        self._descriptor = library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            return
        for folder in list(_folders_in(top, is_wanted)):
            number = library.inotify_add_watch(self._descriptor, os.fsencode(folder), _OPEN | _CLOSE_WRITE | _MOVED_TO)
            self._folders[number] = folder
        self._reader.start()

    def opened(self) -> Opened:
        """So far."""
        if not self._folders:
            return Opened()
        opened = Opened(is_complete=-1 not in self._folders)
        with self._lock:
            self._read()
            for (number, name), is_written in self._is_written.items():
                (opened.written if is_written else opened.read).append(self._folders[number] / os.fsdecode(name))
        return opened

    def close(self) -> None:
        """The kernel takes tens of milliseconds to let go of the watches, so the reading thread waits for that."""
        self._closing.set()

    def _read_until_closed(self) -> None:
        while not self._closing.wait(_READ_INTERVAL):
            with self._lock:
                self._read()
        os.close(self._descriptor)

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._descriptor, 2**16):
                start = 0
                while start < len(data):
                    number, what, _, length = _EVENT.unpack_from(data, start)
                    start += _EVENT.size + length
                    key = (number, data[start - length : start].rstrip(b"\0"))
                    if length and not what & _IS_A_FOLDER:
                        self._is_written[key] = self._is_written.get(key, False) or not what & _OPEN


def _folders_in(top: Path, is_wanted: Callable[[Path], bool]) -> Iterator[Path]:
    """The shallow ones come first, since a user has only so many watches."""
    folders = [top]
    for folder in folders:
        yield folder
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            inner = [Path(entry.path) for entry in entries if entry.is_dir(follow_symlinks=False)]
            folders += filter(is_wanted, inner)
