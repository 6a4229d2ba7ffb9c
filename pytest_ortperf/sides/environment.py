"""A side's Python environment: a bare virtual environment whose packages are links to the user's, but for a few.

It is a real one, so every child process finds the same code as its parent, and one .pth file can watch each of them.
"""

import ast
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..host.system import HOST, bare_venv
from ..worker.code.tree import moved
from . import distributions
from .installation import Installation, meson_loaders, run_bare_venv

_WORKER = Path(__file__).parents[1] / "worker"
# It runs after all others, since the project may be installed by one of them.
_WATCHING_PTH = "zz-ortperf.pth"
_WATCHING_LINE = (
    "import os, sys; 'ORTPERF_WATCH' in os.environ and 'ortperf_worker' not in sys.modules and ("
    "sys.modules.setdefault('ortperf_worker', type(sys)('ortperf_worker')).__dict__.update(__path__=[{folder}]), "
    "__import__('ortperf_worker.code.watch').code.watch.start_in_a_child())\n"
)
_QUOTED_PATH = re.compile(r"""(["'])(?:/|[A-Za-z]:[/\\])[^"'\n]*\1""")
_MOST_SCRIPT_BYTES = 2**18
_DATA_FOLDERS = ("share", "etc", "include", "Library")  # Packages look for these under sys.prefix.


@dataclass(frozen=True)
class Mirror:
    """How an environment differs from the one that it mirrors."""

    installation: Installation
    root: str  # What is installed from this folder...
    tree: str  # ...is installed from this one.
    package_paths: Mapping[str, str | None] = field(default_factory=dict)  # None if the tree lacks that package
    fetched: tuple[str, ...] = ()  # folders whose distributions take the place of the user's
    left_out: frozenset[str] = frozenset()  # the names of distributions
    is_for_a_build: bool = False  # It lacks the project's compiled modules, which the build is to install.


def make_environment(mirror: Mirror, folder: Path) -> str:
    """Returns its interpreter."""
    original = mirror.installation
    is_this_one = original.python == sys.executable
    python, site = bare_venv.create(str(folder)) if is_this_one else run_bare_venv(original.python, str(folder))
    _fill_site(Path(site), mirror)
    pth = Path(site, _WATCHING_PTH)
    pth.unlink(missing_ok=True)  # What is mirrored may itself be a side's.
    pth.write_text(_WATCHING_LINE.format(folder=ascii(str(_WORKER))))
    _fill_scripts(original, python)
    for name in _DATA_FOLDERS:
        if (original.prefix / name).is_dir() and not (folder / name).exists():
            HOST.link(original.prefix / name, folder / name)
    return str(python)


def _fill_site(site: Path, mirror: Mirror) -> None:
    for package, in_tree in mirror.package_paths.items():
        if in_tree:
            (site / package).parent.mkdir(parents=True, exist_ok=True)
            HOST.link(Path(mirror.tree, in_tree), site / package)
    replaced = set(mirror.left_out)
    for folder in map(Path, mirror.fetched):
        _link_entries(folder, site, set(mirror.package_paths))
        replaced.update(map(distributions.name_of, distributions.records_in(folder)))
    own_records = mirror.installation.own_records(Path(mirror.root))
    for original in mirror.installation.sites:
        skipped = set(mirror.package_paths)
        for record in distributions.records_in(original):
            if distributions.name_of(record) in replaced:
                skipped |= {record.name, *distributions.files_of(record)}
            elif record in own_records:
                shutil.copytree(record, site / record.name, dirs_exist_ok=True)  # A build may install it again.
                skipped |= _own_files_to_skip(record, mirror)
        _rewrite_editable_installs(original, site, mirror, skipped)
        _link_entries(original, site, skipped)


def _own_files_to_skip(record: Path, mirror: Mirror) -> set[str]:
    files = set(distributions.files_of(record))
    if meson_loaders(record):
        return files
    if mirror.is_for_a_build:
        return {file for file in files if "/" in file or not file.endswith((".py", ".pth"))}
    return set()


def _link_entries(source: Path, target: Path, skipped: set[str]) -> None:
    """What `target` has already wins. A namespace package is a real folder, so that several can share it."""
    for entry in os.scandir(source):
        inner = {name.partition("/")[2] for name in skipped if name.startswith(f"{entry.name}/")}
        if entry.name in skipped or "__init__.py" in inner:
            continue
        place = target / entry.name
        is_namespace = entry.is_dir() and not os.path.exists(os.path.join(entry.path, "__init__.py"))
        is_shared = is_namespace and place.is_dir() and not (place / "__init__.py").exists() and "." not in entry.name
        # Without today's bytecode, the side that starts second would compile where the other does not.
        if is_shared or entry.name == "__pycache__" or (inner and not os.path.lexists(place)):
            _make_a_real_folder(place)
            _link_entries(Path(entry.path), place, inner)
            if not any(place.iterdir()):
                place.rmdir()
        elif not os.path.lexists(place):
            HOST.link(Path(entry.path), place)


def _make_a_real_folder(place: Path) -> None:
    target = place.resolve()
    if target == place:
        place.mkdir(exist_ok=True)
        return
    place.unlink()
    place.mkdir()
    _link_entries(target, place, set())


def _rewrite_editable_installs(original: Path, site: Path, mirror: Mirror, skipped: set[str]) -> None:
    """An editable install is a .pth file or a small module that names the project's folder."""

    def moved_literal(match: re.Match[str]) -> str:
        try:
            path = ast.literal_eval(match[0])
        except (SyntaxError, ValueError):
            return match[0]
        elsewhere = moved(path, mirror.root, mirror.tree)
        return match[0] if elsewhere == path else ascii(elsewhere)

    for file in (*original.glob("*.pth"), *original.glob("*.py")):
        if file.name in skipped or os.path.lexists(site / file.name) or not file.is_file():
            continue
        text = os.fsdecode(file.read_bytes())
        if os.path.basename(mirror.root) not in text and file.suffix != ".pth":
            continue
        changed = _QUOTED_PATH.sub(moved_literal, text)
        if file.suffix == ".pth":
            changed = re.sub(r"[^\r\n]+", lambda line: moved(line[0], mirror.root, mirror.tree), changed)
        if changed != text:
            (site / file.name).write_bytes(os.fsencode(changed))


def _fill_scripts(original: Installation, python: str) -> None:
    """A console script names its interpreter, so it is written again."""
    old, new = (os.fsencode(Path(each).with_name("python")) for each in (original.python, python))
    for script in original.scripts.glob("*"):
        place = Path(python).with_name(script.name)
        if os.path.lexists(place) or not script.is_file():
            continue
        is_small = script.stat().st_size < _MOST_SCRIPT_BYTES and os.access(script, os.R_OK)
        content = script.read_bytes() if is_small else b""
        if old in content and content.startswith(b"#!"):
            place.write_bytes(content.replace(old, new))
            shutil.copymode(script, place)
        elif old in content and zipfile.is_zipfile(script):
            _write_a_launcher(script, place, python)
        else:
            HOST.link(script, place)


def _write_a_launcher(original: Path, place: Path, python: str) -> None:
    """On Windows a script is a program that holds the path in a way of its installer's, so a new one is made."""
    from distlib.scripts import ScriptMaker

    with zipfile.ZipFile(original) as archive, tempfile.TemporaryDirectory() as folder:
        source = archive.read("__main__.py")
        Path(folder, place.stem).write_bytes(b"#!python\n" + source)
        maker = ScriptMaker(folder, str(place.parent))
        maker.executable = python
        maker.make(place.stem)
