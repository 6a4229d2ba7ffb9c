"""What both sides get from today, and whether a change may have touched that."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import PurePosixPath

_PROSE = (".md", ".rst", ".adoc")
_PROSE_FILES = ("README", "LICENSE", "CHANGELOG", "NOTICE", "AUTHORS", ".gitignore", ".dockerignore", ".gitattributes")
_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".c", ".cc", ".cpp", ".rs")
_PIN = re.compile(
    rb"\w+://[^\s'\"]+|\b(?=\d*[a-f])[0-9a-f]{7,}\b|(?i:(?<!__)(?:version|revision|tag|md5|sha\d*)(?!_)\W{1,5}[\w.-]+)"
)

BothContents = Callable[[str], tuple[bytes, bytes]]  # from a changed file's name to its old content and its new


def is_prose(name: str) -> bool:
    return name.endswith(_PROSE) or PurePosixPath(name).name.removesuffix(".txt") in _PROSE_FILES


def may_change_a_build(changed: Iterable[str], ran: Collection[str], is_a_test: Callable[[str], bool]) -> bool:
    """A Python file that the test has run as it stands went into no program."""
    return not all(is_prose(name) or is_a_test(name) or name in ran for name in changed)


def pins_of(ignored: str, changed: Iterable[str], versions: BothContents, sha256: Callable[[], str]) -> list[str]:
    """The changed files that say which content an ignored file is to have: a pointer, a manifest or a script.

    One that gives the file's `sha256` before and after asks for the same content, wherever that now comes from.
    """
    path = PurePosixPath(ignored)
    pointers = {f"{place}.dvc" for place in (path, *path.parents)}
    found = []
    for name in changed:
        is_a_pointer = name in pointers or name.startswith(f"{ignored}.")
        if is_a_pointer or (not is_prose(name) and _has_moved_a_pin(name, path.name.encode(), *versions(name))):
            found.append(name)
    if found and (digest := sha256().encode()):
        return [name for name in found if not all(digest in content.lower() for content in versions(name))]
    return found


def _has_moved_a_pin(file: str, name: bytes, old: bytes, new: bytes) -> bool:
    """Code names the file that it opens too, so there only an address, a digest or a revision that has gone counts."""
    if name not in old or name not in new or b"\0" in new:
        return False
    if set(_PIN.findall(old)) - set(_PIN.findall(new)):
        return True
    gone = set(old.splitlines()) - set(new.splitlines())
    return not file.endswith(_CODE) and any(name in line for line in gone)
