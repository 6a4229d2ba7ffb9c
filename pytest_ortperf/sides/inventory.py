"""Sorting all that a run used into the project's own files, its dependencies, and what git does not keep."""

import contextlib
import functools
import glob
import mmap
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import OrtPerfError
from ..host.trees import Tree
from ..worker.blobs import own_blob_id
from ..worker.code.tree import MODEL_SUFFIXES, SITES, is_in_an_environment
from ..worker.messages import SessionUse, Used
from ..workload.model import inspect
from . import distributions
from .installation import GENERATED
from .layout import files_under, looks_like_a_program
from .project import Project

# The test runner is no part of what users ship.
TEST_RUNNER = ("pytest", "pytest-ortperf", "pluggy", "iniconfig")
_THIS_PLUGIN = Path(__file__).resolve().parents[1]  # A project may hold a clone of it.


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
    ran: set[str] = field(default_factory=set)  # those of them that Python has run
    untracked: Tree = field(default_factory=dict)  # models and programs that it does not keep
    models: dict[str, UntrackedModel] = field(default_factory=dict)
    data: set[str] = field(default_factory=set)  # all else that it read in the project
    from_the_work_tree: set[str] = field(default_factory=set)  # It did not read these in its own checkout.
    records: dict[str, Path] = field(default_factory=dict)  # the dist-info folders of its dependencies
    has_unwatched_models: bool = False  # It opened one for which no session was seen.

    @property
    def programs(self) -> set[str]:
        return self.untracked.keys() - {name for model in self.models.values() for name in model.names}

    @property
    def distributions(self) -> dict[str, str]:
        return dict(distributions.InstalledVersions(self.records))

    def content_of(self, model: str) -> list[str]:
        return [self.untracked.get(name, "") for name in self.models[model].names]


def declared_paths(patterns: Sequence[str], folders: Sequence[Path]) -> list[Path]:
    """The files that `uses` names. A relative pattern is tried in each of `folders` in turn."""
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
    return [file for path in found for file in files_under(path)]


def take_inventory(project: Project, used: Used, kept: Mapping[str, str], declared: Collection[Path]) -> Inventory:
    """Git gave the side the files `kept`. `declared` has those that `uses` names."""
    return _Sorter(project, used, kept, declared).sorted()


