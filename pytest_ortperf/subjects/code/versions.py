"""The versions of a test that the old code can be given: its own commit's, and today's."""

from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from ...host.trees import Tree
from ...judge.code_changes import differing
from ...judge.tests import essence, former_self
from ...worker.messages import Target
from .past import Past, is_a_test
from .today import Today


@dataclass(frozen=True)
class Version:
    tree: Tree
    target: Target


@dataclass(frozen=True)
class VersionsOfATest:
    todays: Version  # the old code with today's tests
    own: Version | None  # None if the old commit lacks the test
    has_changed: bool  # in more than its name and its neighbours


def versions_of_the_test(past: Past, old_tree: Tree, today: Today) -> VersionsOfATest:
    project = today.project
    is_of_the_tests = is_a_test(today)
    file = today.name_of(today.target.file)
    changed = differing(old_tree, project.tree)
    tests = {name for name in changed if is_of_the_tests(name)}
    packages = {f"{folder}/__init__.py" for name in tests for folder in PurePosixPath(name).parents} - old_tree.keys()
    todays = Version(
        old_tree | {name: project.tree[name] for name in (tests | packages) & project.tree.keys()}, today.target
    )

    def old(name: str) -> bytes:
        return project.read(name, old_tree.get(name))

    def new(name: str) -> bytes:
        return project.read(name, project.tree.get(name))

    former: tuple[str, list[str]] | None = file, today.target.names
    if file in changed and essence(old(file), today.target.names) is None:
        modules = [name for name in changed if name.endswith(".py") and (name in tests or name not in project.tree)]
        former = former_self(
            new(file), today.target.names, {name: old(name) for name in modules}, {name: new(name) for name in modules}
        )
        if past.entry and past.entry.test != today.request.test:
            stored_file, *names = past.entry.test.split("::")
            former = project.own_name(stored_file) or file, names
        elif file in old_tree and essence(new(file), today.target.names) is None:  # It inherits it, or makes it.
            former = file, today.target.names
    if former is None:
        return VersionsOfATest(todays, None, has_changed=True)

    name = past.entry.name if past.entry and today.target.form != "body" else today.target.name
    own = Version(old_tree, replace(today.target, file=str(project.root / former[0]), names=former[1], name=name))
    is_the_same = file not in changed or essence(old(former[0]), former[1]) == (
        essence(new(file), today.target.names) or "?"
    )
    helpers = [name for name in tests - {file, former[0]} if _may_serve(name, file, new(file))]
    return VersionsOfATest(todays, own, has_changed=bool(helpers) or not is_the_same)


def _may_serve(other: str, file: str, source: bytes) -> bool:
    """Whether another file of the tests may be a part of this one."""
    path = PurePosixPath(other)
    if path.name == "conftest.py":
        return path.parent in PurePosixPath(file).parents
    is_a_test_module = path.match("test_*.py") or path.match("*_test.py")
    return not is_a_test_module or path.stem.encode() in source
