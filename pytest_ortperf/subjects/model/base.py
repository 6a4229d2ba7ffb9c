"""Finding what a model was at the merge base, where it may have had another path."""

import difflib
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ...baseline.git import model_in
from ...host.git import GitError, Repository, git
from ...host.trees import Tree, Trees
from ...judge.code_changes import is_a_model
from ...judge.tests import depends_on_names, keywords_given
from ...notes import Note
from ...request import Request
from ...workload.model import Model
from ..protocol import Unavailable

_MOST_TEST_FILE_BYTES = 2**24
_SETUP = ("providers", "threads", "options", "run_options", "io_binding", "static_shapes")
# A test may name its model in any of these files.
_FILES_THAT_NAME_MODELS = ("*.py", "*.json", "*.toml", "*.y*ml")


@dataclass(frozen=True, kw_only=True)
class AtBase:
    """A model as the merge base has it."""

    trees: Trees
    commit: str
    path: str
    same: bool  # Its files have the same content as today's.
    has_another_setup: bool  # Its test set the runtime up in another way.
    notes: list[Note]

    def model(self, scratch: Path) -> Model:
        return model_in(self.trees, self.commit, self.path, scratch)


def model_at_base(ref: str, model: Model, request: Request) -> AtBase | None:
    """Find the model at the merge base with `ref`. Returns None if it has been added since."""
    repository = Repository.around(request.folders[0])
    trees = Trees(repository)
    files = [file.resolve() for file in model.files]
    suffixes = tuple(file.suffix for file in files)
    today = trees.today(lambda path: not path.endswith(suffixes))  # Files of other kinds are set aside.
    paths = [file.relative_to(repository.root).as_posix() for file in files if file.is_relative_to(repository.root)]
    if len(paths) < len(files) or not all(path in today for path in paths):
        raise Unavailable(Note("model_not_in_git", file=files[0].name))

    commit = repository.merge_base(ref)
    then = trees.at(commit)
    model_path, *external_paths = paths
    old_test = _as_it_was(Path(request.test_file).resolve(), repository, commit)
    old_path = model_path
    notes = []
    is_in_a_submodule = any(model_path.startswith(f"{submodule}/") for submodule in then)
    if model_path not in then and not is_in_a_submodule:
        former = _former_path(model_path, then, today, repository, commit, request.test, old_test)
        if former is None:
            return None
        old_path = former
        notes.append(Note("former_model_guessed", commit=commit, path=model_path, former=former))

    # External data lies relative to its model, so it has moved along with that.
    old_paths = [old_path]
    for path in external_paths:
        location = PurePosixPath(path).relative_to(PurePosixPath(model_path).parent)
        old_paths.append((PurePosixPath(old_path).parent / location).as_posix())
    same = all(then.get(old) == today[new] for old, new in zip(old_paths, paths))
    other_setup = _had_another_setup(old_test, repository, commit, request)
    return AtBase(trees=trees, commit=commit, path=old_path, same=same, has_another_setup=other_setup, notes=notes)


def _former_path(
    path: str, then: Tree, today: Tree, repository: Repository, commit: str, test: str, old_test: bytes
) -> str | None:
    """Guess which of the merge base's models the one at `path` replaces. Returns None if it seems to be new.

    One with the same content is certain. Next comes one whose name the change has taken out of the code, and then one
    that the change has deleted. `old_test` is the file of the test, as it was at that commit.
    """
    old_models = [old for old in then if old.endswith(PurePosixPath(path).suffix)]
    for old in old_models:
        if then[old] == today[path]:
            return old

    function = test.partition("[")[0].rpartition("::")[2]
    had_the_test = re.search(rf"\b{re.escape(function)}\b", old_test.decode(errors="replace"))
    no_longer_named = []
    if had_the_test:
        removed_words = _words_removed_since(commit, repository)
        no_longer_named = [old for old in old_models if removed_words & _words_that_tell_apart(old, path)]
    deleted = [old for old in old_models if old not in today]
    both = [old for old in deleted if old in no_longer_named]
    candidates = both or no_longer_named or deleted
    if candidates:
        return max(candidates, key=lambda old: difflib.SequenceMatcher(None, old, path).ratio())

    # An old test that has no parameters cannot be new, so it must have measured some other model.
    is_parametrized = "[" in test
    if had_the_test and old_models and not is_parametrized:
        raise Unavailable(Note("former_model_unknown", commit=commit, path=path, models=old_models))
    return None


def _had_another_setup(old_test: bytes, repository: Repository, commit: str, request: Request) -> bool:
    names = request.test.partition("[")[0].split("::")[1:]
    test_file = Path(request.test_file).resolve()
    given_then = keywords_given(old_test, names, _SETUP)
    if given_then is None:
        return False
    new_test = test_file.read_bytes()
    if not depends_on_names(given_then):  # No other file need be read.
        return given_then != keywords_given(new_test, names, _SETUP)
    changed = repository.lines("diff-index", "-z", "--name-only", "--diff-filter=M", commit)
    new_modules = {path: path.read_bytes() for path in _modules_around(changed, repository) if path != test_file}
    edited = new_modules.keys() & {repository.root / name for name in changed}
    old_modules = new_modules | {path: _as_it_was(path, repository, commit) for path in edited}
    then = keywords_given(old_test, names, _SETUP, list(old_modules.values()))
    today = keywords_given(new_test, names, _SETUP, list(new_modules.values()))
    data_files = [PurePosixPath(name).name for name in changed if not (name.endswith(".py") or is_a_model(name))]
    return then != today or any(file in statement for file in data_files for statement in today or ())


def _modules_around(changed: list[str], repository: Repository) -> list[Path]:
    """The changed Python files, and those that name a changed file. A value may pass through them."""
    words = [PurePosixPath(name).name.removesuffix(".py") for name in changed]
    if not words:
        return []
    naming = git(repository.root, "grep", "-lzwF", "-f", "-", "--", "*.py", given=os.fsencode("\n".join(words)))
    names = {*changed, *os.fsdecode(naming).split("\0")}
    return [repository.root / name for name in sorted(names) if name.endswith(".py")]


def _as_it_was(path: Path, repository: Repository, commit: str) -> bytes:
    try:
        name = path.relative_to(repository.root).as_posix()
        return repository.read(f"{commit}:{name}", _MOST_TEST_FILE_BYTES)
    except (GitError, ValueError):
        return b""


def _words_removed_since(commit: str, repository: Repository) -> set[str]:
    """Return the words that are on a removed line of the code or its configuration, and on no added line."""
    diff = repository.words("diff-index", "-p", "-U0", commit, "--", *_FILES_THAT_NAME_MODELS)

    def words_after(sign: str) -> set[str]:
        # The lines that start with the sign twice name the files.
        lines = [line for line in diff if line.startswith(sign) and not line.startswith(2 * sign)]
        return set(re.findall(r"[\w.-]+", "\n".join(lines)))

    return words_after("-") - words_after("+")


def _words_that_tell_apart(old_path: str, new_path: str) -> set[str]:
    """Return the parts of the old path that the new one lacks, each with and without its suffix."""
    parts = set(old_path.split("/")) - set(new_path.split("/"))
    return parts | {PurePosixPath(part).stem for part in parts}
