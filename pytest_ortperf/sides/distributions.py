"""Installed distributions: their names, versions, origins and files."""

import functools
import hashlib
import json
from collections import UserDict
from collections.abc import Callable, Iterable
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from ..backends.fetch import code_digest
from ..worker.code.tree import SITES

# One name has many spellings, such as Foo_Bar and foo-bar.
canonical: Callable[[str], str] = canonicalize_name


def records_in(site: Path) -> list[Path]:
    """A distribution's record is its dist-info or egg-info folder."""
    return sorted(site.glob("*-info"))


def installed(paths: Iterable[str | Path]) -> dict[str, Path]:
    """The records by name. The first of `paths` wins, as it does for an import."""
    sites = [Path(path) for path in paths if Path(path).name in SITES]
    return {name_of(record): record for site in reversed(sites) for record in records_in(site)}


def name_of(record: Path) -> str:
    return canonical(record.stem.partition("-")[0])


@functools.cache
def version_of(record: Path) -> str:
    """One that no index gave is told apart by a mark: its commit, or a digest. Its address may be a secret."""
    version = record.stem.partition("-")[2] if record.suffix == ".dist-info" else Distribution.at(record).version
    origin = origin_of(record)
    url = urlparse(origin.get("url", ""))
    mark = None
    if "vcs_info" in origin:
        mark = origin["vcs_info"].get("commit_id")
    elif url.scheme in ("http", "https"):
        mark = hashlib.sha256(url.path.encode()).hexdigest()[:16]
    elif origin and not origin.get("dir_info", {}).get("editable"):
        mark = code_digest(record)
    return f"{version} @ {mark}" if mark else version


class InstalledVersions(UserDict[str, Any]):
    """It is made of records by name, and gives their versions. Each is read when it is asked for, since few are."""

    def __getitem__(self, name: str) -> str:
        return version_of(self.data[name])


@functools.cache
def origin_of(record: Path) -> dict[str, Any]:
    """Its direct_url.json. In a conda package, that tells only where the package was built."""
    text = Distribution.at(record).read_text("direct_url.json")
    if not text or (Distribution.at(record).read_text("INSTALLER") or "").strip() == "conda":
        return {}
    return dict(json.loads(text))


def comes_from(record: Path, root: Path) -> bool:
    """Whether it was installed from a folder or a wheel in the project."""
    url = urlparse(origin_of(record).get("url", ""))
    return url.scheme == "file" and Path(url2pathname(url.path)).resolve().is_relative_to(root)


@functools.cache
def owner_of(site: Path, file: str) -> Path | None:
    """The record that lists a file. Most are named as their package is, which spares reading every one."""
    top = canonical(file.partition("/")[0].partition(".")[0])
    for record in sorted(records_in(site), key=lambda record: top not in canonical(record.name)):
        lists_nothing = not files_of(record)  # A system's own packages do not.
        if file in files_of(record) or (lists_nothing and name_of(record) == top):
            return record
    return None


@functools.cache
def files_of(record: Path) -> frozenset[str]:
    lines = (Distribution.at(record).read_text("RECORD") or "").splitlines()
    return frozenset(line.rsplit(",", 2)[0].strip('"') for line in lines)
