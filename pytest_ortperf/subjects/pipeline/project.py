"""Today's facts: the project's tree, and its own files and its dependencies among all that a run used."""

import contextlib
import filecmp
import fnmatch
import functools
import json
import mmap
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import urlparse
from urllib.request import url2pathname

from ...baseline.file import twins_folder
from ...errors import OrtPerfError
from ...host.git import GitError, Repository, own_blob_id
from ...host.trees import Tree, Trees
from ...request import Request
from ...worker.messages import Used
from ...workload.model import inspect
from . import distributions
from .distributions import SITES

_OURS = ("pytest_ortperf", "ortperf_worker", "onnxruntime", "pytest", "_pytest")
_GENERATED = ("_version.py", "version.py", "__version__.py")  # a build writes the commit into them
_NO_CONTENT = {"__pycache__", ".pytest_cache", *SITES}


def in_environment(path: Path) -> bool:
    library = Path(os.__file__).parent
    own = (library, library.with_name("DLLs"), Path(sys.prefix, "bin"), Path(sys.prefix, "Scripts"))
    zipped_library = path.suffix == ".zip" and path.is_relative_to(sys.base_prefix)
    return zipped_library or any(site in path.parts for site in SITES) or any(map(path.is_relative_to, own))


@dataclass
class Inventory:
    """What one run used. Paths are relative to the project's root, and digests are git's blob ids."""

    files: Tree = field(default_factory=dict)  # that git keeps
    unkept: Tree = field(default_factory=dict)  # other models and modules. Outside the project, a name in brackets
    local: list[str] = field(default_factory=list)  # all that it read in the project and that git ignores, but modules
    sources: dict[str, Path] = field(default_factory=dict)  # where each of `files` was read
    distributions: dict[str, str] = field(default_factory=dict)
    records: dict[str, Path] = field(default_factory=dict)  # their dist-info folders
    packages: dict[str, set[str]] = field(default_factory=dict)  # the top-level names, by distribution
    homes: dict[str, str] = field(default_factory=dict)  # see CodeSpec


