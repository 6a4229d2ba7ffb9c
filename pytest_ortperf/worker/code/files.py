"""Watching the files that the user's code opens, and keeping the old side's writes out of the user's tree."""

from __future__ import annotations

import os
import shutil
from typing import Any

from ..messages import CodeSpec
from .tree import Tree

_MOST_FILES = 20_000
_MODELS = (".onnx", ".ort")
_WRITING = os.O_WRONLY | os.O_RDWR
# By audit event, the arguments that name what it changes.
_CHANGING = {"os.rename": (0, 1), "os.link": (1,), "os.symlink": (1,)}
_CHANGING |= dict.fromkeys(("os.mkdir", "os.remove", "os.rmdir", "os.truncate", "os.utime", "os.chmod"), (0,))
_CHANGING |= dict.fromkeys(("shutil.rmtree", "sqlite3.connect"), (0,))
_SPAWNING = ("subprocess.Popen", "os.system", "os.posix_spawn")


class Files:
    def __init__(self, spec: CodeSpec, tree: Tree) -> None:
        self._spec, self._tree, self._busy = spec, tree, False
        self.read: dict[str, None] = {}
        self.written: dict[str, None] = {}
        self.models: dict[str, None] = {}

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if isinstance(arguments[0], (str, os.PathLike)) and not self._busy:
                (self.will_write if arguments[2] & _WRITING else self.will_read)(os.path.abspath(arguments[0]))
        elif event in _CHANGING and not self._busy:
            for path in (arguments[at] for at in _CHANGING[event] if isinstance(arguments[at], (str, os.PathLike))):
                self._make_own(os.path.abspath(path))
        elif event in _SPAWNING:  # what a child opens is not seen, but its command may name it
            words = [word for part in arguments[:2] for word in (part if isinstance(part, (list, tuple)) else [part])]
            for name in filter(os.path.isfile, (name for word in words for name in str(word).split())):
                self.will_read(os.path.abspath(name))

    def will_read(self, path: str) -> None:
        if path.endswith(_MODELS):
            self.models[path] = None
        self._note(self.read, path)

    def will_write(self, path: str) -> None:
        self._make_own(path)
        self._note(self.written, path)

    def _note(self, found: dict[str, None], path: str) -> None:
        installed = "-packages" in path and "-info" not in path  # perhaps from the project
        matters = installed or path.startswith((self._spec.tree, self._spec.root)) or path.endswith(".py")
        if matters and not path.endswith(".pyc") and len(found) < _MOST_FILES:
            found[path] = None

    def _make_own(self, path: str) -> None:
        """The copy of an old commit has links to large files of the user's. One that is to change becomes a copy."""
        if not self._tree.is_old:
            return
        inside = self._tree.within(path, self._spec.tree)
        if inside is None and self._tree.within(path, self._spec.root):
            raise PermissionError(f"the old code may not change {path}, which is in the work tree")
        place, self._busy = self._spec.tree, True
        try:
            for name in inside.split("/") if inside else ():
                place = os.path.join(place, name)
                if os.path.islink(place) and self._tree.moved(target := os.readlink(place)) != target:
                    _replace_link(place, target)
        finally:
            self._busy = False


def _replace_link(link: str, target: str) -> None:
    os.unlink(link)
    if os.path.isdir(target):
        os.mkdir(link)
        for name in os.listdir(target):
            os.symlink(os.path.join(target, name), os.path.join(link, name))
    elif os.path.exists(target):
        shutil.copy2(target, link)
