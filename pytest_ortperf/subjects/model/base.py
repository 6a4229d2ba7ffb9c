"""Finding what a model was at the merge base, where it may have had another path."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ...baseline.git import model_in
from ...host.git import GitError, Repository, git
from ...host.trees import Tree, Trees
from ...request import Request
from ...units import listed
from ...workload.model import Model
from ..protocol import Unavailable


@dataclass(frozen=True)
class AtBase:
    trees: Trees
    commit: str
    path: str
    same: bool
    notes: list[str]

    def model(self, scratch: Path) -> Model:
        return model_in(self.trees, self.commit, self.path, scratch)


def model_at_base(ref: str, model: Model, request: Request) -> AtBase | None:
    """None if it is new since."""
    trees, files = Trees(Repository.around(request.folders[0])), [file.resolve() for file in model.files]
    root, today = (
        trees.repository.root,
        trees.today(lambda path: not path.endswith(tuple(file.suffix for file in files))),
    )
    paths = [file.relative_to(root).as_posix() if file.is_relative_to(root) else "" for file in files]
    if not all(path in today for path in paths):
        raise Unavailable(f"{files[0].name} is not kept in git. Commit it, or record a baseline")
    commit = trees.repository.merge_base(ref)
    then, path, notes = trees.at(commit), paths[0], []
    if path not in then and not any(path.startswith(f"{submodule}/") for submodule in then):
        if (former := _former_path(path, then, today, trees.repository, commit, request)) is None:
            return None
        path, notes = (
            former,
            [f"{commit[:7]} has no {paths[0]}, so {former} was taken for it. To choose another, pass against="],
        )
    folders = [str(PurePosixPath(each).parent) for each in (paths[0], path)]
    olds = [
        path,
        *(PurePosixPath(folders[1], PurePosixPath(each).relative_to(folders[0])).as_posix() for each in paths[1:]),
    ]
    return AtBase(trees, commit, path, [then.get(each) for each in olds] == [today[each] for each in paths], notes)


def _former_path(
    path: str, then: Tree, today: Tree, repository: Repository, commit: str, request: Request
) -> str | None:
    """A model that has gone since, or that the test no longer names."""
    models = [each for each in then if each.endswith(PurePosixPath(path).suffix)]
    if moved := [each for each in models if then[each] == today[path]]:
        return moved[0]
    try:
        test = repository.read(
            f"{commit}:{Path(request.test_file).resolve().relative_to(repository.root).as_posix()}", 2**24
        )
    except (GitError, ValueError):
        test = b""
    function = request.test.partition("[")[0].rpartition("::")[2]
    had_test = re.search(rf"\b{re.escape(function)}\b", test.decode(errors="replace")) is not None
    lines = git(
        repository.root, "diff-index", "-p", "-U0", commit, "--", "*.py", "*.json", "*.toml", "*.y*ml"
    ).splitlines()
    removed, added = (
        {
            word
            for line in lines
            if line[:1] == sign != line[1:2]
            for word in re.findall(r"[\w.-]+", line.decode(errors="replace"))
        }
        for sign in (b"-", b"+")
    )

    def dropped(each: str) -> bool:
        own = set(each.split("/")) - set(path.split("/"))
        return not (removed - added).isdisjoint(own | {PurePosixPath(name).stem for name in own})

    gone = [each for each in models if each not in today]
    named = list(filter(dropped, models)) if had_test else []
    if found := [each for each in gone if each in named] or named or gone:
        return max(found, key=lambda each: difflib.SequenceMatcher(None, each, path).ratio())
    if had_test and models and "[" not in request.test:
        raise Unavailable(
            f"{commit[:7]} has no {path}, and its test may have used {listed(models, 3)}. "
            "Name the old model with against=, or record a baseline"
        )
    return None
