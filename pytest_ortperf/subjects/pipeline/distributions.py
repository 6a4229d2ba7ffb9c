"""What is installed, and what a commit says that it depends on."""

import functools
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import Distribution
from pathlib import Path

SITES = ("site-packages", "dist-packages")
_DEPENDENCY_FILES = re.compile(
    r"(requirements|constraints)[^/]*(/[^/]+)?\.(txt|in)$|(^|/)(pyproject\.toml|setup\.(py|cfg)|Pipfile(\.lock)?"
    r"|(uv|poetry|pdm|pixi)\.lock|pylock[^/]*\.toml|environment[^/]*\.ya?ml)$"
)


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed(paths: Sequence[str]) -> dict[str, str]:
    """Versions by name. The first of `paths` wins, as it does for an import."""
    records = [record for path in reversed(paths) if Path(path).name in SITES for record in _records(Path(path))]
    return dict(map(name_and_version, records))


def name_and_version(record: Path) -> tuple[str, str]:
    name, _, version = record.stem.partition("-")
    return canonical(name), version if record.suffix == ".dist-info" else Distribution.at(record).version


def owners(site: Path, files: Sequence[str]) -> list[Path]:
    """The records of the distributions that hold these files of one top-level package. A namespace has several."""
    top, left, found = canonical(files[0].partition("/")[0].partition(".")[0]), set(files), []
    # Most are named as their package is, which spares reading every record.
    for record in sorted(_records(site), key=lambda record: top not in canonical(record.name)):
        listing = _listing(record)
        # A system's own packages come without a list of their files.
        if not left.isdisjoint(listing) or (not listing and name_and_version(record)[0] == top):
            found.append(record)
            left = left - listing if listing else set()
        if not left:
            break
    return found


def declared(tree: Path, files: Iterable[str]) -> set[str]:
    """Every word of the dependency files among `files` that could be a distribution's name."""
    texts = (
        (tree / name).read_text(errors="replace")
        for name in files
        if _DEPENDENCY_FILES.search(name) and (tree / name).is_file()
    )
    return {canonical(word) for text in texts for word in re.findall(r"[A-Za-z0-9][\w.-]*", re.sub("#.*", "", text))}


def _records(site: Path) -> list[Path]:
    return sorted(site.glob("*-info"))


@functools.cache
def _listing(record: Path) -> frozenset[str]:
    lines = (Distribution.at(record).read_text("RECORD") or "").splitlines()
    return frozenset(line.rsplit(",", 2)[0].strip('"') for line in lines)
