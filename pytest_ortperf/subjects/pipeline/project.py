"""Telling the project's own files from its dependencies, among all that a run used."""

import contextlib
import filecmp
import fnmatch
import functools
import importlib.metadata
import json
import mmap
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import urlparse
from urllib.request import url2pathname

from ...errors import OrtPerfError
from ...host.git import GitError, Repository, own_blob_id
from ...request import Request
from ...worker.messages import Used
from ...workload.model import inspect

_SITES = ("site-packages", "dist-packages")
_OURS = ("pytest_ortperf", "ortperf_worker", "onnxruntime", "pytest", "_pytest")
_GENERATED = ("_version.py", "version.py", "__version__.py")  # a build writes the commit into them


def in_environment(path: Path) -> bool:
    library = Path(os.__file__).parent
    own = (library, library.with_name("DLLs"), Path(sys.prefix, "bin"), Path(sys.prefix, "Scripts"))
    return path.suffix == ".zip" or any(site in path.parts for site in _SITES) or any(map(path.is_relative_to, own))


@dataclass
class Inventory:
    """Paths are relative to the project's root, and digests are git's blob ids."""

    files: dict[str, str] = field(default_factory=dict)
    untracked: dict[str, str] = field(default_factory=dict)  # outside the root, they go by their name
    distributions: dict[str, str] = field(default_factory=dict)
    homes: dict[str, str] = field(default_factory=dict)  # see CodeSpec


class Project:
    def __init__(self, request: Request) -> None:
        self._patterns = request.test_files
        self.repository: Repository | None = None
        self.why_no_repository = ""
        try:
            self.repository = Repository.around(request.folders[0])
        except GitError as error:
            self.why_no_repository = str(error)
        self.root = self.repository.root if self.repository else request.folders[-1].resolve()
        self.baseline = request.baseline_path.resolve()

    def is_test(self, path: str) -> bool:
        name = PurePosixPath(path).name
        return any(
            fnmatch.fnmatch(f"/{path}" if "/" in p else name, f"*/{p}" if "/" in p else p) for p in self._patterns
        )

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

    def blob_ids(self, files: dict[str, Path]) -> dict[str, str]:
        paths = list(files.values())
        return dict(zip(files, self.repository.blob_ids(paths) if self.repository else map(own_blob_id, paths)))

    def inventory(self, used: Used) -> Inventory:
        found, installed = Inventory(), dict[tuple[Path, str], list[Path]]()
        own: dict[str, Path] = {}
        other: dict[str, Path] = {}
        models = [file for use in used.sessions if use.model for file in _with_external_data(Path(use.model))]
        modules = {Path(os.path.realpath(file)): name for name, file in used.modules.items()}
        for path in [*modules, *(Path(os.path.realpath(file)) for file in [*map(str, models), *used.opened])]:
            name, module = self.name_of(path), modules.get(path, "")
            if module.partition(".")[0] in _OURS or not path.is_file() or path.suffix == ".pyc":
                continue
            if site := next((folder for folder in path.parents if folder.name in _SITES), None):
                installed.setdefault((site, path.relative_to(site).parts[0]), []).append(path)
            elif module.partition(".")[0] in sys.stdlib_module_names and not name:
                continue
            elif name and not in_environment(path):
                if not self.is_test(name) and path != self.baseline and not name.startswith(".git/"):
                    (other if self._in_submodule(path) else own)[name] = path
            elif not in_environment(path):
                other[f"({module or path.name})"] = path
        for (site, top), paths in installed.items():
            package = top.partition(".")[0]
            distribution = _distribution(site, top)
            if (home := self._home(site, top, paths, distribution)) is not None:
                found.homes[package] = home
                own |= {PurePosixPath(home, path.relative_to(site).as_posix()).as_posix(): path for path in paths}
            elif distribution:
                found.distributions[distribution.metadata["Name"].lower()] = distribution.version
        ignored = self.repository.ignored(list(own)) if self.repository else set()
        other |= {name: own.pop(name) for name in ignored}
        blobs = self.blob_ids(own | {name: path for name, path in other.items() if path.name not in _GENERATED})
        found.files = {name: blobs.pop(name) for name in sorted(own)}
        found.untracked = dict(sorted(blobs.items()))
        return found

    def _in_submodule(self, path: Path) -> bool:
        return any((folder / ".git").exists() for folder in path.parents if self.root in folder.parents)

    @functools.cached_property
    def _sources(self) -> list[str]:
        listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", "*.py")
        return self.repository.lines(*listing) if self.repository else []

    def _home(
        self, site: Path, top: str, paths: list[Path], distribution: importlib.metadata.Distribution | None
    ) -> str | None:
        """The folder of the project that an installed package was copied from, if it was."""
        origin = distribution.read_text("direct_url.json") if distribution else None
        url = urlparse(json.loads(origin).get("url", "")) if origin else None
        from_here = url and url.scheme == "file" and self.name_of(Path(url2pathname(url.path)).resolve())
        names = [path.relative_to(site).as_posix() for path in paths if path.suffix == ".py"]
        for source in sorted((s for s in self._sources if names and f"/{s}".endswith(f"/{names[0]}")), key=len):
            home = source.removesuffix(names[0]).rstrip("/") or "."
            if "build" in home.split("/") or (self.root / home / "__init__.py").exists():
                continue
            copies = [(site / name, self.root / home / name) for name in names if Path(name).name not in _GENERATED]
            if from_here or all(there.is_file() and filecmp.cmp(here, there, False) for here, there in copies):
                return home
        return None


@functools.cache
def _distribution(site: Path, top: str) -> importlib.metadata.Distribution | None:
    """Most are named as their package is, which spares reading every record."""
    name = re.sub(r"[-_.]+", "_", top.partition(".")[0]).lower()
    records = sorted(site.glob("*-info"), key=lambda record: record.name.partition("-")[0].lower() != name)
    for record in records:
        distribution = importlib.metadata.Distribution.at(record)
        listing = distribution.read_text("RECORD") or ""
        # A system's own packages come without a record.
        named = record.name.partition("-")[0].lower() == name
        if re.search(rf"^{re.escape(top)}[/,]", listing, re.MULTILINE) or (named and not listing):
            return distribution
    return None


def _with_external_data(model: Path) -> tuple[Path, ...]:
    with contextlib.suppress(OSError, ValueError, OrtPerfError), model.open("rb") as stream:
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            names_files = data.find(b"\x08location") >= 0 or data.find(b"ep_cache_context") >= 0
        if names_files:
            found = inspect(model, str(model))
            return (*found.files, *found.side_files)
    return (model,)
