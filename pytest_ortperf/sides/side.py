"""A side: a checkout, and the environment in which that checkout is the installed project. One process runs on it."""

import contextlib
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..host.system import HOST
from ..worker.code.tree import moved
from ..worker.system import fence
from .checkout import Checkout, tells_what_is_read
from .environment import Mirror, make_environment
from .installation import Installation
from .layout import Layout, programs_in

ENVIRONMENT_VARIABLES = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")
_MOST_NEIGHBOURS = 200


@dataclass(frozen=True)
class Blueprint:
    """All that a side is made from."""

    layout: Layout
    mirror: Mirror  # Its tree is left for the side to fill in.
    # The project's other environments, such as the one that `uv run` uses, by the folder that holds each.
    other_environments: Mapping[Path, Installation] = field(default_factory=dict)
    protected: Sequence[Path] = ()  # by a fence. With none, there is no fence.


class Side:
    """`root` is the work tree, and `ours` the folder of all sides."""

    def __init__(self, folder: Path, root: Path, ours: Path) -> None:
        self._root = root
        self._ours = ours
        self.checkout = Checkout(folder / "tree" / root.name, root)
        self.tree = self.checkout.folder
        self.scratch = folder / "scratch"
        self.python = ""
        self.package_paths: dict[str, str] = {}
        self.variables: dict[str, str] = {}  # of its processes, over those that they inherit
        self._layout: Layout = {}
        self._tells_what_is_read = tells_what_is_read(folder)
        self._link_the_neighbours()

    def make(self, blueprint: Blueprint) -> None:
        """Whatever an earlier process has left here goes."""
        self._layout = blueprint.layout
        self.checkout.fill(blueprint.layout)
        shutil.rmtree(self.scratch, ignore_errors=True)
        (self.scratch / "tmp").mkdir(parents=True, exist_ok=True)
        mirror = replace(blueprint.mirror, tree=str(self.tree))
        self.python = make_environment(mirror, self.scratch / "environment")
        self.package_paths = {package: path for package, path in mirror.package_paths.items() if path}
        environments = {}
        for number, (folder, other) in enumerate(blueprint.other_environments.items()):
            environments[folder] = self.scratch / "environment"
            if other != mirror.installation:
                environments[folder] = self.scratch / f"environment-{number}"
                fetched = mirror.fetched if other.abi == mirror.installation.abi else ()
                make_environment(replace(mirror, installation=other, fetched=fetched), environments[folder])
            if folder.parent == self._root and not os.path.lexists(self.tree / folder.name):
                HOST.link(environments[folder], self.tree / folder.name)
        self.variables = self._variables(mirror.installation, environments) | self._fence(blueprint.protected)

    def used_files(self) -> list[str]:
        """Those of the checkout that any of its processes has read. Where that cannot be told, all programs count."""
        names = self.checkout.used() if self._tells_what_is_read else []
        if ".git/index" in names:  # Git has read whatever it keeps, which tells nothing about the code.
            names = [name for name in names if not self._layout[name].is_new]
        unseen = [name for name in names if os.path.isdir(self._layout[name].source)]
        if not self._tells_what_is_read:
            unseen = [name for name, placed in self._layout.items() if not placed.is_new]
        programs = [name + inner for name in unseen for inner in programs_in(self._layout[name])]
        return [os.path.join(self.tree, name) for name in (*names, *programs) if not name.startswith(".git/")]

    def _variables(self, installation: Installation, environments: Mapping[Path, Path]) -> dict[str, str]:
        found = {}
        for key, value in os.environ.items():
            entries = [moved(entry, str(self._root), str(self.tree)) for entry in value.split(os.pathsep)]
            if key == "PATH":
                entries = self._with_own_scripts(entries, installation)
            elif key == "PYTHONPATH":
                entries = [entry for entry in entries if Path(os.path.abspath(entry)) not in installation.sites]
            elif key in ENVIRONMENT_VARIABLES and (self._root / value).resolve() in environments:
                entries = [str(environments[(self._root / value).resolve()])]
            if os.pathsep.join(entries) != value:
                found[key] = os.pathsep.join(entries)
        of_uv = (self._root / os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv")).resolve()
        if of_uv in environments:  # It is ready, and its packages are links through which uv must not remove anything.
            found["UV_NO_SYNC"] = "1"
        elif "UV_PROJECT_ENVIRONMENT" in os.environ:
            found["UV_PROJECT_ENVIRONMENT"] = str(self.scratch / "uv")
        return found | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.scratch / "tmp"))

    def _with_own_scripts(self, path: list[str], installation: Installation) -> list[str]:
        usual = {installation.scripts.resolve(), Path(installation.python).parent.resolve()}
        for index, entry in enumerate(path):
            if Path(entry).resolve() in usual:
                return [*path[:index], os.path.dirname(self.python), *path[index:]]
        return path

    def _fence(self, protected: Sequence[Path]) -> dict[str, str]:
        """A fence also refuses new files in the folders above what it protects, so the side gets a home of links."""
        if not protected:
            return {}
        variables = fence.variables(list(map(str, protected)), [str(self._ours)])
        home = Path.home().resolve()
        if any(path.is_relative_to(home) for path in protected) and home.is_dir():
            variables["HOME"] = str(self.scratch / "home")
            os.mkdir(variables["HOME"])
            for entry in home.iterdir():
                HOST.link(self.tree if entry == self._root else entry, self.scratch / "home" / entry.name)
        return variables

    def _link_the_neighbours(self) -> None:
        """Code may look for its data in a folder beside the repository."""
        with contextlib.suppress(OSError):
            neighbours = [path for path in self._root.parent.iterdir() if path != self._root and path.is_dir()]
            for path in neighbours if len(neighbours) <= _MOST_NEIGHBOURS else ():
                HOST.link(path, self.tree.parent / path.name)
