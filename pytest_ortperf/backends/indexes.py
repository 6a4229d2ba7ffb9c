"""The package indexes that a project's own files name. pip and uv see only their own settings."""

import contextlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# The installer's flags that confine it to one source. Without any, it uses the indexes that it is set up with.
SourceFlags = tuple[str, ...]

REQUIREMENTS_FILE = re.compile(r"(requirements|constraints)[^/]*(/[^/]+)?\.(txt|in)$")
_SOURCE_LINE = re.compile(r"^\s*(-i|--index-url|--extra-index-url|-f|--find-links)[ =]+[\"']?([^\s\"']+)", re.MULTILINE)
_TOML_FILES = ("pyproject.toml", "uv.toml", "Pipfile")


def sources_named_in(root: Path, files: Iterable[str]) -> list[SourceFlags]:
    found: list[SourceFlags] = []
    for name in files:
        path = root / name
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):  # A broken file names none.
            if REQUIREMENTS_FILE.search(name):
                found += _in_requirements(path)
            elif path.name in _TOML_FILES:
                found += [("--index-url", url) for url in _in_toml(path)]
    return list(dict.fromkeys(found))


def _in_requirements(path: Path) -> list[SourceFlags]:
    found: list[SourceFlags] = []
    for flag, place in _SOURCE_LINE.findall(path.read_text(encoding="utf-8-sig", errors="replace")):
        if flag in ("-f", "--find-links"):
            found.append(("--no-index", "--find-links", place if "://" in place else str(path.parent / place)))
        else:
            found.append(("--index-url", place))
    return found


def _in_toml(path: Path) -> list[str]:
    top = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    tools = top.get("tool", {})
    urls: list[Any] = []
    for table in (top, *(tools.get(tool, {}) for tool in ("uv", "poetry", "pdm"))):
        urls += [table.get("index-url"), *table.get("extra-index-url", [])]
        urls += [source.get("url") for source in (*table.get("index", []), *table.get("source", []))]
    return [url for url in urls if isinstance(url, str)]
