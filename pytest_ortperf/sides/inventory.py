"""Sorting all that a run used into the project's own files, its dependencies, and what git does not keep."""

import contextlib
import mmap
import os
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import OrtPerfError
from ..host.git import own_blob_id
from ..host.inotify import Opened
from ..host.trees import Tree
from ..worker.code.tree import SITES
from ..worker.messages import SessionUse, Used
from ..workload.model import inspect
from . import distributions, packages
from .project import Project, in_environment

# The runtime is compared apart from other distributions, and the test runner is no part of what users ship.
_NO_DEPENDENCIES = ("pytest", "_pytest", "ortperf_worker", "onnxruntime", "pluggy", "iniconfig", "py", "execnet")
_THIS_PLUGIN = Path(__file__).resolve().parents[1]  # A project may hold a clone of it.
_MODEL_SUFFIXES = (".onnx", ".ort")
_PROGRAM_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".jar", ".class", ".sh", ".pyd", ".dll", ".exe")
# ELF, Mach-O, WebAssembly and scripts begin with these.
_PROGRAM_MARKS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\0asm", b"#!/")


@dataclass
class UntrackedModel:
    path: Path | None  # None if it was given as bytes
    names: list[str] = field(default_factory=list)  # in Inventory.untracked: its own, then those of its external data
    sessions: list[SessionUse] = field(default_factory=list)  # none if native code opened it, or nothing ran it
    is_declared: bool = False


@dataclass
class Inventory:
    """Names are relative to the project's root, and digests are git's blob ids. A name in brackets lies outside."""

    files: Tree = field(default_factory=dict)  # that git keeps
    untracked: Tree = field(default_factory=dict)  # models and programs that it does not keep
    models: dict[str, UntrackedModel] = field(default_factory=dict)
    data: set[str] = field(default_factory=set)  # all else that it read in the project
    written: set[str] = field(default_factory=set)
    sources: dict[str, Path] = field(default_factory=dict)  # where each of the project's files was read
    distributions: dict[str, str] = field(default_factory=dict)  # their versions
    records: dict[str, Path] = field(default_factory=dict)  # their dist-info folders
    packages: dict[str, set[str]] = field(default_factory=dict)  # their top-level names
    imported_by_the_worker: set[str] = field(default_factory=set)  # and not only by its children
    homes: dict[str, str] = field(default_factory=dict)  # see CodeSpec
    own_packages: dict[str, Path] = field(default_factory=dict)  # where those of `homes` are installed
    has_unwatched_models: bool = False  # It opened one for which no session was seen.

    @property
    def programs(self) -> set[str]:
        return self.untracked.keys() - {name for model in self.models.values() for name in model.names}

    def content_of(self, model: str) -> list[str]:
        return [self.untracked.get(name, "") for name in self.models[model].names]


def take_inventory(
    project: Project, used: Used, opened: Opened, declared: Collection[Path], folder: Path, kept: Tree
) -> Inventory:
    """The side ran in `folder`, where git gave it the files `kept`. `declared` has the paths that `uses` names."""
    sorter = _Sorter(project, used, opened, declared, folder, kept)
    sorter.sort_models()
    sorter.sort_other_files()
    sorter.sort_installed_files()
    return sorter.with_digests()


