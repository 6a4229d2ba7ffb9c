"""A side's Python environment: a bare virtual environment whose packages are links to today's, but for a few.

It is a real one, so every child process finds the same code as its parent. Today's side has one too, so that both
start alike, and so that one .pth file can watch each Python child.
"""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import OrtPerfError
from ..host.links import link
from ..host.workspace import Workspace
from ..worker.code.pickling import moved
from ..worker.code.tree import SITES
from . import bare_venv, distributions

_WORKER = Path(__file__).parents[1] / "worker"
# It runs after all others, since the project may be installed by one of them.
_WATCHING_PTH = (
    "zz-ortperf.pth",
    "import os, sys; 'ORTPERF_WATCH' in os.environ and 'ortperf_worker' not in sys.modules and ("
    "sys.modules.setdefault('ortperf_worker', type(sys)('ortperf_worker')).__dict__.update(__path__=[{folder}]), "
    "__import__('ortperf_worker.code.watch').code.watch.start_in_a_child())\n",
)
_QUOTED_PATH = re.compile(r"""(["'])(?:/|[A-Za-z]:[/\\])[^"'\n]*\1""")
_MOST_SCRIPT_BYTES = 2**18
_DATA_FOLDERS = ("share", "etc", "include", "Library")  # Packages look for these under sys.prefix.


@dataclass(frozen=True)
class Recipe:
    """How an environment differs from that of `python`."""

    python: str
    root: str = ""  # What is installed from this folder...
    tree: str = ""  # ...is installed from this one.
    fetched: tuple[str, ...] = ()  # folders whose distributions take the place of today's
    left_out: frozenset[str] = frozenset()  # the names of distributions
    packages: tuple[tuple[str, str], ...] = ()  # each takes the place of today's: its name, and its path or ""


@dataclass(frozen=True)
class Environment:
    python: str
    todays_sites: tuple[Path, ...]
    todays_scripts: Path

    def variables(self, recipe: Recipe) -> dict[str, str]:
        """The environment variables that must differ from this process's."""
        found = {}
        for key, value in os.environ.items():
            entries = [moved(entry, recipe.root, recipe.tree) for entry in value.split(os.pathsep)]
            if key == "PATH":
                entries = self._with_own_scripts(entries)
            elif key == "PYTHONPATH":
                entries = [entry for entry in entries if Path(os.path.abspath(entry)) not in self.todays_sites]
            elif key == "VIRTUAL_ENV":
                entries = [str(Path(self.python).parents[1])]
            if os.pathsep.join(entries) != value:
                found[key] = os.pathsep.join(entries)
        return found

    def _with_own_scripts(self, path: list[str]) -> list[str]:
        for index, entry in enumerate(path):
            if os.path.realpath(entry) == os.path.realpath(self.todays_scripts):
                return [*path[:index], os.path.dirname(self.python), *path[index:]]
        return path


def environment_for(recipe: Recipe, space: Workspace) -> Environment:
    """One serves all the tests of a run."""
    key = (environment_for, recipe, os.environ.get("PYTHONPATH"))
    if key not in space.lasting.kept:
        space.lasting.kept[key] = make_environment(recipe, space.lasting.new_folder().resolve())
    found: Environment = space.lasting.kept[key]
    return found


def make_environment(recipe: Recipe, folder: Path) -> Environment:
    facts = _create(recipe.python, folder)
    searched = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), *facts["paths"]]
    paths = dict.fromkeys(Path(os.path.abspath(path)) for path in searched)
    sites = tuple(path for path in paths if path.name in SITES and path.is_dir())
    site = Path(facts["new_site"])
    _fill_site(site, sites, recipe)
    name, line = _WATCHING_PTH
    (site / name).unlink(missing_ok=True)  # The user's run may itself be a side.
    (site / name).write_text(line.format(folder=ascii(str(_WORKER))))
    _fill_scripts(Path(facts["scripts"]), facts["python"], facts["new_python"])
    for name in _DATA_FOLDERS:
        if Path(facts["prefix"], name).is_dir() and not (folder / name).exists():
            link(Path(facts["prefix"], name), folder / name)
    return Environment(facts["new_python"], sites, Path(facts["scripts"]))


