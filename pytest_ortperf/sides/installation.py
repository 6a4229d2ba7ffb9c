"""What an interpreter has installed, and which of that is the project's own."""

import filecmp
import functools
import json
import os
import re
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from ..errors import OrtPerfError
from ..host.system import bare_venv
from ..worker.code.tree import SITES
from . import distributions
from .layout import files_under

# A build writes the commit into these, so they differ with every commit and mean nothing.
GENERATED = ("_version.py", "version.py", "__version__.py")
_MESON_BUILD = re.compile(r"""^install\(\n.*\n.*\n\s*(['"])(.+)\1,$""", re.MULTILINE)

Files = dict[str, Path]  # by their names under site-packages


@dataclass(frozen=True)
class Installation:
    python: str
    prefix: Path
    scripts: Path
    sites: tuple[Path, ...]  # in the order in which they are searched
    version: tuple[int, ...]
    abi: str

    @staticmethod
    def of(python: str) -> "Installation":
        facts = bare_venv.describe() if python == sys.executable else run_bare_venv(python)
        paths = dict.fromkeys(Path(os.path.abspath(path)) for path in facts["paths"])
        sites = tuple(path for path in paths if path.name in SITES and path.is_dir())
        prefix, scripts = Path(facts["prefix"]), Path(facts["scripts"])
        return Installation(facts["python"], prefix, scripts, sites, tuple(facts["version"]), facts["abi"])

    @functools.cached_property
    def records(self) -> dict[str, Path]:
        return distributions.installed(self.sites)

    def own_records(self, root: Path) -> list[Path]:
        """Of the distributions that were installed from that folder."""
        return [record for record in self.records.values() if distributions.comes_from(record, root)]


def run_bare_venv(python: str, *arguments: str) -> Any:
    try:
        command = [python, bare_venv.__file__, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    except OSError as error:
        raise OrtPerfError(f"cannot start the interpreter {python}: {error.strerror}.") from None
    if done.returncode or not done.stdout:
        raise OrtPerfError(f"{python} could not make a virtual environment: {done.stderr.strip()[-300:]}")
    return json.loads(done.stdout.splitlines()[-1])


@dataclass(frozen=True)
class OwnPackage:
    """A package of the project's that does not run from its tree as it is installed."""

    in_tree: str  # its place in the tree
    added: Mapping[str, Path]  # what installing it has added, such as a compiled module, by the name below `in_tree`


def own_packages(installation: Installation, root: Path, tree: Collection[str]) -> dict[str, OwnPackage]:
    """By name: those that were installed from `root`, and those that are copies of a part of it, byte for byte."""
    found: dict[str, OwnPackage] = {}
    for files, is_from_here in _candidates(installation, root, tree):
        by_package: dict[str, Files] = {}
        for name, path in files.items():
            by_package.setdefault(_package_of(name, files), {})[name] = path
        for package, its_files in by_package.items():
            in_tree = path_in(tree, package, its_files, renamed=is_from_here)
            if in_tree is None:
                continue
            inner = {name.removeprefix(package): path for name, path in its_files.items()}
            if is_from_here or all(_is_a_copy(path, Path(f"{root / in_tree}{name}")) for name, path in inner.items()):
                added = {name: path for name, path in inner.items() if in_tree + name not in tree}
                found.setdefault(package, OwnPackage(in_tree, added))
    return found


def path_in(tree: Collection[str], package: str, files: Collection[str], renamed: bool = False) -> str | None:
    """The folder or file of `tree` that has most of a package's Python `files`. If `renamed`, it may have any name."""
    inner = [file.removeprefix(package) for file in files if file.endswith(".py")]
    name = PurePosixPath(package).name
    candidates = {path.removesuffix(end) for end in inner[:20] for path in tree if path.endswith(end)}

    def is_possible(in_tree: str) -> bool:
        place = PurePosixPath(in_tree)
        is_inside_a_package = (place.parent / "__init__.py").as_posix() in tree
        is_named_alike = place.name == name or (renamed and in_tree not in tree)
        return is_named_alike and "build" not in place.parts and not is_inside_a_package

    def rank(in_tree: str) -> tuple[bool, int, int, str]:
        return PurePosixPath(in_tree).name == name, sum(in_tree + end in tree for end in inner), -len(in_tree), in_tree

    return max(filter(is_possible, candidates), key=rank, default=None)


def meson_loaders(record: Path) -> list[Path]:
    """Such a module builds in the work tree whenever the project is imported, so no side may have it."""
    return [record.parent / name for name in distributions.files_of(record) if name.endswith("_editable_loader.py")]


def _candidates(installation: Installation, root: Path, tree: Collection[str]) -> Iterator[tuple[Files, bool]]:
    for record in installation.own_records(root):
        listed = [name for name in distributions.files_of(record) if not name.startswith((record.name, ".."))]
        yield {name: record.parent / name for name in listed if not name.endswith(".pyc")}, True
        for loader in meson_loaders(record):
            yield _planned_by_meson(loader), True
    names = {part for path in tree if path.endswith(".py") for part in path.split("/")}
    for site in installation.sites:
        for top in names.intersection(os.listdir(site)):
            paths = [path for path in files_under(site / top) if path.suffix != ".pyc"]
            yield {path.relative_to(site).as_posix(): path for path in paths}, False


def _planned_by_meson(loader: Path) -> Files:
    found: Files = {}
    for match in _MESON_BUILD.finditer(loader.read_text(encoding="utf-8")):
        plan = json.loads(Path(match[2], "meson-info", "intro-install_plan.json").read_bytes())
        for source, target in (item for group in plan.values() for item in group.items()):
            kind, _, name = target["destination"].replace("\\", "/").partition("/")
            if kind in ("{py_purelib}", "{py_platlib}"):
                for path in files_under(Path(source)):
                    found[(PurePosixPath(name) / path.relative_to(source)).as_posix()] = path
    return found


def _package_of(name: str, files: Collection[str]) -> str:
    """The regular package or lone module that an installed file belongs to. A namespace is only the way there."""
    parts = name.split("/")
    for depth in range(1, len(parts)):
        if "/".join([*parts[:depth], "__init__.py"]) in files:
            return "/".join(parts[:depth])
    return "/".join(parts[:-1]) or name


def _is_a_copy(installed: Path, original: Path) -> bool:
    if installed.suffix != ".py" or installed.name in GENERATED:
        return True
    return original.is_file() and filecmp.cmp(installed, original, shallow=False)
