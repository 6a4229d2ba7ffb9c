"""Making the old side: its checkout, its environment, its build, and the files that git does not keep."""

import os
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import OrtPerfError
from ..host.links import link
from ..host.trees import Tree
from ..host.workspace import Workspace
from ..worker import fence
from . import packages
from .build import run_build
from .checkout import Checkout
from .environment import Environment, Recipe, environment_for
from .ignored import IgnoredFiles
from .inventory import Inventory
from .project import Project
from .side import Side

_LARGE_BYTES = 2**18


class BuildFailed(OrtPerfError):
    """With the command's last words."""


@dataclass(frozen=True)
class Wanted:
    """What the old side is to have."""

    tree: Tree
    recipe: Recipe
    build: str | None = None
    build_folder: str = "."  # within the tree
    untracked_too: bool = False  # The tree may lack files that git would have added.
    same_as_today: Collection[str] = ()  # models and programs that are as they were recorded
    renamed: Mapping[str, str] = field(default_factory=dict)  # today's name of a model, by its old one
    is_todays: bool = False  # It is a copy of today's side, and needs a checkout beside the old one.


class OldSide:
    """`used` is what today's side used, in a run that `began` then."""

    def __init__(self, project: Project, wanted: Wanted, used: Inventory, began: float, space: Workspace) -> None:
        self._project = project
        self._wanted = wanted
        self._used = used
        self._began = began
        self._space = space
        self._homes = self._old_homes()
        self._checkout, self._recipe = self._built() if wanted.build else self._unbuilt()
        self.ignored = self._ignored_files(self._checkout)
        self.side = self._side(environment_for(self._recipe, space), self._recipe)

    def furnish(self, complaint_of: Callable[[Side], str]) -> set[str]:
        """Give it what git does not keep, and return the names of what it made for itself instead.

        A file that the old code makes when it is missing is a cache, and today's must not stand in for it. So the old
        code is first tried without the files that today's run used. `complaint_of` does that, and says why it failed.
        """
        used = self._used
        unproved = {name for name in used.untracked if "node_modules" not in name and not name.startswith("(")}
        doubtful = (used.data | used.written | unproved) - set(self._wanted.same_as_today)
        held_back = {name for name in doubtful if not (self._has(name) or _is_a_database(self._project.root / name))}
        self.ignored.give_all_but(held_back)
        self._give_what_installing_added(held_back)
        held_back |= self.ignored.fresh
        todays_names = {name: name for name in held_back} | dict(self._wanted.renamed)
        offered = {name: used.sources.get(today, self._project.root / today) for name, today in todays_names.items()}
        withheld = {name for name in offered if not self._has(name)}
        while withheld and (complaint := complaint_of(self.side)):
            named = {name for name in withheld if name.rpartition("/")[2] in complaint} or set(withheld)
            for name in named:
                self.ignored.give(name, offered[name])
            withheld -= named
        made = set(filter(self._has, withheld))
        for name in withheld - made - used.written - self.ignored.fresh:
            self.ignored.give(name, offered[name])
        return made

    def _give_what_installing_added(self, held_back: Collection[str]) -> None:
        """A package that was installed from the project may hold more than git does, such as a _version.py."""
        for package, installed in self._used.own_packages.items():
            for file in installed.rglob("*"):
                inner = file.relative_to(installed).as_posix()
                todays_name = f"{self._used.homes[package]}/{inner}"
                is_added = todays_name not in self._project.tree and "__pycache__" not in file.parts
                name = f"{self._homes[package]}/{inner}"
                if is_added and self._homes[package] and name not in held_back and not self._has(name):
                    self.ignored.give(name, file)

    def _has(self, name: str) -> bool:
        return os.path.lexists(self._checkout.folder / name)

    def _unbuilt(self) -> tuple[Checkout, Recipe]:
        kept = self._space.lasting.kept
        key = (Checkout, self._project.root, self._wanted.is_todays)
        if key not in kept:
            kept[key] = self._new_checkout()
        self._switch(kept[key])
        return kept[key], self._recipe_for(kept[key])

    def _built(self) -> tuple[Checkout, Recipe]:
        """A build may hold its own path, so each tree is built in a folder of its own, once for all tests."""
        kept = self._space.lasting.kept
        wanted = self._wanted
        key = (Checkout, self._project.root, frozenset(wanted.tree.items()), wanted.build, wanted.recipe)
        if key not in kept:
            checkout = self._new_checkout()
            recipe = self._recipe_for(checkout)
            kept[key] = checkout, recipe, self._build(checkout, recipe)
        checkout, recipe, complaint = kept[key]
        if complaint:
            raise BuildFailed(complaint)
        self._switch(checkout)
        return checkout, recipe

    def _build(self, checkout: Checkout, recipe: Recipe) -> str:
        """Returns why it failed. A clean checkout is tried first, since a build trusts what an earlier one left."""
        self._switch(checkout)
        environment = environment_for(recipe, self._space)
        side = self._side(environment, recipe, also_protected=environment.todays_sites)
        command = self._wanted.build or ""
        complaint = run_build(command, side, self._wanted.build_folder, self._space)
        borrowed = {}
        if complaint:
            self._switch(checkout)
            ignored = self._ignored_files(checkout)
            ignored.give_the_inputs_of_a_build()
            borrowed = checkout.stamps(ignored.given)
            complaint = run_build(command, side, self._wanted.build_folder, self._space)
        checkout.keep_what_was_built(borrowed)
        return complaint

    def _new_checkout(self) -> Checkout:
        """Each folder on the way to a file takes time, so the checkout lies as deep as the work tree where it can."""
        root = self._project.root
        folder = self._space.lasting.new_folder().resolve()
        return Checkout(folder.joinpath(*root.parent.parts[len(folder.parts) :], root.name))

    def _switch(self, checkout: Checkout) -> None:
        self._space.progress("checking out the old code")
        checkout.switch(self._project, self._wanted.tree, self._used.sources)

    def _ignored_files(self, checkout: Checkout) -> IgnoredFiles:
        return IgnoredFiles(self._project, checkout.folder, self._used, self._began, self._wanted.untracked_too)

    def _recipe_for(self, checkout: Checkout) -> Recipe:
        places = {package: str(checkout.folder / home) if home else "" for package, home in self._homes.items()}
        root = str(self._project.root)
        return replace(
            self._wanted.recipe, root=root, tree=str(checkout.folder), packages=tuple(sorted(places.items()))
        )

    def _old_homes(self) -> dict[str, str | None]:
        """The packages that must be linked into the environment, each with its place in the old tree, if it has one.

        They are those that were installed as a copy, and those that have moved since, as into a src folder.
        """
        tree = self._wanted.tree
        homes: dict[str, str | None] = {}
        for package, home in self._used.homes.items():
            is_still_there = any(path == home or path.startswith(f"{home}/") for path in tree)
            own_file = package if package.endswith(".py") else f"{package}/__init__.py"
            homes[package] = home if is_still_there else packages.home_in(tree, package, [own_file])
        for name in self._used.files:
            folder = Path(name).parent
            is_a_top_package = (folder.parent / "__init__.py").as_posix() not in self._project.tree
            has_come = name.endswith("/__init__.py") and name not in tree and is_a_top_package
            if has_come and (former := packages.home_in(tree, folder.name, [f"{folder.name}/__init__.py"])):
                homes.setdefault(folder.name, former)
        return homes

    def _side(self, environment: Environment, recipe: Recipe, also_protected: Collection[Path] = ()) -> Side:
        protected = [str(path.resolve()) for path in (self._project.root, *also_protected)]
        own_folders = [str(space.folder.resolve()) for space in (self._space, self._space.lasting)]
        variables = environment.variables(recipe) | fence.variables(protected, own_folders)
        # A fence also refuses new files in the folders above the work tree.
        temporary = Path(tempfile.gettempdir()).resolve()
        if any(Path(path).is_relative_to(temporary) or temporary.is_relative_to(path) for path in protected):
            variables["TMPDIR"] = str(self._space.new_folder())
        homes = {package: home for package, home in self._homes.items() if home}
        return Side(Path(recipe.tree), environment.python, variables, homes)