class _Sorter:
    def __init__(
        self, project: Project, used: Used, opened: Opened, declared: Collection[Path], folder: Path, kept: Tree
    ) -> None:
        self._project = project
        self._used = used
        self._folder = folder
        self._kept = kept
        self._found = Inventory()
        self._modules = {_real(file): name for name, file in used.modules.items()}
        self._named_files = {_real(path) for path in declared if path.is_file()}
        self._declared = [file for path in declared for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
        self._code = {*self._modules, *map(_real, used.code)}
        written = {*map(_real, used.written), *map(_real, opened.written)}
        self._found.written = set(filter(None, map(self._name_of, written)))
        self._read = [*map(Path, used.opened), *opened.read, *self._declared]
        self._unhashed: dict[str, Path] = {}
        self._sorted: set[Path] = set()
        self._installed: dict[tuple[Path, str], list[str]] = {}  # by site and top-level name
        self._outside_models = 0

    def sort_models(self) -> None:
        """Those with a path come first, in the order of loading, since a model outside is known by its place."""
        sessions = self._used.sessions
        opened = [path for path in self._read if path.suffix in _MODEL_SUFFIXES and path.is_file()]
        for path in dict.fromkeys([*(Path(use.model) for use in sessions if use.model), *opened]):
            if _real(path) not in self._sorted:
                self._sort_model(path, [use for use in sessions if use.model and _real(use.model) == _real(path)])
        given_as_bytes = [use for use in sessions if not use.model]
        by_digest = {own_blob_id(path): _real(path) for path in opened if given_as_bytes}
        for digest in dict.fromkeys(use.digest for use in given_as_bytes):
            self._sort_bytes([use for use in given_as_bytes if use.digest == digest], by_digest.get(digest))
        watched = {_real(use.model) for use in sessions if use.model} | set(by_digest.values())
        self._found.has_unwatched_models = bool(self._declared) or not watched.issuperset(map(_real, opened))

    def sort_other_files(self) -> None:
        for path in dict.fromkeys([*self._modules, *sorted(self._code), *map(_real, self._read)]):
            module = self._modules.get(path, "")
            if path in self._sorted or path.suffix == ".pyc" or not path.is_file() or self._is_installed(path):
                continue
            name = self._name_of(path)
            top = module.partition(".")[0]
            if in_environment(path) or _is_no_dependency(top) or path.is_relative_to(_THIS_PLUGIN):
                continue
            if name:
                self._sort_own(name, path)
            elif module and top not in sys.stdlib_module_names:
                self._unhashed[f"({module})"] = path
            elif path in self._named_files:
                self._unhashed[f"({path.name})"] = path

    def sort_installed_files(self) -> None:
        for (site, top), files in self._installed.items():
            if _is_no_dependency(top):
                continue
            owners = distributions.owners(site, files)
            unowned = set(files).difference(*owners.values())
            for record, owned in [*owners.items(), (None, sorted(unowned))]:
                name = distributions.name_of(record) if record else ""
                if not self._sort_as_own(site, owned, record) and record and not name.startswith("pytest-"):
                    self._found.records[name] = record
                    self._found.packages.setdefault(name, set()).add(top)
                    if any(site / file in self._modules for file in owned):
                        self._found.imported_by_the_worker.add(name)
        self._found.distributions = {name: distributions.version_of(r) for name, r in self._found.records.items()}

    def with_digests(self) -> Inventory:
        found = self._found
        kept_sources = {name: path for name, path in found.sources.items() if self._is_kept(name)}
        in_place = {name for name, path in kept_sources.items() if name in self._kept and path == self._folder / name}
        elsewhere = {name: path for name, path in kept_sources.items() if name not in in_place}
        blobs = self._project.blob_ids(elsewhere | self._unhashed)
        found.files = {name: blobs.pop(name, "") or self._kept[name] for name in sorted(kept_sources)}
        found.untracked |= blobs
        return found

    def _sort_model(self, path: Path, sessions: list[SessionUse]) -> None:
        digest = next((use.digest for use in sessions), "")
        model = UntrackedModel(path, sessions=sessions, is_declared=path in self._declared)
        files = (path,) if digest else _with_external_data(path)
        for file in files:
            real = _real(file)
            self._sorted.add(real)
            if self._is_installed(real):
                continue
            name = self._name_of(real)
            if name and self._is_kept(name):
                self._found.sources[name] = real
                continue
            model.names.append(name or self._name_of_an_outside_model(file.name))
            if digest:
                self._found.untracked[model.names[-1]] = digest
            else:
                self._unhashed[model.names[-1]] = real
        if model.names:
            self._found.models[model.names[0]] = model

    def _sort_bytes(self, sessions: list[SessionUse], read_from: Path | None) -> None:
        if read_from:
            for model in self._found.models.values():
                if model.path and _real(model.path) == read_from:
                    model.sessions += sessions
        elif sessions[0].digest not in self._kept.values():
            name = self._name_of_an_outside_model(f"made in {sessions[0].line.rpartition(':')[0]}")
            self._found.untracked[name] = sessions[0].digest
            self._found.models[name] = UntrackedModel(None, [name], sessions)

    def _name_of_an_outside_model(self, title: str) -> str:
        self._outside_models += 1
        return f"(model {self._outside_models}: {title})"

    def _sort_own(self, name: str, path: Path) -> None:
        if self._project.is_aside(name) or self._project.is_shared(name) or name.startswith(".git/"):
            return
        self._found.sources[name] = path
        if self._is_kept(name) or path.name in packages.GENERATED:
            return
        if "node_modules" in name.split("/"):  # A package is known by its manifest, which every system has alike.
            if path.name == "package.json":
                self._unhashed[name] = path
        elif path in self._code or path in self._named_files or looks_like_a_program(path):
            self._unhashed[name] = path
        else:
            self._found.data.add(name)

    def _sort_as_own(self, site: Path, files: list[str], record: Path | None) -> bool:
        """Whether the installed `files` are a copy of the project's. If so, they count as the project's."""
        from_here = record is not None and distributions.comes_from(record, self._project.root)
        by_package: dict[str, list[str]] = {}
        for file in files:
            by_package.setdefault(packages.package_of(site, file), []).append(file)
        is_own = False
        for package, used in by_package.items():
            home = packages.home_in(self._kept, package, used, renamed=from_here)
            if home is None or not (from_here or packages.is_a_copy(site, package, used, self._folder / home)):
                continue
            is_own = True
            self._found.homes[package] = home
            self._found.own_packages[package] = site / package
            for file in used:
                self._sort_own(home + file.removeprefix(package), site / file)
        is_editable = from_here and bool(record and distributions.origin_of(record).get("dir_info", {}).get("editable"))
        return is_own or is_editable

    def _is_installed(self, path: Path) -> bool:
        """If it is, it is kept for sort_installed_files."""
        site = next((folder for folder in path.parents if folder.name in SITES), None)
        # Python reads every .pth file as it starts, whatever the code goes on to import.
        if site and not (path.parent == site and path.suffix == ".pth"):
            file = path.relative_to(site)
            self._installed.setdefault((site, file.parts[0].partition(".")[0]), []).append(file.as_posix())
        return site is not None

    def _is_kept(self, name: str) -> bool:
        if self._project.in_git:
            return name in self._kept
        return name not in self._found.written and Path(name).name not in packages.GENERATED

    def _name_of(self, path: Path) -> str | None:
        if path.is_relative_to(self._folder):
            return path.relative_to(self._folder).as_posix()
        return self._project.name_of(path)


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _is_no_dependency(top_level_name: str) -> bool:
    return top_level_name in _NO_DEPENDENCIES or top_level_name.startswith("pytest_")


def looks_like_a_program(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as stream:
        return path.suffix in _PROGRAM_SUFFIXES or stream.read(4).startswith(_PROGRAM_MARKS)
    return False


def _with_external_data(model: Path) -> tuple[Path, ...]:
    with contextlib.suppress(OSError, ValueError, OrtPerfError), model.open("rb") as stream:
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            names_files = data.find(b"\x08location") >= 0 or data.find(b"ep_cache_context") >= 0
        if names_files:
            found = inspect(model, str(model))
            return (*found.files, *found.side_files)
    return (model,)
