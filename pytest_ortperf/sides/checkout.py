"""A folder that holds the files of an old tree."""

import os
import shutil
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..host.links import link
from ..host.trees import Tree
from .project import Project

Stamp = tuple[int, int, int]  # By this a file is known not to have been changed.


class Checkout:
    """One folder serves all the tests of a run. Going to another tree writes only the files that differ."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._written: dict[str, tuple[str, Stamp]] = {}  # each with its blob id
        self._built: set[str] = set()
        folder.mkdir(parents=True)

    def switch(self, project: Project, tree: Tree, sources: Mapping[str, Path]) -> None:
        """Hold `tree` and what a build made of it, and nothing else. `sources` has files outside the work tree."""
        kept = {name for name, (blob, _) in self._written.items() if tree.get(name) == blob}
        self._clear(self.folder, "", kept)
        wanted = {name: blob for name, blob in tree.items() if not os.path.lexists(self.folder / name)}
        # A sparse checkout has left these out, so no code can need them.
        absent = {name for name in wanted if name in project.tree and not os.path.lexists(project.root / name)}
        # The work tree has what has not changed, with its filters applied, and git may not even have fetched it.
        unchanged = [name for name, blob in wanted.items() if project.tree.get(name) == blob and name not in absent]
        older = {name: blob for name, blob in wanted.items() if project.tree.get(name) != blob and name not in absent}
        for name in unchanged:
            self._copy(project.root / name, name)
        if older:
            rules = {
                name: blob for name, blob in tree.items() if name.endswith(".gitattributes") and name not in absent
            }
            for name in project.trees.write(rules | older, self.folder):  # It was recorded, and is not yet committed.
                self._copy(sources.get(name, project.root / name), name)
        for name in wanted:
            repoint(self.folder, name, project.root)
        present = (name for name in tree if os.path.lexists(self.folder / name))
        self._written = {name: (tree[name], _stamp(os.lstat(self.folder / name))) for name in present}

    def keep_what_was_built(self, borrowed: Mapping[str, Stamp]) -> None:
        """Later switches leave all files in place, but for those that were `borrowed` from today and not changed."""
        for folder, inner, files in os.walk(self.folder):
            for path in (Path(folder, name) for name in (*inner, *files)):
                name = path.relative_to(self.folder).as_posix()
                is_a_folder = path.is_dir() and not path.is_symlink()
                if not is_a_folder and borrowed.get(name) != _stamp(path.lstat()):
                    self._built.add(name)

    def stamps(self, names: Iterable[str]) -> dict[str, Stamp]:
        return {name: _stamp(os.lstat(self.folder / name)) for name in names}

    def _clear(self, folder: Path, prefix: str, kept: set[str]) -> None:
        folder.chmod(0o755)  # Old code may have locked it.
        for entry in list(os.scandir(folder)):
            name = prefix + entry.name
            if entry.is_dir(follow_symlinks=False):
                self._clear(Path(entry.path), f"{name}/", kept)
                if not os.listdir(entry.path):
                    os.rmdir(entry.path)
            elif name in self._built:
                continue
            elif name not in kept or self._written[name][1] != _stamp(os.lstat(entry.path)):
                os.unlink(entry.path)

    def _copy(self, source: Path, name: str) -> None:
        """Its time is now, as after git's checkout, so that a build takes it for newer than anything that it made."""
        target = self.folder / name
        if source.is_symlink() or source.is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            shutil.copy(source, target, follow_symlinks=False)


def repoint(folder: Path, name: str, root: Path) -> None:
    """Have a link lead where it would from the work tree: into `folder`, or to the same place outside."""
    place = folder / name
    if not place.is_symlink():
        return
    target = Path(os.path.normpath((root / name).parent / os.readlink(place)))
    for spelling in (target, Path(os.path.realpath(target))):
        if spelling.is_relative_to(root):
            target = folder / spelling.relative_to(root)
            break
    place.unlink()
    link(target, place)


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns, stat.S_IMODE(status.st_mode)
