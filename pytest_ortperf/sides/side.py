"""A side: a tree of code, and the environment in which that code is the installed one."""

import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import OrtPerfError
from ..host.inotify import FolderWatch
from .project import is_a_python_environment

_NOT_WATCHED = ("__pycache__", ".mypy_cache", ".ruff_cache", ".pytest_cache", "site-packages")


@dataclass(frozen=True)
class Side:
    tree: Path
    python: str
    variables: Mapping[str, str]  # of its processes, over those that they inherit
    homes: Mapping[str, str] = field(default_factory=dict)  # see CodeSpec

    def watch(self) -> FolderWatch:
        """From now on, note the files of the tree that are opened."""
        return FolderWatch(self.tree, self._is_worth_watching)

    def _is_worth_watching(self, folder: Path) -> bool:
        parts = folder.relative_to(self.tree).parts
        if "node_modules" in parts:  # Only each package's own folder, which has its manifest.
            inner = parts[parts.index("node_modules") + 1 :]
            return len([name for name in inner if not name.startswith("@")]) <= 1
        if ".git" in parts:  # Its top tells whether git ran.
            return parts[-1] == ".git"
        return folder.name not in _NOT_WATCHED and not is_a_python_environment(folder)


def declared_paths(patterns: Sequence[str], folders: Sequence[Path]) -> list[Path]:
    """The files and folders that `uses` names. A relative pattern is tried in each of `folders` in turn."""
    found = []
    for pattern in patterns:
        for folder in folders:
            given = os.path.expanduser(pattern)
            is_a_plain_path = os.path.exists(folder / given)
            matches = [given] if is_a_plain_path else sorted(glob.glob(given, root_dir=folder, recursive=True))
            if matches:
                found += [Path(os.path.abspath(folder / match)) for match in matches]
                break
        else:
            places = " and ".join(map(str, dict.fromkeys(folders)))
            raise OrtPerfError(f"uses: nothing matches {pattern!r}. Looked in {places}.")
    return found
