"""Reading JSON that people have saved, merged or tampered with."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from .errors import OrtPerfError
from .units import MB

MOST_DEPTH = 16
_TOO_DEEP = f"nested deeper than the limit of {MOST_DEPTH}"


class MergeConflict(OrtPerfError):
    """The file has git's conflict markers."""


def read_bytes(path: Path, most_bytes: int) -> bytes:
    try:
        if not path.exists():
            raise OrtPerfError(f"{path}: no such file")
        if not path.is_file():
            raise OrtPerfError(f"{path}: not a file")
        if path.stat().st_size > most_bytes:
            raise OrtPerfError(f"{path}: larger than the limit of {most_bytes // MB} MB")
        return path.read_bytes()
    except OSError as error:
        raise OrtPerfError(f"{path}: {error.strerror}") from None


def loads(data: bytes, label: str) -> Any:
    """Parse strictly: no duplicate keys, no NaN, and no deep nesting. `label` names the file in errors."""
    try:
        value = json.loads(data, object_pairs_hook=_dict_without_duplicates, parse_constant=_refuse_constant)
        _check(value, depth=1)
        return value
    except json.JSONDecodeError as error:
        raise _syntax_error(error, label) from None
    except UnicodeError as error:
        raise OrtPerfError(f"{label}: it is not UTF-8 or UTF-16 text ({error})") from None
    except RecursionError:
        raise OrtPerfError(f"{label}: {_TOO_DEEP}") from None
    except ValueError as error:
        raise OrtPerfError(f"{label}: {error}") from None


def _syntax_error(error: json.JSONDecodeError, label: str) -> OrtPerfError:
    """Say what has most likely happened to the file."""
    if not error.doc.strip():
        return OrtPerfError(f"{label}: the file is empty")
    place = f"{label}, line {error.lineno}"
    unparsed = error.doc[error.pos :]
    if unparsed.startswith("<<<<<<<"):
        return MergeConflict(f"{place}: merge conflict markers")
    if "}" not in unparsed:
        return OrtPerfError(f"{place}: the file is cut short")
    return OrtPerfError(f"{place}: not JSON ({error.msg})")


def _dict_without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(duplicate, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"duplicate key {duplicate[:80]!r}")
    return found


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a figure")


def _check(value: Any, depth: int) -> None:
    """Raise if the value is nested too deeply, or has text that could not be written back."""
    if isinstance(value, str):
        value.encode()  # This fails on half of a surrogate pair.
    elif isinstance(value, dict | list):
        if depth > MOST_DEPTH:
            raise ValueError(_TOO_DEEP)
        inside = [*value.keys(), *value.values()] if isinstance(value, dict) else value
        for item in inside:
            _check(item, depth + 1)
