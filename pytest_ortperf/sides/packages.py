"""Finding the place in a tree that an installed package was copied from."""

import filecmp
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from ..host.trees import Tree

# A build writes the commit into these, so they differ with every commit and mean nothing.
GENERATED = ("_version.py", "version.py", "__version__.py")


def package_of(site: Path, file: str) -> str:
    """The regular package or lone module that an installed file belongs to. A namespace is only the way there."""
    parts = PurePosixPath(file).parts
    for depth in range(1, len(parts)):
        if site.joinpath(*parts[:depth], "__init__.py").exists():
            return "/".join(parts[:depth])
    return "/".join(parts[:-1]) if parts[:-1] else file


def home_in(tree: Tree, package: str, files: Collection[str], renamed: bool = False) -> str | None:
    """The folder or file of `tree` that has most of a package's Python `files`. If `renamed`, it may have any name."""
    inner = [file.removeprefix(package) for file in files if file.endswith(".py")]
    name = PurePosixPath(package).name
    candidates = {path.removesuffix(end) for end in inner[:20] for path in tree if path.endswith(end)}

    def is_possible(home: str) -> bool:
        place = PurePosixPath(home)
        is_inside_a_package = (place.parent / "__init__.py").as_posix() in tree
        is_named_alike = place.name == name or (renamed and home not in tree)
        return is_named_alike and "build" not in place.parts and not is_inside_a_package

    def rank(home: str) -> tuple[bool, int, int, str]:
        return PurePosixPath(home).name == name, sum(home + end in tree for end in inner), -len(home), home

    return max(filter(is_possible, candidates), key=rank, default=None)


def is_a_copy(site: Path, package: str, files: Sequence[str], home: Path) -> bool:
    """Whether the installed Python `files` are those under `home`, byte for byte."""
    for file in files:
        if file.endswith(".py") and PurePosixPath(file).name not in GENERATED:
            original = Path(f"{home}{file.removeprefix(package)}")
            if not (original.is_file() and filecmp.cmp(site / file, original, shallow=False)):
                return False
    return True
