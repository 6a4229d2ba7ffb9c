"""A copy of the old code that today's factory can run in. One serves all the tests of a run."""

import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from ...host.workspace import Workspace
from .past import Code
from .project import Project

# Beyond these, what git does not keep is linked. The worker copies a linked file before Python changes it.
_MOST_COPIED_FILES, _MOST_COPIED_BYTES = 500, 2**25
_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta", ".package-lock.json")


def old_tree(project: Project, code: Code, sources: Mapping[str, Path], space: Workspace) -> Path:
    """`sources` has the places of today's files that are not in the work tree."""
    key = (old_tree, project.root, frozenset(code.tree.items()))
    if key not in space.lasting.kept:
        space.progress(f"copying {code.commit[:7]}")
        tree = (space.lasting.new_folder() / project.root.name).resolve()
        for name in project.trees.write(code.tree, tree):  # recorded, and not yet committed
            _copy(sources.get(name, project.root / name), tree / name, tree)
        for name in project.trees.links(code.tree):
            _repoint(name, project.root, tree)
        space.lasting.kept[key] = tree
    tree = space.lasting.kept[key]
    new = [name for name in project.tree if name.endswith(".py") and name not in code.tree]
    tests = {name for name in new if project.looks_like_a_test(name)} | set(filter(project.is_shared, project.tree))
    folders = {name.rpartition("/")[0] for name in tests} - {name.rpartition("/")[0] for name in code.tree}
    for name in [
        *tests,
        *(name for name in new if name.endswith("/__init__.py") and name.rpartition("/")[0] in folders),
    ]:
        _copy(project.root / name, tree / name, tree)
    return Path(tree)


class Furnisher:
    """Gives the copy what git does not keep, such as models, built extensions and a .env file."""

    def __init__(self, project: Project, code: Code, tree: Path, began: float) -> None:
        self._root, self._tree, self._began = project.root, tree, began
        self._files, self._bytes = _MOST_COPIED_FILES, _MOST_COPIED_BYTES
        self._tops = project.trees.ignored()
        self._tops += [] if code.whole else [name for name in project.trees.untracked if not name.endswith(".py")]
        self._tops = [name for name in self._tops if not project.is_aside(name)]
        self.written: set[str] = set()  # by today's code, since `began`

    def furnish(self, held_back: Collection[str] = ()) -> None:
        for name in self._tops:
            self._place(name, held_back)

    def give(self, names: Collection[str]) -> None:
        for name in names:
            if (self._root / name).is_file() and not os.path.lexists(self._tree / name):
                _copy(self._root / name, self._tree / name, self._tree)

    def _place(self, name: str, held_back: Collection[str]) -> None:
        source, target = self._root / name, self._tree / name
        if name in held_back or source.name == "__pycache__" or not target.parent.resolve().is_relative_to(self._tree):
            return
        if source.is_dir():
            holds_one = any(each.startswith(f"{name}/") for each in held_back)
            if holds_one and target.is_symlink():
                target.unlink()
            opaque = source.is_symlink() or any((source / mark).exists() for mark in _ENVIRONMENTS)
            if holds_one or not (opaque or self._files <= 0 or target.is_symlink()):
                target.mkdir(parents=True, exist_ok=True)
                for inner in sorted(os.listdir(source)):
                    self._place(f"{name}/{inner}", held_back)
                return
        if os.path.lexists(target) or not source.exists():
            return
        self._files -= 1
        if source.is_file() and source.stat().st_mtime >= self._began:
            self.written.add(name)
        elif source.is_file() and not source.is_symlink() and source.stat().st_size <= self._bytes and self._files > 0:
            self._bytes -= source.stat().st_size
            _copy(source, target, self._tree)
        else:
            _link(source, target)


def _copy(source: Path, target: Path, tree: Path) -> None:
    # Through a link that the commit holds, a write would land outside the copy.
    if target.parent.resolve().is_relative_to(tree) and os.access(source, os.R_OK):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy2(source, target, follow_symlinks=False)


def _link(source: Path, link: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    try:
        link.symlink_to(source, source.is_dir())
    except OSError:  # Windows allows links only with a privilege
        if source.is_file():
            shutil.copyfile(source, link)
        elif not (source / "pyvenv.cfg").exists():
            shutil.copytree(source, link, ignore_dangling_symlinks=True)


def _repoint(name: str, root: Path, tree: Path) -> None:
    """A link is to lead where it would from the work tree: into the copy, or to the same place outside."""
    if (link := tree / name).is_symlink():
        target = Path(os.path.normpath((root / name).parent / os.readlink(link)))
        link.unlink()
        link.symlink_to(tree / target.relative_to(root) if target.is_relative_to(root) else target)
