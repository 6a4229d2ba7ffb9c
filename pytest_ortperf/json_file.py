"""Reading JSON that people have saved, merged or tampered with."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from .errors import OrtPerfError

MOST_DEPTH = 16
_TOO_DEEP = f"nested deeper than the limit of {MOST_DEPTH}"


class MergeConflict(OrtPerfError):
    """The file has git's conflict markers."""


def read_bytes(path: Path, most: int) -> bytes:
    try:
        if not path.is_file():
            raise OrtPerfError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
        if path.stat().st_size > most:
            raise OrtPerfError(f"{path}: larger than the limit of {most // 2**20} MB")
        return path.read_bytes()
    except OSError as error:
        raise OrtPerfError(f"{path}: {error.strerror}") from None


def loads(data: bytes, label: str) -> Any:
    try:
        value = json.loads(data, object_pairs_hook=_without_duplicates, parse_constant=_refuse_constant)
        _check(value, 1)
        return value
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise OrtPerfError(f"{label}: the file is empty") from None
        rest, cause = error.doc[error.pos :], f"not JSON ({error.msg})"
        if rest.startswith("<<<<<<<"):
            raise MergeConflict(f"{label}, line {error.lineno}: merge conflict markers") from None
        if "}" not in rest:
            cause = "the file is cut short"
        raise OrtPerfError(f"{label}, line {error.lineno}: {cause}") from None
    except UnicodeError as error:
        raise OrtPerfError(f"{label}: it is not UTF-8 or UTF-16 text ({error})") from None
    except RecursionError:
        raise OrtPerfError(f"{label}: {_TOO_DEEP}") from None
    except ValueError as error:
        raise OrtPerfError(f"{label}: {error}") from None


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"duplicate key {Counter(key for key, _ in pairs).most_common(1)[0][0][:80]!r}")
    return found


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a figure")


def _check(value: Any, depth: int) -> None:
    if isinstance(value, str):
        value.encode()  # half a surrogate pair could not be written back
    elif isinstance(value, dict | list):
        if depth > MOST_DEPTH:
            raise ValueError(_TOO_DEEP)
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check(item, depth + 1)
