"""From a tree and the versions that go with it, to all that a side of that tree is made from."""

import contextlib
import os
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ..errors import OrtPerfError
from ..host.system import HOST
from ..host.workspace import Workspace
from ..worker.code.tree import MODEL_SUFFIXES, is_a_python_environment
from . import layout as files
from .build import run_build
from .environment import Mirror
from .git_folder import write_git_folder
from .installation import Installation, OwnPackage, own_packages, path_in
from .layout import Layout, Placed
from .project import Project
from .side import ENVIRONMENT_VARIABLES, Blueprint, Side


class BuildFailed(Exception):
    """With the command's last words. It is no OrtPerfError, which the engine would report as an error of the test."""


@dataclass(frozen=True)
class Origin:
    """Which code a side runs, and with what. It is all that tells today's side from an old one."""

    files: frozenset[tuple[str, str]]  # the name and the blob id of each that git keeps
    commit: str | None  # that git reports there
    python: str
    fetched: tuple[str, ...] = ()
    left_out: frozenset[str] = frozenset()
    build: str | None = None
    build_folder: str = "."
    required: tuple[str, ...] = ()  # files that git does not keep, and that it gets whatever their size
    # Of the other files that git does not keep: its own version, or "" if it is to be without.
    own_versions: tuple[tuple[str, str], ...] = ()

    def __repr__(self) -> str:
        return f"<Origin {hash(self)}>"