class _Sorter:
    def __init__(self, project: Project, used: Used, kept: Mapping[str, str], declared: Collection[Path]) -> None:
        self._project = project
        self._used = used
        self._kept = kept
        self._declared = list(map(str, declared))
        self._found = Inventory()
        self._unhashed: dict[str, Path] = {}
        self._model_files: set[str] = set()  # their real paths
        self._written = {self._name_of(path) for path in used.written}
        self._outside_models = 0

    def sorted(self) -> Inventory:
        used = self._used
        read = list(dict.fromkeys([*used.opened, *self._declared]))
        self._sort_models([path for path in read if path.endswith(MODEL_SUFFIXES) and os.path.isfile(path)])
        for path in used.code:
            self._sort_file(path, is_code=True)
        for path in read:
            self._sort_file(path, is_code=False)
        for module, path in used.modules.items():
            if not (self._name_of(path) or Path(path).is_relative_to(_THIS_PLUGIN)):
                self._unhashed[f"({module})"] = Path(path)
        real = {name: path.resolve() for name, path in self._unhashed.items()}
        for name, blob in self._project.blob_ids(real).items():
            (self._found.files if self._is_kept(name) else self._found.untracked)[name] = blob
        return self._found

    def _sort_models(self, opened: list[str]) -> None:
        """One outside the project is numbered by its name, since the order of loading depends on earlier tests."""
        sessions: dict[str, list[SessionUse]] = {}
        paths: dict[str, str] = {}
        for path in [*(use.model for use in self._used.sessions if use.model), *opened]:
            paths.setdefault(os.path.realpath(path), path)
        has_bytes = any(not use.model for use in self._used.sessions)
        by_digest = {own_blob_id(path): os.path.realpath(path) for path in opened if has_bytes}
        for use in self._used.sessions:
            key = os.path.realpath(use.model) if use.model else by_digest.get(use.digest, use.digest)
            sessions.setdefault(key, []).append(use)
        self._found.has_unwatched_models = bool(self._declared) or not paths.keys() <= sessions.keys()
        for real in sorted(paths, key=lambda real: os.path.basename(paths[real])):
            self._sort_model(Path(paths[real]), sessions.pop(real, []))
        for digest, uses in sorted(sessions.items(), key=lambda item: item[1][0].line):
            if digest not in self._kept.values():
                name = self._name_of_an_outside_model(f"made in {uses[0].line.rpartition(':')[0]}")
                self._found.untracked[name] = digest
                self._found.models[name] = UntrackedModel(None, [name], uses)

    def _sort_model(self, path: Path, sessions: list[SessionUse]) -> None:
        digest = next((use.digest for use in sessions if use.model), "")
        model = UntrackedModel(path, sessions=sessions, is_declared=str(path) in self._declared)
        for file in (path,) if digest else _with_external_data(path):
            name = self._name_of(str(file))
            if (name and self._is_kept(name)) or (not name and _site_of(str(file))):
                self._sort_file(str(file), is_code=False)
                continue
            self._model_files.add(os.path.realpath(file))
            model.names.append(name or self._name_of_an_outside_model(file.name))
            if digest:
                self._found.untracked[model.names[-1]] = digest
            else:
                self._unhashed[model.names[-1]] = file
        if model.names:
            self._found.models[model.names[0]] = model

    def _name_of_an_outside_model(self, title: str) -> str:
        self._outside_models += 1
        return f"(model {self._outside_models}: {title})"

    def _sort_file(self, path: str, is_code: bool) -> None:
        name = self._name_of(path)
        if name is None:
            self._sort_foreign(path)
        elif self._project.is_excluded(name):
            return
        elif self._is_kept(name):
            self._sort_kept(name, path, is_code)
        elif os.path.basename(name) in GENERATED or not os.path.isfile(path):
            return
        elif is_in_an_environment(str(self._project.root / name), str(self._project.root)):
            self._sort_foreign(path)  # It makes no difference that the environment lies in the project's folder.
        elif "node_modules" in name.split("/"):  # A package is known by its manifest, which every system has alike.
            if name.endswith("/package.json"):
                self._unhashed[name] = Path(path)
        elif os.path.realpath(path) in self._model_files:
            return
        elif name not in self._written and (is_code or path in self._declared or looks_like_a_program(path)):
            self._unhashed[name] = Path(path)
        else:
            self._found.data.add(name)

    def _sort_kept(self, name: str, path: str, is_code: bool) -> None:
        if is_code:
            self._found.ran.add(name)
        if path.startswith(f"{self._project.root}{os.sep}") and not path.startswith(self._used.tree):
            self._found.from_the_work_tree.add(name)
        if name in self._kept:
            self._found.files[name] = self._kept[name]
        else:
            self._unhashed[name] = Path(path)

    def _sort_foreign(self, path: str) -> None:
        if not (place := _site_of(path)):
            if path in self._declared and os.path.realpath(path) not in self._model_files:
                self._unhashed[f"({os.path.basename(path)})"] = Path(path)
            return
        site, file = place
        record = distributions.owner_of(site, file)
        if record is None or distributions.name_of(record) in TEST_RUNNER or file.endswith(".pth"):
            return
        our_folder = Path(self._used.tree).parents[2]  # The old side's build may have installed it from there.
        if not any(distributions.comes_from(record, root) for root in (self._project.root, our_folder)):
            self._found.records[distributions.name_of(record)] = record
        elif "editable" not in file and os.path.basename(file) not in GENERATED:  # The project's build has made it.
            self._unhashed[f"({file})"] = site / file

    def _is_kept(self, name: str) -> bool:
        if self._project.in_git:
            return name in self._kept or name in self._project.tree
        return not name.startswith("(") and name not in self._written and os.path.basename(name) not in GENERATED

    def _name_of(self, path: str) -> str | None:
        """Within the project. A link may lead there from the side's environment."""
        for spelling in (path, os.path.realpath(path)):
            for folder in (self._used.tree, str(self._project.root)):
                if spelling.startswith(folder + os.sep) and "-packages" not in spelling[len(folder) :]:
                    return spelling[len(folder) + 1 :].replace(os.sep, "/")
        return None


def _site_of(path: str) -> tuple[Path, str] | None:
    """Where it really lies, and its name in there."""
    real = Path(os.path.realpath(path))
    site = next((folder for folder in real.parents if folder.name in SITES), None)
    return (site, real.relative_to(site).as_posix()) if site else None


def _with_external_data(model: Path) -> tuple[Path, ...]:
    with contextlib.suppress(OSError):
        status = model.stat()
        return _files_of_a_model(model, status.st_size, status.st_mtime_ns)
    return (model,)


@functools.cache
def _files_of_a_model(model: Path, *stamp: int) -> tuple[Path, ...]:
    """Each test asks again, and the search reads the whole file."""
    with contextlib.suppress(OSError, ValueError, OrtPerfError), model.open("rb") as stream:
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            names_files = data.find(b"\x08location") >= 0 or data.find(b"ep_cache_context") >= 0
        if names_files:
            found = inspect(model, str(model))
            return (*found.files, *found.side_files)
    return (model,)