def _create(python: str, folder: Path) -> dict[str, Any]:
    if python == sys.executable:
        return bare_venv.create(str(folder))
    try:
        done = subprocess.run([python, bare_venv.__file__, folder], capture_output=True, text=True, errors="replace")
        return dict(json.loads(done.stdout.splitlines()[-1]))
    except OSError as error:
        raise OrtPerfError(f"cannot start the interpreter {python}: {error.strerror}.") from None
    except (ValueError, IndexError):
        raise OrtPerfError(f"{python} could not make a virtual environment: {done.stderr.strip()[-300:]}") from None


def _fill_site(site: Path, todays_sites: Iterable[Path], recipe: Recipe) -> None:
    for package, place in recipe.packages:
        if place:
            (site / package).parent.mkdir(parents=True, exist_ok=True)
            link(Path(place), site / package)
    replaced = set(recipe.left_out)
    for folder in map(Path, recipe.fetched):
        _link_entries(folder, site, {package for package, _ in recipe.packages})
        replaced.update(map(distributions.name_of, distributions.records_in(folder)))
    for todays in todays_sites:
        skipped = {package for package, _ in recipe.packages}
        for record in distributions.records_in(todays):
            if distributions.name_of(record) in replaced:
                skipped |= {record.name, *distributions.files_of(record)}
            elif (
                recipe.tree
                and not (site / record.name).exists()
                and distributions.comes_from(record, Path(recipe.root))
            ):
                shutil.copytree(record, site / record.name)  # A build may install the project again.
        if recipe.tree:
            _rewrite_editable_installs(todays, site, recipe, skipped)
        _link_entries(todays, site, skipped)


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
            link(Path(entry.path), place)


def _make_a_real_folder(place: Path) -> None:
    target = place.resolve()
    if target == place:
        place.mkdir(exist_ok=True)
        return
    place.unlink()
    place.mkdir()
    _link_entries(target, place, set())


def _rewrite_editable_installs(todays: Path, site: Path, recipe: Recipe, skipped: set[str]) -> None:
    """An editable install is a .pth file or a small module that names the project's folder."""

    def moved_literal(match: re.Match[str]) -> str:
        try:
            path = ast.literal_eval(match[0])
        except (SyntaxError, ValueError):
            return match[0]
        elsewhere = moved(path, recipe.root, recipe.tree)
        return match[0] if elsewhere == path else ascii(elsewhere)

    for file in (*todays.glob("*.pth"), *todays.glob("*.py")):
        if file.name in skipped or os.path.lexists(site / file.name) or not file.is_file():
            continue
        text = os.fsdecode(file.read_bytes())
        changed = _QUOTED_PATH.sub(moved_literal, text)
        if file.suffix == ".pth":
            changed = re.sub(r"[^\r\n]+", lambda line: moved(line[0], recipe.root, recipe.tree), changed)
        if changed != text:
            (site / file.name).write_bytes(os.fsencode(changed))


def _fill_scripts(todays: Path, todays_python: str, python: str) -> None:
    """A console script names its interpreter, so it is written again."""
    old, new = (os.fsencode(Path(each).with_name("python")) for each in (todays_python, python))
    for script in todays.glob("*"):
        place = Path(python).with_name(script.name)
        if os.path.lexists(place) or not script.is_file():
            continue
        is_small = script.stat().st_size < _MOST_SCRIPT_BYTES and os.access(script, os.R_OK)
        content = script.read_bytes() if is_small else b""
        if old in content and (content.startswith(b"#!") or script.suffix == ".exe"):
            place.write_bytes(content.replace(old, new))
            shutil.copymode(script, place)
        else:
            link(script, place)
