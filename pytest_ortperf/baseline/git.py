"""Finding an old model in git by its content, so that the baseline need name no path."""

import hashlib
import shutil
import subprocess
from pathlib import Path
from typing import IO

from ..errors import OrtPerfError
from ..workload import proto
from ..workload.model import Model, external_locations, hash_file, inspect, is_ort, parse
from .schema import ModelRecord


def blob_ids(model: Model) -> list[str]:
    """The names that git gives these files, whether or not they are committed yet."""
    headers = [f"blob {file.stat().st_size}\0".encode() for file in model.files]
    return [hash_file(file, hashlib.sha1(head, usedforsecurity=False)) for file, head in zip(model.files, headers)]


def old_model(record: ModelRecord, repositories: tuple[Path, ...], folder: Path) -> Model | None:
    for repository in repositories if record.git else ():
        path = folder / "old.onnx"
        if not (_extract(record.git[0], repository, path) or _from_lfs(record.sha256, repository, path)):
            continue
        try:
            if is_ort(path):
                path = path.rename(path.with_suffix(".ort"))
            else:
                locations = external_locations([tensor for _, tensor in proto.tensors(parse(path))], "it")
                for blob, location in zip(record.git[1:], locations):
                    _extract(blob, repository, folder / location)
            model = inspect(path, "the old model")
        except OrtPerfError:
            continue
        if model.digest == record.sha256:
            return model
    return None


def _git(repository: Path, *arguments: str, output: IO[bytes] | int = subprocess.PIPE) -> bytes | None:
    try:
        command = ["git", "-C", str(repository), *arguments]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.DEVNULL, timeout=300)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout or b""


def _extract(blob: str, repository: Path, path: Path) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        return _git(repository, "cat-file", "blob", blob, output=stream) is not None


def _from_lfs(digest: str, repository: Path, path: Path) -> bool:
    home = _git(repository, "rev-parse", "--git-common-dir")
    stored = repository.joinpath((home or b"").decode().strip(), "lfs", "objects", digest[:2], digest[2:4], digest)
    return home is not None and stored.is_file() and bool(shutil.copyfile(stored, path))