class Project:
    def __init__(self, request: Request, factory_file: str) -> None:
        self._patterns, self._trees, self._why_not = request.test_files, None, ""
        try:
            self._trees = Trees(Repository.around(request.folders[0]))
        except GitError as error:
            self._why_not = str(error)
        self.root = self._trees.repository.root if self._trees else request.folders[-1].resolve()
        self.baseline = request.baseline_path.resolve()
        written = (path.resolve() for path in (self.baseline, twins_folder(self.baseline), *request.outputs))
        self._aside = tuple(f"{name}/" for path in written if (name := self.name_of(path)))
        own_tests = (self.name_of(Path(file).resolve()) for file in (request.test_file, factory_file) if file)
        self._own_tests = [name for name in own_tests if name and self.looks_like_a_test(name)]

    @property
    def trees(self) -> Trees:
        if self._trees is None:
            raise GitError(self._why_not)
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
        """What this plugin and Python write, and environments."""
        return f"{path}/".startswith(self._aside) or not _NO_CONTENT.isdisjoint(path.split("/"))

    def looks_like_a_test(self, path: str) -> bool:
        name = PurePosixPath(path).name
        return any(
            fnmatch.fnmatch(f"/{path}" if "/" in p else name, f"*/{p}" if "/" in p else p) for p in self._patterns
        )

    def is_shared(self, path: str) -> bool:
        """Today's on both sides. Any other file is the project's, whatever it is called."""
        return path in self._own_tests or path.rpartition("/")[2] == "conftest.py"

    def name_of(self, path: Path) -> str | None:
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else None

    def stored_name(self, name: str) -> str:
        """Relative to the baseline, as tests are. One in brackets is no path."""
        return (
            name if name.startswith("(") else Path(os.path.relpath(self.root / name, self.baseline.parent)).as_posix()
        )

    def own_name(self, stored: str) -> str | None:
        """None if it leads out of the project."""
        return stored if stored.startswith("(") else self.name_of(Path(os.path.normpath(self.baseline.parent / stored)))

    def blob_ids(self, files: dict[str, Path]) -> Tree:
        if self._trees:
            return self._trees.blob_ids(files)
        return {name: own_blob_id(path) for name, path in files.items() if path.is_file()}

    def inventory(self, used: Used, copy: Path | None = None, kept: Tree | None = None) -> Inventory:
        """For the old side, `copy` is the folder that it ran in, and `kept` what git gave it."""
        found, installed, unkept = Inventory(), dict[tuple[Path, str], list[Path]](), dict[str, Path]()
        models = {path.resolve(): path.name for file in used.models for path in _with_external_data(Path(file))}
        modules = {Path(os.path.realpath(file)): name for name, file in used.modules.items()}
        outside = 0

        def sort(name: str, path: Path) -> None:
            is_module = path in modules or path.suffix == ".py"
            if name in (self.tree if kept is None else kept) or not self.in_git:
                found.sources |= {} if self.is_shared(name) else {name: path}
                return
            found.local += [name] * (not is_module)
            unkept.update({name: path} if (is_module or path in models) and path.name not in _GENERATED else {})

        for path in {**models, **modules, **dict.fromkeys(Path(os.path.realpath(file)) for file in used.opened)}:
            name = path.relative_to(copy).as_posix() if copy and path.is_relative_to(copy) else self.name_of(path)
            top = modules.get(path, "").partition(".")[0]
            if (
                top in _OURS
                or path.suffix == ".pyc"
                or not path.is_file()
                or (top in sys.stdlib_module_names and not name)
            ):
                continue
            if site := next((folder for folder in path.parents if folder.name in SITES), None):
                installed.setdefault((site, path.relative_to(site).parts[0]), []).append(path)
            elif in_environment(path) or (name and (self.is_aside(name) or name.startswith(".git/"))):
                continue
            elif name:
                sort(name, path)
            elif path in models:
                unkept[f"(model {(outside := outside + 1)}: {models[path]})"] = path
            elif top:
                unkept[f"({modules[path]})"] = path
        for (site, top), paths in installed.items():
            names, package = [path.relative_to(site).as_posix() for path in paths], top.partition(".")[0]
            records = [] if package in _OURS else distributions.owners(site, names)
            if (home := self._home(site, names, records)) is not None:
                found.homes[package] = home
                for name, path in zip(names, paths):
                    sort(PurePosixPath(home, name).as_posix(), path)
                continue
            for record in records:
                name, version = distributions.name_and_version(record)
                found.records[name] = record
                found.distributions[name] = version
                found.packages.setdefault(name, set()).add(package)

        known = self.tree if kept is None else kept
        in_place = {
            name for name, path in found.sources.items() if name in known and path == (copy or self.root) / name
        }
        blobs = self.blob_ids({name: path for name, path in (found.sources | unkept).items() if name not in in_place})
        found.files = {name: blobs.pop(name, "") or known[name] for name in sorted(found.sources)}
        found.unkept = blobs
        return found

    def _home(self, site: Path, names: Sequence[str], records: Sequence[Path]) -> str | None:
        """The folder of the project that an installed package was copied from, if it was."""
        origins = (record / "direct_url.json" for record in records)
        urls = [urlparse(json.loads(origin.read_bytes()).get("url", "")) for origin in origins if origin.is_file()]
        from_here = any(url.scheme == "file" and self.name_of(Path(url2pathname(url.path)).resolve()) for url in urls)
        names = [name for name in names if name.endswith(".py")]
        for home in homes_of(names[0], self.tree) if names else ():
            copies = [(site / name, self.root / home / name) for name in names if Path(name).name not in _GENERATED]
            if from_here or all(there.is_file() and filecmp.cmp(here, there, False) for here, there in copies):
                return home
        return None


def homes_of(module_file: str, tree: Tree) -> list[str]:
    """The folders that such a file could be imported from, the shortest first."""
    ends = [path for path in tree if path.endswith(module_file) and f"/{path}".endswith(f"/{module_file}")]
    homes = [path.removesuffix(module_file) for path in sorted(ends, key=len)]
    return [
        home.rstrip("/") or "." for home in homes if "build" not in home.split("/") and f"{home}__init__.py" not in tree
    ]


def _with_external_data(model: Path) -> tuple[Path, ...]:
    with contextlib.suppress(OSError, ValueError, OrtPerfError), model.open("rb") as stream:
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            names_files = data.find(b"\x08location") >= 0 or data.find(b"ep_cache_context") >= 0
        if names_files:
            found = inspect(model, str(model))
            return (*found.files, *found.side_files)
    return (model,)
