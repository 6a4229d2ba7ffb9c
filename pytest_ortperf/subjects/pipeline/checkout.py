"""A copy of an old commit that today's factory can run in."""

import os
import shutil
from pathlib import Path

from ...host.git import Repository
from .project import Project

_NOT_LINKED = ("__pycache__", ".pytest_cache")


def old_tree(project: Project, repository: Repository, commit: str, folder: Path) -> Path:
    """Test files are today's. What git does not keep, such as models and built extensions, is linked."""
    tree = (folder / "tree").resolve()
    tree.mkdir()
    repository.export(commit, tree)
    others = ("ls-files", "-z", "--others", "--exclude-standard")
    untracked = repository.lines(*others)
    tracked = [line.partition("\t") for line in repository.lines("ls-files", "-z", "--stage")]
    for name in [*(name for _, _, name in tracked), *untracked]:
        is_package = name.endswith("__init__.py") and not (tree / name).exists() and _holds_tests(project, name)
        if name.endswith(".py") and (is_package or project.is_test(name)) and (project.root / name).is_file():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).unlink(missing_ok=True)  # it may be a link
            shutil.copyfile(project.root / name, tree / name)

    submodules = [name for facts, _, name in tracked if facts.startswith("160000")]
    for name in submodules:
        if (tree / name).is_dir() and not any((tree / name).iterdir()):
            (tree / name).rmdir()
    # New code that is not yet committed is no part of the old commit.
    data = [name for name in untracked if not name.endswith(".py")]
    for name in [*submodules, *repository.lines(*others, "--ignored", "--directory"), *data]:
        _link(project.root / name, tree / name, tree)
    return tree


def _holds_tests(project: Project, name: str) -> bool:
    return any(project.is_test(file.name) for file in (project.root / name).parent.glob("*.py"))


def _link(source: Path, link: Path, tree: Path) -> None:
    # Through a link that the commit holds, a write would land outside the copy.
    if source.name in _NOT_LINKED or source.suffix == ".pyc" or not link.parent.resolve().is_relative_to(tree):
        return
    if link.is_dir() and not link.is_symlink() and source.is_dir():
        for inner in source.iterdir():
            _link(inner, link / inner.name, tree)
    elif not os.path.lexists(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        try:
            link.symlink_to(source, source.is_dir())
        except OSError:  # Windows allows links only with a privilege
            if source.is_file():
                shutil.copyfile(source, link)
            elif not (source / "pyvenv.cfg").exists():
                shutil.copytree(source, link, symlinks=False, ignore_dangling_symlinks=True)
