"""The project as it is today: its root, and what git keeps of it."""

import contextlib
import fnmatch
import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ..baseline.file import twins_folder
from ..errors import OrtPerfError
from ..host.git import GitError, Repository, git, own_blob_id
from ..host.trees import Tree, Trees
from ..request import Request
from ..worker.code.tree import SITES

_NO_CONTENT = {"__pycache__", ".pytest_cache", *SITES}


def in_environment(path: Path) -> bool:
    library = Path(os.__file__).parent
    own = (library, library.with_name("DLLs"), Path(sys.prefix, "bin"), Path(sys.prefix, "Scripts"))
    zipped_library = path.suffix == ".zip" and path.is_relative_to(sys.base_prefix)
    return zipped_library or any(site in path.parts for site in SITES) or any(map(path.is_relative_to, own))


def is_a_python_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


class Project:
    """If there are `shared_tests`, those files and every conftest.py are today's on both sides."""

    def __init__(self, request: Request, shared_tests: Sequence[str] = ()) -> None:
        self._test_patterns = request.test_files
        self._trees = _trees_around(request.folders[0])
        self.root = self._trees.repository.root if self._trees else request.folders[-1].resolve()
        self.baseline = request.baseline_path.resolve()
        written = (path.resolve() for path in (self.baseline, twins_folder(self.baseline), *request.outputs))
        self._aside = tuple(f"{name}/" for path in written if (name := self.name_of(path)))
        self._shares_conftest = bool(shared_tests)
        names = (self.name_of(Path(file).resolve()) for file in shared_tests if file)
        self._shared_tests = [name for name in names if name and self.looks_like_a_test(name)]

    @property
    def trees(self) -> Trees:
        if self._trees is None:
            raise GitError(f"{self.root} is in no git repository")
        return self._trees

    @property
    def in_git(self) -> bool:
        return self._trees is not None

    @functools.cached_property
    def tree(self) -> Tree:
        return self._trees.today(self.is_aside) if self._trees else {}

    def tree_at(self, commit: str) -> Tree:
        return {path: blob for path, blob in self.trees.at(commit).items() if not self.is_aside(path)}

    def is_aside(self, path: str) -> bool:
        """Whether it is no part of the project: what this plugin and Python write, and installed packages."""
        return f"{path}/".startswith(self._aside) or not _NO_CONTENT.isdisjoint(path.split("/"))

    def looks_like_a_test(self, path: str) -> bool:
        for pattern in self._test_patterns:
            if "/" in pattern and fnmatch.fnmatch(f"/{path}", f"*/{pattern}"):
                return True
            if fnmatch.fnmatch(PurePosixPath(path).name, pattern):
                return True
        return False

    def is_shared(self, path: str) -> bool:
        """Any other file is the project's, whatever it is called."""
        return path in self._shared_tests or (self._shares_conftest and PurePosixPath(path).name == "conftest.py")

    def name_of(self, path: Path) -> str | None:
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else None

    def stored_name(self, name: str) -> str:
        """The name relative to the baseline, as those of tests are. One in brackets is no path."""
        if name.startswith("("):
            return name
        return Path(os.path.relpath(self.root / name, self.baseline.parent)).as_posix()

    def own_name(self, stored: str) -> str | None:
        """The reverse of stored_name. None if it leads out of the project."""
        if stored.startswith("("):
            return stored
        return self.name_of(Path(os.path.normpath(self.baseline.parent / stored)))

    def read(self, name: str, blob: str) -> bytes:
        """That version of a file, or nothing if it is not to be had."""
        with contextlib.suppress(OSError, GitError):
            if self.tree.get(name) == blob:
                return (self.root / name).read_bytes()
            return git(self.root, "cat-file", "blob", blob)
        return b""

    def blob_ids(self, files: dict[str, Path]) -> Tree:
        if self._trees:
            return self._trees.blob_ids(files)
        return {name: own_blob_id(path) for name, path in files.items() if path.is_file()}


def _trees_around(folder: Path) -> Trees | None:
    try:
        return Trees(Repository.around(folder))
    except GitError as error:
        if "dubious ownership" in str(error):  # Going on as if there were no history would miss changes.
            remedy = "If you trust it, add it to git's safe.directory"
            raise OrtPerfError(f"the repository belongs to another user ({error}). {remedy}.") from None
        return None
