"""The versions that a project's own files ask for, and which of those a change has moved."""

import contextlib
import json
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from ..backends.indexes import REQUIREMENTS_FILE
from .distributions import canonical

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_LOCK = re.compile(r"(^|/)((uv|poetry|pdm)\.lock|pylock[^/]*\.toml)$")
_OTHER = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|Pipfile(\.lock)?|pixi\.(toml|lock)|environment[^/]*\.ya?ml)$"
)
# A name with a version, as in `numpy = "^1.26"`, `- numpy=1.26`, `"numpy": {"version": "==1.26"` or an address.
_LOOSE = re.compile(
    r"""([A-Za-z][\w.-]*?)(?:"?\s*[=:]\s*(?:\{[^{}]*?version"?\s*[=:]\s*)?"?([\^~<>=!]*\d[\w.*,<>=!]*)|-(\d[\w.]*)-\S+\.(?:whl|conda|bz2))"""
)
_QUOTED = re.compile(r"""(?m)"([^"\n]*)"|'([^'\n]*)'|^\s+-?\s*(\S.*)$""")

# A version such as "1.2", a range such as "<2", or a commit as "@ abc".
Pin = str
Pins = dict[str, list[Pin]]  # by distribution. A lock may hold one for each kind of machine.


@dataclass
class MovedPins:
    older: dict[str, Pin] = field(default_factory=dict)  # The old files ask for this, and it is not what is installed.
    added: set[str] = field(default_factory=set)
    not_installed: dict[str, Pin] = field(default_factory=dict)  # Today's files ask for this, and the old one is there.


def is_a_dependency_file(name: str) -> bool:
    return any(pattern.search(name) for pattern in (_LOCK, REQUIREMENTS_FILE, _OTHER))


def admits(pin: Pin, version: str | None) -> bool:
    """`version` is an installed one, with its commit if it has one."""
    release, _, commit = (version or "").partition(" @ ")
    if "@ " in pin:
        return bool(commit) and commit.startswith(pin.partition("@ ")[2])
    try:
        return SpecifierSet(f"=={pin}" if pin[:1].isdigit() else pin).contains(Version(release), prereleases=True)
    except (InvalidSpecifier, InvalidVersion):
        return pin == version


def moved_pins(
    then: Mapping[str, bytes], today: Mapping[str, bytes], installed: Mapping[str, str], folder: str
) -> MovedPins:
    """The first two have the dependency files by name, and the tests lie in `folder`."""
    old = {file: pins_in(file, content) for file, content in then.items()}
    new = {file: pins_in(file, content) for file, content in today.items()}
    named_then, named_today = ({name for pins in side.values() for name in pins} for side in (old, new))
    found = MovedPins(added=named_today - named_then)
    for file in sorted(old, key=lambda file: bool(_LOCK.search(file))):  # A lock has the last word.
        for name, pins in old[file].items():
            todays = new.get(file, {}).get(name, [])
            # A file may name a distribution several times, and what has stayed must not hide what has moved.
            gone = [pin for pin in pins if pin not in todays]
            come = [pin for pin in todays if pin not in pins]
            version = installed.get(name)
            if not gone or (version is None and name in named_today):
                continue
            asks_for_another = bool(come and version) and not _any_admits(come, version) and "@ " not in come[-1]
            if _any_admits(gone, version):
                if asks_for_another and _applies_to(file, folder):
                    found.not_installed[name] = come[-1]
            elif not asks_for_another and _is_better(gone[-1], found.older.get(name)):
                found.older[name] = gone[-1]
    return found


def pins_in(file: str, content: bytes) -> Pins:
    text = content.decode(json.detect_encoding(content), errors="replace")
    if _LOCK.search(file):
        listed = _in_a_lock(text)
    elif REQUIREMENTS_FILE.search(file):
        listed = _of_requirements(re.sub(r"\\\r?\n", " ", text).splitlines())
    else:
        listed = _in_any_other_file(text)
    found: Pins = {}
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):  # No installer would read it either.
        for name, pin in listed:
            found.setdefault(canonical(name), []).append(pin)
    return found


def _any_admits(pins: Collection[Pin], version: str | None) -> bool:
    return any(admits(pin, version) for pin in pins)


def _is_better(pin: Pin, other: Pin | None) -> bool:
    """One version says more than a range."""
    return other is None or pin[:1].isdigit() or not other[:1].isdigit()


def _of_requirements(lines: list[str]) -> Iterator[tuple[str, Pin]]:
    for line in lines:
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(re.split(r"(^|\s)(#|--)", line)[0])
            if not _holds_here(str(requirement.marker or "")):
                continue
            exact = re.fullmatch(r"===?([^,*]+)", str(requirement.specifier))
            if requirement.url:
                yield requirement.name, "@ " + re.split("[@#]", requirement.url.partition("#")[0])[-1]
            else:
                yield requirement.name, exact[1] if exact else str(requirement.specifier)


def _in_a_lock(text: str) -> Iterator[tuple[str, Pin]]:
    top = tomllib.loads(text)
    for package in top.get("package") or top.get("packages") or ():
        source: dict[str, Any] = package.get("source") or package.get("vcs") or {}
        is_the_project_s = "directory" in package or source.keys() & {"editable", "virtual", "directory"}
        markers = package.get("resolution-markers") or package.get("markers") or package.get("marker") or ""
        alternatives = (
            [markers] if isinstance(markers, str) else markers.values() if isinstance(markers, dict) else markers
        )
        if is_the_project_s or not any(map(_holds_here, alternatives)):
            continue
        commit = source.get("resolved_reference") or source.get("commit-id") or source.get("git", "").partition("#")[2]
        yield package["name"], f"@ {commit}" if commit else package.get("version", "")


def _in_any_other_file(text: str) -> Iterator[tuple[str, Pin]]:
    text = re.sub(r"(?m)(^|\s)#.*", "", text)
    text = re.sub(r"(?s)\[build-system\].*?(?=\n\[|\Z)", "", text)  # A build has an environment of its own.
    yield from _of_requirements(["".join(groups) for groups in _QUOTED.findall(text)])
    for name, pin, in_an_address in _LOOSE.findall(text):
        if pin.startswith("^"):
            pin = f">={pin[1:]},<{int(re.findall(r'[0-9]+', pin)[0]) + 1}"
        yield name, re.sub(r"^=+(?=[^*]*$)", "", pin) or in_an_address


def _holds_here(marker: str) -> bool:
    try:
        return not marker or Marker(marker).evaluate({"extra": ""}) or "extra" in marker
    except (ValueError, KeyError):  # It asks about groups, which only the installer knows.
        return True


def _applies_to(file: str, folder: str) -> bool:
    """Whether it lies on the way to `folder`, or in a requirements folder there."""
    place = re.sub(r"((requirements|constraints)[^/]*/)?[^/]*$", "", file, count=1)
    return f"{folder}/".startswith(place)
