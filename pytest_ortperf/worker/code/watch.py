"""What every Python process of a side does: it notes the files that it uses, and watches the runtime's sessions.

A child imports this from a .pth file as it starts, so it imports as little as it can.
"""

from __future__ import annotations

import marshal
import os
import sys
import types

from .bytecode import cache_bytecode
from .journal import Journal
from .tree import MODEL_SUFFIXES, OwnFiles, is_installed, moved

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FOLDER_VARIABLE = "ORTPERF_WATCH"
_WRITING = os.O_WRONLY | os.O_RDWR
# By audit event, the arguments that name what it changes. True means that it follows a link at the end of the path.
_CHANGING = {
    "os.rename": ((0, 1), False),
    "os.link": ((1,), False),
    "os.symlink": ((1,), False),
    "os.mkdir": ((0,), False),
    "os.remove": ((0,), False),
    "os.rmdir": ((0,), False),
    "os.truncate": ((0,), True),
    "os.utime": ((0,), True),
    "os.chmod": ((0,), True),
    "os.chown": ((0,), True),
    "shutil.rmtree": ((0,), False),
}
_SPAWNING = ("subprocess.Popen", "os.system", "os.posix_spawn")
_LIBRARY = os.path.dirname(os.__file__)
_NAMESPACE_DEPTH = 3  # Several distributions can share folders down to this depth, as in google/cloud/storage.


def start_in_a_child() -> None:
    folder = os.environ[FOLDER_VARIABLE]
    try:
        with open(os.path.join(folder, "spec"), "rb") as stream:
            spec = types.SimpleNamespace(**marshal.load(stream))
    except OSError:  # The measurement is over.
        return
    journal = Journal(folder, reader=0)
    tree = OwnFiles(spec.tree, spec.package_paths)
    cache_bytecode(tree, spec.bytecode)
    sys.addaudithook(FileWatch(spec, journal).audit)
    profiler = None
    if spec.profile:
        from .profilers import profile_a_child

        profiler = profile_a_child(spec.profile, tree, folder)

    def watch_sessions(ort: Any, execute: Any) -> None:
        from .sessions import Sessions

        execute(ort)
        sessions = Sessions(spec, tree, journal, profiler)
        if profiler:
            sessions.feeds = profiler.feeds
        sessions.watch(ort)

    on_import("onnxruntime", watch_sessions)


class FileWatch:
    """An audit hook. It also refuses changes to the work tree, for systems that have no fence.

    In pytest's own process, an installed file counts only if it is used on behalf of the `project`.
    """

    def __init__(self, spec: Any, journal: Journal, project: OwnFiles | None = None) -> None:
        self._journal = journal
        self._project = project
        self._folders = (spec.tree + os.sep, spec.root + os.sep)
        self._work_tree = spec.root + os.sep
        self._our_folder = spec.writable
        self._own_packages = {package.partition("/")[0].partition(".")[0] for package in spec.package_paths}
        self._noted_packages: set[tuple[str, ...]] = set()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._opens(arguments[0], bool(arguments[2] & _WRITING))
        elif event == "exec":
            self._runs(getattr(arguments[0], "co_filename", "<"))
        elif event == "import" and arguments[1]:  # Only an extension module comes with its file.
            self._runs(arguments[1])
        elif event in _CHANGING:
            places, follows_links = _CHANGING[event]
            for place in places:
                self._refuse_if_protected(arguments[place], follows_links)
        elif event in _SPAWNING:
            self._starts(arguments[:3])
        elif event == "socket.connect" and isinstance(arguments[1], tuple):
            self._journal.note("connect", str(arguments[1][0]), str(arguments[1][1]))

    def _opens(self, file: Any, writes: bool) -> None:
        if isinstance(file, int):
            return
        path = os.path.abspath(os.fsdecode(file))
        if path == self._journal.path or path.endswith(".pyc"):
            return
        if writes:
            self._refuse_if_protected(path, follows_links=True)
        if is_installed(path):
            if "-info" not in path and not writes:
                self.note_installed(path, self._is_for_the_project)
        elif path.startswith(self._folders) or path.endswith(MODEL_SUFFIXES):
            self._journal.note("written" if writes else "read", path)

    def _runs(self, file: str) -> None:
        if is_installed(file):
            self.note_installed(file, self._is_for_the_project)
        elif not file.startswith(("<", _LIBRARY)):
            self._journal.note("code", os.path.abspath(file))

    def note_installed(self, path: str, counts: Any = lambda: True) -> None:
        """One file of a folder tells which distribution is used. All matter that may be the project's own."""
        parts = path.rpartition(f"-packages{os.sep}")[2].split(os.sep)
        is_own = parts[0].partition(".")[0] in self._own_packages
        package = tuple(parts if is_own or path.endswith((".so", ".pyd")) else parts[:-1][:_NAMESPACE_DEPTH] or parts)
        if package not in self._noted_packages and counts():
            self._noted_packages.add(package)
            self._journal.note("code", path)

    def _is_for_the_project(self) -> bool:
        if self._project is None:
            return True
        frame: Any = sys._getframe()
        while frame and not self._project.name_of(frame.f_code.co_filename):
            frame = frame.f_back
        return frame is not None

    def _starts(self, command: tuple[Any, ...]) -> None:
        """Of what a native program uses outside the checkout, its command is all that tells."""
        for part in command:
            words = part if isinstance(part, (list, tuple)) else [part]
            for word in {piece.strip("'\";") for whole in map(str, words) for piece in (whole, *whole.split())}:
                if moved(word, self._work_tree[:-1], self._our_folder) != word:
                    self._journal.note("work tree")
                if os.path.isfile(word):
                    self._journal.note("read", os.path.abspath(word))

    def _refuse_if_protected(self, file: Any, follows_links: bool) -> None:
        if isinstance(file, int):
            return
        path = os.path.abspath(os.fsdecode(file))
        if follows_links:
            path = os.path.realpath(path)
        else:
            path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        if (path + os.sep).startswith(self._work_tree) and not path.startswith(self._our_folder):
            raise PermissionError(f"a side may not change {path}, which is in the work tree")


class _OnImport:
    """When the module `name` is imported, `load(module, execute)` is called to execute it."""

    def __init__(self, name: str, load: Any) -> None:
        self._name = name
        self._load = load

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        found: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if found is None or found.loader is None:
            return found
        execute = found.loader.exec_module

        def execute_once(module: Any) -> None:
            found.loader.exec_module = execute
            self._load(module, execute)
            self._name = ""

        found.loader.exec_module = execute_once
        return found


def on_import(name: str, load: Any) -> None:
    """If a plugin has imported it already, there is nothing left to execute."""
    if name in sys.modules:
        load(sys.modules[name], lambda module: None)
    else:
        sys.meta_path.insert(0, _OnImport(name, load))