def lie_alike(first: Path, second: Path) -> bool:
    """Whether using a file takes as long in one folder as in the other."""
    return first.stat().st_dev == second.stat().st_dev and len(first.parts) == len(second.parts)


def copy_of_today(project: Project, recipe: Recipe, used: Inventory, began: float, space: Workspace) -> Side:
    """Today's side, made as the old one is, but with all that today's run used.

    Behind a fence, large files that the run did not use are linked, so that the repository is not copied twice.
    """
    everything = {*used.data, *used.written, *used.untracked}
    unused = project.tree.keys() - used.files.keys()
    linked = {name for name in unused if _is_large(project.root / name)} if fence.is_available() else set()
    tree = {name: blob for name, blob in project.tree.items() if name not in linked}
    wanted = Wanted(tree=tree, recipe=recipe, same_as_today=everything, is_todays=True)
    copy = OldSide(project, wanted, used, began, space)
    for name in linked:
        (copy.side.tree / name).parent.mkdir(parents=True, exist_ok=True)
        link(project.root / name, copy.side.tree / name)
    copy.furnish(complaint_of=lambda side: "")
    return copy.side


def _is_large(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.stat().st_size > _LARGE_BYTES


def _is_a_database(path: Path) -> bool:
    """It holds the user's data, though the code would make an empty one if it were missing."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as stream:
        return stream.read(16) == b"SQLite format 3\0"
