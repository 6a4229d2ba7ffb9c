"""Giving an old checkout what git does not keep, such as models, built programs and a .env file."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from ..host.links import link
from ..worker import fence
from .checkout import repoint
from .inventory import Inventory, looks_like_a_program
from .project import Project, is_a_python_environment

# Of the files that today's run was not seen to use, this much is copied.
_MOST_COPIED_FILES = 500
_MOST_COPIED_BYTES = 2**25
# Behind a fence, a larger file than this is linked even if the run uses it.
_MOST_BYTES_OF_A_USED_FILE = 2**28


class IgnoredFiles:
    """They are copies, so that the old code may change them. Only a fence makes it safe to link the rest.

    With `untracked_too`, it also gets the files that git would add, apart from Python's.
    """

    def __init__(self, project: Project, folder: Path, used: Inventory, began: float, untracked_too: bool) -> None:
        self._root = project.root
        self._folder = folder
        self._began = began
        self._is_fenced = fence.is_available()
        self._files_left = _MOST_COPIED_FILES
        self._bytes_left = _MOST_COPIED_BYTES
        self._programs = used.programs
        self._used = {*used.data, *used.written, *used.untracked}
        self._linked = self._too_large_to_copy(used) if self._is_fenced else set()
        tops = project.trees.ignored()
        if untracked_too:
            tops += [name for name in project.trees.untracked if not name.endswith(".py")]
        self._tops = [name for name in tops if not project.is_aside(name)]
        self.given: set[str] = set()
        self.fresh: set[str] = set()  # Today's code has written these since `began`, so they were held back.

    def give_all_but(self, held_back: Collection[str]) -> None:
        """What the checkout has already stays."""
        for name in self._tops:
            self._place(name, held_back)

    def give_the_inputs_of_a_build(self) -> None:
        """Installed packages and settings. A folder that holds a program is taken for what an earlier build made."""
        for name in self._tops:
            is_a_product = any(f"{program}/".startswith(f"{name}/") for program in self._programs)
            if name.endswith("node_modules") or not (is_a_product or looks_like_a_program(self._root / name)):
                self._place(name, held_back=())

    def give(self, name: str, file: Path) -> None:
        """Give it today's `file` under that name, in place of any that it has."""
        target = self._folder / name
        if file.is_file() and self._is_inside(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            self.given.add(name)
            if name in self._linked:
                link(file, target)
            else:
                shutil.copy2(file, target)

    def has_given(self, name: str) -> bool:
        return any(name == each or name.startswith(f"{each}/") for each in self.given)

    def _place(self, name: str, held_back: Collection[str]) -> None:
        source = self._root / name
        target = self._folder / name
        if name in held_back or source.name == "__pycache__" or not self._is_inside(target):
            return
        is_a_folder = source.is_dir() and not source.is_symlink()
        if is_a_folder and not target.is_symlink() and self._goes_into(name, held_back):
            target.mkdir(parents=True, exist_ok=True)
            for inner in sorted(os.listdir(source)):
                self._place(f"{name}/{inner}", held_back)
        elif not os.path.lexists(target) and os.path.lexists(source):
            target.parent.mkdir(parents=True, exist_ok=True)
            self._place_whole(name, source, target)

    def _goes_into(self, name: str, held_back: Collection[str]) -> bool:
        """Whether a folder's entries are placed one by one."""
        source = self._root / name
        if not os.access(source, os.R_OK | os.X_OK) or is_a_python_environment(source):
            return False
        if "node_modules" in name.split("/"):
            # A workspace's packages are links in there, which must lead into the checkout. A build installs its own.
            holds_packages = source.name in ("node_modules", ".bin") or source.name.startswith("@")
            return holds_packages and not (self._folder / name).exists()
        return self._files_left > 0 or any(each.startswith(f"{name}/") for each in (*held_back, *self._used))

    def _place_whole(self, name: str, source: Path, target: Path) -> None:
        if source.is_symlink():
            shutil.copy(source, target, follow_symlinks=False)
            repoint(self._folder, name, self._root)
        elif source.is_file() and source.stat().st_mtime >= self._began and name not in self._used:
            self.fresh.add(name)
            return
        elif source.is_file() and os.access(source, os.R_OK) and self._is_copied(name, source.stat().st_size):
            shutil.copy2(source, target)
        elif self._is_fenced:
            link(source, target)
        elif "node_modules" in name.split("/") and source.is_dir():
            shutil.copytree(source, target, ignore_dangling_symlinks=True)
        else:
            return
        self.given.add(name)

    def _is_copied(self, name: str, size: int) -> bool:
        if name in self._used:
            return name not in self._linked
        self._files_left -= 1
        if self._files_left < 0 or size > self._bytes_left:
            return False
        self._bytes_left -= size
        return True

    def _too_large_to_copy(self, used: Inventory) -> set[str]:
        """The runtime wants a model and its external data in one real folder, so those go together."""
        groups = [[name] for name in used.data] + [model.names for model in used.models.values()]
        large = set()
        for names in groups:
            files = [self._root / name for name in names]
            if sum(file.stat().st_size for file in files if file.is_file()) > _MOST_BYTES_OF_A_USED_FILE:
                large.update(names)
        return large

    def _is_inside(self, target: Path) -> bool:
        """Through a link that the checkout holds, a write would land outside it."""
        return target.parent.resolve().is_relative_to(self._folder)
