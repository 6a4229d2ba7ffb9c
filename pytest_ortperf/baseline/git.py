"""Finding an old model in git by its content, so that the baseline need name no path."""

import contextlib
import shutil
from pathlib import Path

from ..errors import OrtPerfError
from ..host.git import GitError, Repository, git
from ..host.trees import Trees
from ..workload import proto
from ..workload.model import Model, external_locations, inspect, is_ort, parse, refuse_lfs_pointer
from .schema import ModelRecord


def old_model(record: ModelRecord, today: Path, baseline: Path, folders: tuple[Path, ...], scratch: Path) -> Model:
    """Raises GitError, with the reason."""
    reason = "git does not have the old model (if it is in Git LFS, run git lfs fetch for the commit that has it)"
    for folder in (today.parent, *folders) if record.git else ():
        try:
            repository = Repository.around(folder)
        except GitError as error:
            if any((up / ".git").exists() for up in (folder, *folder.parents)):  # such as "dubious ownership"
                reason = f"git could not be asked for the old model ({error})"
            continue
        with contextlib.suppress(OrtPerfError):
            if (model := _extracted(record, repository, scratch)).digest == record.sha256:
                return model
        with contextlib.suppress(OrtPerfError, ValueError):
            if (model := _as_committed(record, repository, today, baseline, scratch)).digest == record.sha256:
                return model
    raise GitError(reason)


def model_in(trees: Trees, commit: str, path: str, scratch: Path) -> Model:
    def write(paths: list[str]) -> None:
        wanted = (".gitattributes", *paths)
        tree = trees.at(commit).items()
        trees.write(
            {name: blob for name, blob in tree if name.endswith(wanted) or path.startswith(f"{name}/")}, scratch
        )

    write([path])
    if not (scratch / path).is_file():
        raise GitError(f"{commit[:7]} has no {path}")
    if locations := _external(scratch / path):
        write([(Path(path).parent / location).as_posix() for location in locations])
    return inspect(scratch / path, f"the model at {commit[:7]}")


def _extracted(record: ModelRecord, repository: Repository, scratch: Path) -> Model:
    path = scratch / "old.onnx"
    try:
        _extract(record.git[0], repository, path)
    except GitError:
        _from_lfs(record.sha256, repository, path)
    if is_ort(path):
        path = path.replace(path.with_suffix(".ort"))
    for blob, location in zip(record.git[1:], _external(path)):
        _extract(blob, repository, scratch / location)
    return inspect(path, "the old model")


def _as_committed(record: ModelRecord, repository: Repository, today: Path, baseline: Path, scratch: Path) -> Model:
    """At the commit that brought its entry. Blob ids are of no use in a SHA-256 repository, nor for files in LFS."""
    model, entries = (path.resolve().relative_to(repository.root).as_posix() for path in (today, baseline))
    if (commit := repository.first_to_add(record.sha256, entries)) is None:
        raise GitError("no commit has its entry")
    return model_in(Trees(repository), commit, model, scratch / "commit")


def _external(path: Path) -> list[str]:
    refuse_lfs_pointer(path, "the old model")
    if is_ort(path):
        return []
    return list(external_locations([tensor for _, tensor in proto.tensors(parse(path))], "the old model"))


def _extract(blob: str, repository: Repository, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        git(repository.root, "cat-file", "blob", blob, into=stream)


def _from_lfs(digest: str, repository: Repository, path: Path) -> None:
    (home,) = repository.words("rev-parse", "--git-common-dir")
    stored = repository.root.joinpath(home, "lfs", "objects", digest[:2], digest[2:4], digest)
    if not stored.is_file():
        raise GitError("Git LFS does not have it")
    shutil.copyfile(stored, path)
