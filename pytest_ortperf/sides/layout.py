"""What a checkout is to hold, and where each of its files comes from."""

import contextlib
import functools
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ..host.links import is_a_link
from ..worker.code.tree import MODEL_SUFFIXES, is_a_python_environment

_PROGRAM_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".jar", ".class", ".sh", ".pyd", ".dll", ".exe")
# ELF, Mach-O, WebAssembly and scripts begin with these.
_PROGRAM_MARKS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\0asm", b"#!/")
_HOLDS_PACKAGES = re.compile(r"(^|/)node_modules(/@[^/]+|/\.bin)?$")
LARGE_BYTES = 2**20


class Placed(NamedTuple):
    source: str
    is_linked: bool = False  # Otherwise it is copied. A link is safe only behind a fence.
    is_new: bool = False  # Its time is now, as after git's checkout, so that nothing made of it seems up to date.


class CopyLimit(NamedTuple):
    """How much is copied of what git does not keep."""

    files: int
    bytes: int


Layout = dict[str, Placed]  # by the name in the checkout

USUAL_LIMIT = CopyLimit(2000, 2**25)
LIMIT_WITHOUT_LINKS = CopyLimit(20_000, 2**30)
LARGEST_LIMIT = CopyLimit(200_000, 2**32)


def walk(root: Path, tops: Iterable[str], is_excluded: Callable[[str], bool], limit: CopyLimit) -> Layout:
    """The files and folders under `tops`. The shallow ones are copied, as far as the limit goes, and the rest linked.

    Python environments are left out, since a side has its own.
    """
    found: Layout = {}
    files_left, bytes_left = limit
    names = list(tops)
    for name in names:
        path = os.path.join(root, name)
        if is_excluded(name) or not os.path.lexists(path) or is_a_python_environment(path):
            continue
        status = os.lstat(path)
        if is_a_link(status):
            found[name] = Placed(path)
        elif stat.S_ISDIR(status.st_mode):
            inner = _entries_of(path)
            # A workspace's packages are links in node_modules, and must lead into the checkout.
            holds_packages = bool(_HOLDS_PACKAGES.search(name))
            is_entered = inner is not None and (holds_packages or len(inner) <= files_left)
            found[name] = Placed(path, is_linked=not is_entered)
            if inner and is_entered:
                files_left -= len(inner)
                names += [f"{name}/{entry}" for entry in inner]
        elif stat.S_ISREG(status.st_mode):
            is_copied = status.st_size <= bytes_left and os.access(path, os.R_OK)
            bytes_left -= status.st_size if is_copied else 0
            found[name] = Placed(path, is_linked=not is_copied)
    return found


def files_under(path: Path) -> list[Path]:
    """Those of a folder, or else the file itself."""
    return [each for each in (path, *sorted(path.rglob("*"))) if each.is_file()]


def with_models_beside_their_data(layout: Layout) -> Layout:
    """The runtime wants a model and its external data in one real folder, so they are linked together."""
    linked = [name for name, placed in layout.items() if placed.is_linked]
    stems = {os.path.splitext(name)[0] for name in linked} | set(linked)
    stems |= {stem.removesuffix("_data") for stem in stems}
    found = dict(layout)
    for name, placed in layout.items():
        if name.endswith(MODEL_SUFFIXES) and not stems.isdisjoint((name, os.path.splitext(name)[0])):
            found[name] = placed._replace(is_linked=True)
    return found


def looks_like_a_program(path: str | Path) -> bool:
    if not os.path.isfile(path):  # Opening a pipe would wait for ever.
        return False
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        return str(path).endswith(_PROGRAM_SUFFIXES) or stream.read(4).startswith(_PROGRAM_MARKS)
    return False


@functools.cache
def programs_in(placed: Placed) -> list[str]:
    """What follows its name in the name of each. A package of Node's is known by its manifest."""
    top = placed.source
    if os.path.isfile(top):
        return [""] if top.endswith("package.json") or looks_like_a_program(top) else []
    if "node_modules" in top:
        return ["/package.json"]
    if not placed.is_linked:
        return []
    paths = (os.path.join(folder, file) for folder, _, files in os.walk(top) for file in files)
    found = filter(looks_like_a_program, itertools.islice(paths, LIMIT_WITHOUT_LINKS.files))
    return [path.removeprefix(top).replace(os.sep, "/") for path in found]


def _entries_of(folder: str) -> list[str] | None:
    try:
        return sorted(os.listdir(folder))
    except OSError:  # It is not ours to read.
        return None
