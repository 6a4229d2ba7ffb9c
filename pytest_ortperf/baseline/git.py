"""Finding an old model in git by its content, so that the baseline need name no path."""

import contextlib
import shutil
from pathlib import Path

from ..errors import OrtPerfError
from ..host.git import GitError, Repository, git
from ..host.trees import Trees
from ..workload.model import Model, external_locations, inspect, is_ort, parse, refuse_lfs_pointer
from .schema import ModelRecord


def old_model(record: ModelRecord, today: Path, baseline: Path, folders: tuple[Path, ...], scratch: Path) -> Model:
    """Write the recorded model into `scratch`, or raise GitError with the reason why git does not have it.

    The repository around today's model is searched first, and then those around `folders`.
    """
    reason = "git does not have the old model (if it is in Git LFS, run git lfs fetch for the commit that has it)"
    if not record.git:
        raise GitError(reason)
    for folder in (today.parent, *folders):
        try:
            repository = Repository.around(folder)
        except GitError as error:
            if _is_in_a_repository(folder):  # Git refuses it, for example for its "dubious ownership".
                reason = f"git could not be asked for the old model ({error})"
            continue
        with contextlib.suppress(OrtPerfError):
            model = _by_blob_ids(record, repository, scratch)
            if model.digest == record.sha256:
                return model
        with contextlib.suppress(OrtPerfError, ValueError):
            model = _at_the_commit_of_its_entry(record, repository, today, baseline, scratch)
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


def _by_blob_ids(record: ModelRecord, repository: Repository, scratch: Path) -> Model:
    model_blob, *external_blobs = record.git
    path = scratch / "old.onnx"
    try:
        _write_blob(model_blob, repository, path)
    except GitError:
        _copy_from_lfs(record.sha256, repository, path)
    if is_ort(path):  # The runtime knows that format by the file's name.
        path = path.replace(path.with_suffix(".ort"))
    for blob, location in zip(external_blobs, _external_locations(path)):
        _write_blob(blob, repository, scratch / location)
    return inspect(path, "the old model")


def _at_the_commit_of_its_entry(
    record: ModelRecord, repository: Repository, today: Path, baseline: Path, scratch: Path
) -> Model:
    """Take it from today's path in that commit. Blob ids do not help in a SHA-256 repository, or for files in LFS."""
    model_path = today.resolve().relative_to(repository.root).as_posix()
    baseline_path = baseline.resolve().relative_to(repository.root).as_posix()
    commit = repository.first_to_add(record.sha256, baseline_path)
    if commit is None:
        raise GitError("no commit has its entry")
    return model_in(Trees(repository), commit, model_path, scratch / "commit")


def _external_locations(path: Path) -> list[str]:
    refuse_lfs_pointer(path, "the old model")
    if is_ort(path):
        return []
    return list(external_locations(parse(path), "the old model"))


def _write_blob(blob: str, repository: Repository, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        git(repository.root, "cat-file", "blob", blob, into=stream)


def _copy_from_lfs(digest: str, repository: Repository, path: Path) -> None:
    """Git LFS keeps its files by their SHA-256, which is what the baseline has too."""
    (git_folder,) = repository.words("rev-parse", "--git-common-dir")
    stored = repository.root.joinpath(git_folder, "lfs", "objects", digest[:2], digest[2:4], digest)
    if not stored.is_file():
        raise GitError("Git LFS does not have it")
    shutil.copyfile(stored, path)
