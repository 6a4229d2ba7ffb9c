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
from .tree import Tree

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
_MODELS = (".onnx", ".ort")


def start_in_a_child() -> None:
    folder = os.environ[FOLDER_VARIABLE]
    try:
        with open(os.path.join(folder, "spec"), "rb") as stream:
            spec = types.SimpleNamespace(**marshal.load(stream))
    except OSError:  # The measurement is over.
        return
    journal = Journal(folder, reader=0)
    tree = Tree(spec.tree, spec.homes)
    cache_bytecode(tree, spec.bytecode)
    sys.addaudithook(FileWatch(spec, journal).audit)
    profiler = None
    if spec.profile:
        from .profiler import profile_a_child

        profiler = profile_a_child(spec.profile, tree, folder)

    def watch_sessions() -> None:
        from .sessions import Sessions

        sessions = Sessions(spec, tree, journal, folder, profiler.in_session if profiler else None, in_a_child=True)
        if profiler:
            sessions.feeds = profiler.feeds
        sessions.watch()

    sys.meta_path.insert(0, _AfterImport("onnxruntime", watch_sessions))


class FileWatch:
    """An audit hook. In a checkout it also refuses changes to the work tree, for systems that have no fence."""

    def __init__(self, spec: Any, journal: Journal) -> None:
        self._journal = journal
        self._folders = (spec.tree + os.sep, spec.root + os.sep)
        self._work_tree = spec.root + os.sep
        self._runs_in_a_checkout = spec.tree != spec.root
        self._own_folders = tuple(spec.writable)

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
            self._starts(arguments[:2])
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
        is_installed = "-packages" in path and "-info" not in path
        if is_installed or path.startswith(self._folders) or path.endswith(_MODELS):
            self._journal.note("written" if writes else "read", path)

    def _runs(self, file: str) -> None:
        if not file.startswith("<"):
            self._journal.note("code", os.path.abspath(file))

    def _starts(self, command: tuple[Any, ...]) -> None:
        """Without inotify, its command is all that tells which files a native program uses."""
        for part in command:
            words = part if isinstance(part, (list, tuple)) else [part]
            for word in words:
                for name in filter(os.path.isfile, {str(word), *str(word).split()}):
                    self._journal.note("read", os.path.abspath(name))

    def _refuse_if_protected(self, file: Any, follows_links: bool) -> None:
        """A side that runs in the work tree makes the same checks, since they take time."""
        if isinstance(file, int):
            return
        path = os.path.abspath(os.fsdecode(file))
        if follows_links:
            path = os.path.realpath(path)
        else:
            path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        is_in_the_work_tree = (path + os.sep).startswith(self._work_tree) and not path.startswith(self._own_folders)
        if is_in_the_work_tree and self._runs_in_a_checkout:
            raise PermissionError(f"the old code may not change {path}, which is in the work tree")


class _AfterImport:
    """Calls `then` once the module `name` has been imported."""

    def __init__(self, name: str, then: Any) -> None:
        self._name = name
        self._then = then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        found: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if found is None or found.loader is None:
            return found
        execute = found.loader.exec_module

        def execute_and_watch(module: Any) -> None:
            execute(module)
            sys.meta_path.remove(self)
            self._then()

        found.loader.exec_module = execute_and_watch
        return found
