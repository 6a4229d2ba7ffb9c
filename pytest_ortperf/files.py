"""Finding files, and writing them so that a fault leaves the old content whole."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

from .errors import OrtPerfError


def write_atomically(path: Path, data: bytes) -> None:
    """Write a draft beside the file, and then put it in the file's place."""
    path = path.resolve()
    if path.exists() and not path.is_file():  # A device or a pipe cannot be replaced.
        path.write_bytes(data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name is fixed, so that the next write clears away what a killed one left.
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.unlink(missing_ok=True)
        with draft.open("xb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        with contextlib.suppress(OSError):
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def require_writable(path: Path, what: str, *, folder: bool = False) -> None:
    """Raise now if the path cannot be written, rather than after minutes of measuring. Nothing is left behind."""
    try:
        if path.exists() and path.is_dir() != folder:
            raise OSError(0, "it is a file" if folder else "it is a folder")
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError(0, "it is read-only")
        target = path if folder else path.parent
        nearest_folder = next(place for place in (target, *target.parents) if place.exists())
        # tempfile is not used, since on Windows it takes a refusal for a name in use, and tries again without end.
        probe = nearest_folder / f".ortperf-probe-{os.getpid()}"
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise OrtPerfError(f"cannot write the {what} {path}: {error.strerror}. Choose another path.") from None


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while chunk := stream.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


def locate(path: str | os.PathLike[str], folders: tuple[Path, ...], what: str) -> Path:
    """Find `path`, trying each folder in turn if it is relative."""
    given = Path(os.path.expanduser(path))
    candidates = [given] if given.is_absolute() else list(dict.fromkeys(folder / given for folder in folders))
    for candidate in candidates:
        if os.path.isdir(candidate):
            raise OrtPerfError(f"the {what} {candidate} is a folder. Name the file in it.")
        if os.path.isfile(candidate):
            return candidate
    raise OrtPerfError(f"{what} not found: {given}. Looked for {' and '.join(map(str, candidates))}.")


def default_name(source: object) -> str:
    """Name a measurement after its model's file, if the model has one."""
    return Path(source).stem if isinstance(source, str | os.PathLike) else "model"
