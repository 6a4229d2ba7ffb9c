"""The project as it is today: its root, and what git keeps of it."""

import contextlib
import functools
import os
import time
from collections.abc import Mapping
from pathlib import Path

from ..baseline.file import twins_folder
from ..errors import OrtPerfError
from ..host.git import GitError, Repository, git
from ..host.trees import Tree, Trees
from ..host.workspace import Workspace
from ..judge.code_changes import differing
from ..request import Request
from ..worker.blobs import own_blob_id
from ..worker.code.tree import SITES
from .layout import USUAL_LIMIT, walk
from .pins import MovedPins, is_a_dependency_file, moved_pins

_NO_CONTENT = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox", ".nox", *SITES}


def project_of(request: Request, space: Workspace) -> "Project":
    """One serves the whole run."""
    folder = request.folders[0]
    trees = space.of_the_run.once((Trees, folder), lambda: _trees_around(folder))
    root = trees.repository.root if trees else request.folders[-1].resolve()
    return space.of_the_run.once((Project, root), lambda: Project(root, trees, request))


class Project:
    def __init__(self, root: Path, trees: Trees | None, request: Request) -> None:
        self.root = root
        self._trees = trees
        self.baseline = request.baseline_path.resolve()
        written = (path.resolve() for path in (self.baseline, twins_folder(self.baseline), *request.outputs))
        self._excluded = tuple(f"{name}/" for path in written if (name := self.name_of(path)))
        self.untracked: set[str] = set()  # those of its tree that git would add
        self._began = time.time()
        self._at_the_start = set(walk(root, self.ignored(), self.is_excluded, USUAL_LIMIT))
        if trees:
            self._at_the_start.update(
                trees.repository.lines("ls-files", "-z", "--cached", "--others", "--exclude-standard")
            )

    @property
    def trees(self) -> Trees:
        if self._trees is None:
            raise GitError(f"{self.root} is in no git repository")
        return self._trees

    @property
    def in_git(self) -> bool:
        return self._trees is not None

    @functools.cached_property
    def head(self) -> str | None:
        return self._trees.repository.commit("HEAD") if self._trees else None

    @functools.cached_property
    def tree(self) -> Tree:
        if self._trees is None:
            return {}
        tree = self._trees.today(lambda name: self.is_excluded(name) or self.was_made_by_this_run(name))
        self.untracked = self._trees.untracked
        return tree

    @functools.cache  # noqa: B019 (a project lives as long as the run)
    def tree_at(self, commit: str) -> Tree:
        return {path: blob for path, blob in self.trees.at(commit).items() if not self.is_excluded(path)}

    def ignored(self) -> list[str]:
        """What git does not keep. A folder stands for all that is in it."""
        return self._trees.ignored() if self._trees else sorted(os.listdir(self.root))

    def is_excluded(self, path: str) -> bool:
        """Whether it is no part of the project: what this plugin and other tools write, and installed packages."""
        return f"{path}/".startswith(self._excluded) or not _NO_CONTENT.isdisjoint(path.split("/"))

    def was_made_by_this_run(self, name: str) -> bool:
        """A plain run would not find it as it starts, so a side should not either."""
        with contextlib.suppress(OSError):
            return name not in self._at_the_start and os.lstat(self.root / name).st_ctime >= self._began
        return False

    def name_of(self, path: Path) -> str | None:
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else None

    def stored_name(self, name: str) -> str:
        """The name relative to the baseline, as those of tests are. One in brackets is no path."""
        if name.startswith("("):
            return name
        return Path(os.path.relpath(self.root / name, self.baseline.parent)).as_posix()

    @functools.cache  # noqa: B019
    def own_name(self, stored: str) -> str | None:
        """The reverse of stored_name. None if it leads out of the project."""
        if stored.startswith("("):
            return stored
        return self.name_of(Path(os.path.normpath(self.baseline.parent / stored)))

    @functools.cache  # noqa: B019
    def read(self, name: str, blob: str | None) -> bytes:
        """That version of a file, or nothing if it is not to be had."""
        if not blob:
            return b""
        try:
            if self.tree.get(name) == blob:
                return (self.root / name).read_bytes()
            return git(self.root, "cat-file", "blob", blob)
        except (OSError, GitError):
            return b""

    def has_other_pins_than(self, commit: str) -> bool:
        """This is quicker to tell than the whole tree, in which large models would be read."""
        today = self.trees.today(lambda name: not is_a_dependency_file(name))
        return today != {name: blob for name, blob in self.tree_at(commit).items() if is_a_dependency_file(name)}

    def moved_pins(self, then: Mapping[str, str], installed: Mapping[str, str], folder: Path) -> MovedPins:
        """Since that tree, for the tests in `folder`."""
        if not any(map(is_a_dependency_file, differing(then, self.tree))):
            return MovedPins()
        old = self.dependency_files(then)
        return moved_pins(old, self.dependency_files(self.tree), installed, self.name_of(folder.resolve()) or "")

    def dependency_files(self, tree: Mapping[str, str]) -> dict[str, bytes]:
        return {name: self.read(name, blob) for name, blob in tree.items() if is_a_dependency_file(name)}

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
