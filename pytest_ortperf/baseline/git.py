"""Finding an old model in git by its content, so that the baseline need name no path."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ..errors import OrtPerfError
from ..host.git import GitError, Repository
from ..host.trees import Trees
from ..workload.model import Model, external_locations, inspect, is_ort, parse, refuse_lfs_pointer
from .schema import ModelRecord

_LOG = ("log", "--all", "-s", "--no-show-signature", "--format=%H")


def old_model(record: ModelRecord, today: Path, baseline: Path, folders: tuple[Path, ...], scratch: Path) -> Model:
    """Write the recorded model into `scratch`, or raise GitError with the reason why git does not have it.

    The repository around today's model is searched first, and then those around `folders`.
    """
    reason = "git does not have the old model (if it is in Git LFS, run git lfs fetch for the commit that has it)"
    for folder in (today.parent, *folders):
        try:
            repository = Repository.around(folder)
        except GitError as error:
            if _is_in_a_repository(folder):  # Git refuses it, for example for its "dubious ownership".
                reason = f"git could not be asked for the old model ({error})"
            continue
        trees = Trees(repository)
        for commit, path in _places(record, trees, today, baseline):
            with contextlib.suppress(OrtPerfError):
                model = model_in(trees, commit, path, scratch / commit)
                if model.digest == record.sha256:
                    return model
    raise GitError(reason)


def model_in(trees: Trees, commit: str, path: str, scratch: Path) -> Model:
    """Write the model that a commit has at `path` into `scratch`, with its external data."""

    def check_out(paths: list[str]) -> None:
        endings = (".gitattributes", *paths)  # The attributes tell which files are in Git LFS.
        files = {}
        for name, blob in trees.at(commit).items():
            is_its_submodule = path.startswith(f"{name}/")
            if name.endswith(endings) or is_its_submodule:
                files[name] = blob
        trees.write(files, scratch)

    check_out([path])
    if not (scratch / path).is_file():
        raise GitError(f"{commit[:7]} has no {path}")
    if locations := _external_locations(scratch / path):
        check_out([(Path(path).parent / location).as_posix() for location in locations])
    return inspect(scratch / path, f"the model at {commit[:7]}")


def _is_in_a_repository(folder: Path) -> bool:
    return any((level / ".git").exists() for level in (folder, *folder.parents))


def _places(record: ModelRecord, trees: Trees, today: Path, baseline: Path) -> Iterator[tuple[str, str]]:
    """The commits and paths that may hold it. Its blob id is of no use under Git LFS, or in a SHA-256 repository."""
    repository = trees.repository
    with contextlib.suppress(GitError, ValueError):
        path, baseline_path = (each.resolve().relative_to(repository.root).as_posix() for each in (today, baseline))
        yield repository.first_to_add(record.sha256, baseline_path) or "HEAD", path
    if not record.git:
        return
    wanted = record.git[0]
    with contextlib.suppress(GitError):
        for commit in repository.words(*_LOG, f"--find-object={wanted}"):
            yield from ((commit, path) for path, blob in trees.at(commit).items() if blob == wanted)


def _external_locations(path: Path) -> list[str]:
    refuse_lfs_pointer(path, "the old model")
    if is_ort(path):
        return []
    return list(external_locations(parse(path), "the old model"))