class Blueprints:
    """One serves the whole run. `space` is the workspace of the run."""

    def __init__(self, project: Project, space: Workspace) -> None:
        self._project = project
        self._space = space
        self.is_fenced = HOST.has_a_fence()
        self.copies_all = False  # A side has failed with less.
        self.left_behind: list[str] = []  # what git does not keep, and the last blueprint had no room for
        self.has_spared_a_copy = False

    def installation(self, python: str) -> Installation:
        return self._space.once((Installation, python), lambda: Installation.of(python))

    def new_side(self) -> Side:
        """All lie equally deep, since each folder on the way to a file takes time."""
        return Side(self._space.new_folder(), self._project.root, self._space.folder)

    def of(self, origin: Origin) -> Blueprint:
        blueprint = self._of_the_tree(origin)
        mirror = blueprint.mirror
        layout = blueprint.layout
        added = self._added_by_installing(mirror, self._project.tree)
        if origin.build:
            mirror, products = self._built(origin)
            layout |= products
            added |= self._added_by_installing(mirror, dict(origin.files))  # Its own wins over the user's.
        for name, placed in (self._ignored(origin) | added).items():
            layout.setdefault(name, placed)
        for name, source in origin.own_versions:
            layout.pop(name, None)
            if source:
                layout[name] = Placed(source)
        return replace(blueprint, layout=files.with_models_beside_their_data(layout), mirror=mirror)

    def has_built(self, origin: Origin, program: str) -> bool:
        """One in brackets is named as it lies under site-packages."""
        mirror, products = self._built(origin)
        placed = self.of(origin).layout.get(program)
        path = Path(placed.source) if placed else mirror.installation.sites[0] / program.strip("()")
        return program in products or (path.exists() and path.resolve().is_relative_to(self._space.folder))

    def _built(self, origin: Origin) -> tuple[Mirror, Layout]:
        """The environment that the build has left, and what it has made. Each tree is built once."""
        origin = replace(origin, required=(), own_versions=())
        found = self._space.once((BuildFailed, origin), lambda: self._build(origin))
        if isinstance(found, str):
            raise BuildFailed(found)
        return found

    def _of_the_tree(self, origin: Origin) -> Blueprint:
        installation = self.installation(origin.python)
        package_paths = self._package_paths(installation, dict(origin.files))
        mirror = Mirror(installation, str(self._project.root), "", package_paths, origin.fetched, origin.left_out)
        others = self._other_environments(installation)
        sites = {site.resolve() for each in (installation, *others.values()) for site in each.sites}
        may_link = self.is_fenced and not self.copies_all
        tracked = self._space.once((Placed, origin.files, may_link), lambda: self._tracked(origin.files, may_link))
        layout = self._space.once((self, origin.commit), lambda: self._git_folder(origin.commit)) | tracked
        return Blueprint(layout, mirror, others, sorted({self._project.root, *sites}) if self.is_fenced else ())

    def _tracked(self, tree: frozenset[tuple[str, str]], may_link: bool) -> Layout:
        """The work tree has what has not changed, with its filters applied, and git may not even have fetched that."""
        project = self._project
        found = {}
        older = {}
        for name, blob in tree:
            path = os.path.join(project.root, name)
            if name in project.tree and not os.path.lexists(path):  # A sparse checkout has left it out.
                continue
            if project.tree.get(name) == blob:
                is_linked = may_link and os.lstat(path).st_size > files.LARGE_BYTES
                found[name] = Placed(path, is_linked, is_new=True)
                self.has_spared_a_copy |= is_linked
            else:
                older[name] = blob
        if older:
            rules = {name: project.tree[name] for name in found if name.endswith(".gitattributes")}
            store = self._space.new_folder()
            project.trees.write(rules | older, store)
            found |= {name: Placed(str(store / name), is_new=True) for name in older}
        return found

    def _git_folder(self, commit: str | None) -> Layout:
        if commit is None:
            return {}
        return write_git_folder(self._project.trees.repository, commit, self._space.new_folder())

    def _ignored(self, origin: Origin) -> Layout:
        """Of what the user's own run has made so far, only what is dear to make again, such as a downloaded model."""
        project = self._project
        limit = files.USUAL_LIMIT if self.is_fenced else files.LIMIT_WITHOUT_LINKS
        walked = files.walk(
            project.root, project.ignored(), project.is_excluded, files.LARGEST_LIMIT if self.copies_all else limit
        )
        found = {name: Placed(str(project.root / name)) for name in origin.required if not self.is_fenced}
        self.left_behind = []
        for name, placed in walked.items():
            if project.was_made_by_this_run(name) and not (self.copies_all or _is_dear(placed.source)):
                self.has_spared_a_copy = True
                continue
            self.has_spared_a_copy |= placed.is_linked
            if self.is_fenced or not placed.is_linked:
                found.setdefault(name, placed)
            elif name not in found:
                self.left_behind.append(name)
        return found

    def _added_by_installing(self, mirror: Mirror, tree: Collection[str]) -> Layout:
        """`tree` has the files that git keeps in the mirror's root."""
        found: Layout = {}
        for package, own in self._own_packages(mirror.installation, Path(mirror.root), tree).items():
            if in_tree := mirror.package_paths.get(package):
                found |= {in_tree + name: Placed(str(path)) for name, path in own.added.items()}
        return found

    def _own_packages(self, installation: Installation, root: Path, tree: Collection[str]) -> dict[str, OwnPackage]:
        return self._space.once((own_packages, installation, root), lambda: own_packages(installation, root, tree))

    def _package_paths(self, installation: Installation, tree: Mapping[str, str]) -> dict[str, str | None]:
        """The packages that must be linked into the environment, each with its place in `tree`, if it has one.

        They are those that were installed as a copy, and those that have moved since, as into a src folder.
        """
        todays_tree = self._project.tree
        package_paths: dict[str, str | None] = {}
        for package, own in self._own_packages(installation, self._project.root, todays_tree).items():
            is_still_there = any(path == own.in_tree or path.startswith(f"{own.in_tree}/") for path in tree)
            own_file = package if package.endswith(".py") else f"{package}/__init__.py"
            package_paths[package] = own.in_tree if is_still_there else path_in(tree, package, [own_file])
        for name in todays_tree.keys() - tree.keys():
            folder = Path(name).parent
            is_a_top_package = (folder.parent / "__init__.py").as_posix() not in todays_tree
            is_a_new_package = name.endswith("/__init__.py") and is_a_top_package
            if is_a_new_package and (former := path_in(tree, folder.name, [f"{folder.name}/__init__.py"])):
                package_paths.setdefault(folder.name, former)
        return package_paths

    def _other_environments(self, own: Installation) -> dict[Path, Installation]:
        root = self._project.root
        folders = [*root.iterdir(), *(root / os.environ[key] for key in ENVIRONMENT_VARIABLES if os.environ.get(key))]
        found = {}
        for folder in filter(is_a_python_environment, folders):
            place = folder if folder.parent == root else folder.resolve()
            python = shutil.which("python", path=os.pathsep.join(str(folder / name) for name in ("bin", "Scripts", "")))
            with contextlib.suppress(OrtPerfError):  # A command that needs a broken one fails in the user's run too.
                if folder.resolve() == own.prefix.resolve():
                    found[place] = own
                elif python:
                    found[place] = self.installation(python)
        return found

    def _build(self, origin: Origin) -> tuple[Mirror, Layout] | str:
        """Or why it failed. A clean checkout is tried first, since a build trusts what an earlier one has left."""
        clean = self._of_the_tree(origin)
        clean = replace(clean, mirror=replace(clean.mirror, is_for_a_build=True))
        side = self.new_side()
        for blueprint in (clean, replace(clean, layout=_inputs_of_a_build(self._ignored(origin)) | clean.layout)):
            side.make(blueprint)
            failure = run_build(origin.build or "", side, origin.build_folder, self._space)
            if not failure:
                made = [name for name in side.checkout.made() if not self._project.is_excluded(name)]
                products = files.walk(side.tree, made, self._project.is_excluded, files.LARGEST_LIMIT)
                return Mirror(Installation.of(side.python), str(side.tree), "", clean.mirror.package_paths), products
        return failure


def _is_dear(path: str) -> bool:
    return path.endswith(MODEL_SUFFIXES) or (os.path.isfile(path) and os.path.getsize(path) > files.LARGE_BYTES)


def _inputs_of_a_build(ignored: Layout) -> Layout:
    """Installed packages and settings. A folder that holds a program is taken for what an earlier build has made."""
    products: set[str] = set()
    for name, placed in ignored.items():
        if "node_modules" not in name and files.looks_like_a_program(placed.source):
            products |= _on_the_way_to(name) & ignored.keys()
    return {name: placed for name, placed in ignored.items() if products.isdisjoint(_on_the_way_to(name))}


def _on_the_way_to(name: str) -> set[str]:
    return {name, *map(str, PurePosixPath(name).parents)}
